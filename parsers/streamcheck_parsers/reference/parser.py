"""The reference parser as a driver. It feeds each step's text to a labeller, and makes a delta."""

from collections.abc import Callable
from pathlib import Path

from streamcheck_parsers.boundary import (
    CallDelta,
    Delta,
    Detokenizer,
    Driver,
    ParserContext,
    ParserInstance,
    Step,
)
from streamcheck_parsers.parser_config import ParserConfig
from streamcheck_parsers.reference.grammar import grammar_for
from streamcheck_parsers.reference.labeller import Labeller
from streamcheck_parsers.reference.pieces import PieceKind

# For the fast path: looking a member up in its enum costs as much as several function calls.
_REASONING, _CONTENT, _ARGUMENTS = PieceKind.REASONING, PieceKind.CONTENT, PieceKind.ARGUMENTS


class ReferenceDriver(Driver):
    def __init__(self, config: ParserConfig | None) -> None:
        """With no config, it parses all the formats of each reply's own family."""
        self._config = config
        # The grammar never changes during a reply, and its fields would crowd a trace.
        files = Path(__file__).parent.glob("*.py")
        self.source_paths = [str(file) for file in files if file.name != "grammar.py"]

    def detokenizer(self, context: ParserContext) -> Detokenizer:
        """Special tokens are kept if the request asks for that, or if a marker contains one."""
        markers = "\0".join(self._config_for(context).markers)
        needs_them = any(token.special and token.text in markers for token in context.vocabulary)
        requested = context.request.get("skip_special_tokens") is not False
        return Detokenizer(skips_special_tokens=requested and not needs_them)

    def prepare(self, context: ParserContext) -> Callable[[], ParserInstance]:
        grammar = grammar_for(self._config_for(context), context.request, context.prompt)
        return lambda: _ReferenceInstance(Labeller(grammar), context)

    def _config_for(self, context: ParserContext) -> ParserConfig:
        return self._config or ParserConfig.for_family(context.family_definition)


class _ReferenceInstance:
    def __init__(self, labeller: Labeller, context: ParserContext) -> None:
        self._labeller = self.traced_object = labeller
        self.finish_reason: str | None = None
        self._sends_reasoning = context.request.get("include_reasoning") is not False
        self._sends_all_calls = context.request.get("parallel_tool_calls") is not False
        self._call_index = -1
        """The index of the latest call."""

    def step(self, step: Step) -> Delta:
        pieces = self._labeller.feed(step.text)
        if step.finish_reason:
            pieces += self._labeller.finish(truncated=step.finish_reason == "length")
        elif len(pieces) == 1:
            # The fast path. Nearly every step is one more piece of the current text or arguments,
            # and its delta needs none of the lists below. Those would give the same delta.
            kind, text, value = pieces[0]
            if kind is _CONTENT:
                return Delta(content=text)
            if kind is _REASONING and self._sends_reasoning:
                return Delta(reasoning=text)
            if kind is _ARGUMENTS and value and self._sends_all_calls:
                return Delta(tool_calls=(CallDelta(self._call_index, arguments=value),))

        reasoning: list[str] = []
        content: list[str] = []
        # Both are keyed by the call's index. Only a call that starts in this step has a name.
        names: dict[int, str] = {}
        arguments: dict[int, list[str]] = {}
        for kind, text, value in pieces:
            if kind is PieceKind.REASONING and self._sends_reasoning:
                reasoning.append(text)
            elif kind is PieceKind.CONTENT:
                content.append(text)
            elif kind is PieceKind.CALL_START:
                self._call_index += 1
                names[self._call_index], arguments[self._call_index] = value, []
            elif kind is PieceKind.ARGUMENTS and value:
                arguments.setdefault(self._call_index, []).append(value)
        calls = tuple(
            CallDelta(
                index,
                id=f"call_{index}" if index in names else None,
                name=names.get(index),
                arguments="".join(fragments),
            )
            for index, fragments in arguments.items()
            if self._sends_all_calls or index == 0
        )
        return Delta("".join(reasoning), "".join(content), calls)
