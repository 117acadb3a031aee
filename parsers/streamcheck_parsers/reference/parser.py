"""Turns the machine's pieces into deltas."""

from collections.abc import Callable
from pathlib import Path

from streamcheck_parsers.boundary import CallDelta, Delta, ParserContext, ParserInstance, Step
from streamcheck_parsers.parser_config import ParserConfig
from streamcheck_parsers.reference.grammar import grammar_for
from streamcheck_parsers.reference.machine import Machine
from streamcheck_parsers.reference.pieces import PieceKind

# Looking a member up in its enum costs as much as several calls.
_REASONING, _CONTENT, _ARGUMENTS = PieceKind.REASONING, PieceKind.CONTENT, PieceKind.ARGUMENTS


class ReferenceDriver:
    def __init__(self, setup: ParserConfig) -> None:
        self._setup = setup
        # The grammar is no state, and would fill a trace.
        files = Path(__file__).parent.glob("*.py")
        self.sources = [str(file) for file in files if file.name != "grammar.py"]

    def skips_special_tokens(self, context: ParserContext) -> bool:
        markup = "\0".join(self._setup.markers)
        needs_them = any(token.special and token.text in markup for token in context.vocabulary)
        return context.request.get("skip_special_tokens") is not False and not needs_them

    def prepare(self, context: ParserContext) -> Callable[[], ParserInstance]:
        grammar = grammar_for(self._setup, context.request, context.prompt)
        return lambda: _Session(Machine(grammar), context)


class _Session:
    def __init__(self, machine: Machine, context: ParserContext) -> None:
        self.subject = machine
        self.finish_reason: str | None = None
        self._sends_reasoning = context.request.get("include_reasoning") is not False
        self._only_first_call = context.request.get("parallel_tool_calls") is False
        self._index = -1

    def step(self, step: Step) -> Delta:
        pieces = self.subject.feed(step.text)
        if step.finish_reason:
            pieces += self.subject.finish()
        elif len(pieces) == 1:  # Nearly every step is a little more of what came before.
            kind, text, value = pieces[0]
            if kind is _CONTENT:
                return Delta("", text)
            if kind is _REASONING and self._sends_reasoning:
                return Delta(text)
            if kind is _ARGUMENTS and value and not self._only_first_call:
                return Delta("", "", (CallDelta(self._index, None, None, value),))
        reasoning: list[str] = []
        content: list[str] = []
        names: dict[int, str] = {}
        arguments: dict[int, list[str]] = {}
        for kind, text, value in pieces:
            if kind is PieceKind.REASONING and self._sends_reasoning:
                reasoning.append(text)
            elif kind is PieceKind.CONTENT:
                content.append(text)
            elif kind is PieceKind.CALL:
                self._index += 1
                names[self._index], arguments[self._index] = value, []
            elif kind is PieceKind.ARGUMENTS and value:
                arguments.setdefault(self._index, []).append(value)
        calls = tuple(
            CallDelta(n, f"call_{n}" if n in names else None, names.get(n), "".join(parts))
            for n, parts in arguments.items()
            if not (n and self._only_first_call)
        )
        return Delta("".join(reasoning), "".join(content), calls)
