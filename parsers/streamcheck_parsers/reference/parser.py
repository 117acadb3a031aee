"""Puts the machine behind the parser boundary."""

from collections.abc import Iterator, Sequence

from streamcheck_parsers.boundary import CallDelta, Context, Delta, Step
from streamcheck_parsers.reference.grammar import grammar_for
from streamcheck_parsers.reference.machine import Machine
from streamcheck_parsers.reference.pieces import Kind
from streamcheck_parsers.setups import Setup


class ReferenceParser:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    def skips_special_tokens(self, context: Context) -> bool:
        needs_them = not context.special_tokens.isdisjoint(self._setup.markers)
        return context.request.get("skip_special_tokens") is not False and not needs_them

    def run(self, context: Context, schedules: Sequence[Sequence[Step]]) -> list[list[Delta]]:
        return [list(self._deltas(context, steps)) for steps in schedules]

    def _deltas(self, context: Context, steps: Sequence[Step]) -> Iterator[Delta]:
        machine = Machine(grammar_for(self._setup, context.request, context.prompt))
        sends_reasoning = context.request.get("include_reasoning") is not False
        only_first_call = context.request.get("parallel_tool_calls") is False
        index = -1
        for step in steps:
            pieces = machine.feed(step.text)
            if step.finish_reason:
                pieces += machine.finish()
            reasoning: list[str] = []
            content: list[str] = []
            names: dict[int, str] = {}
            arguments: dict[int, list[str]] = {}
            for kind, text, value in pieces:
                if kind is Kind.REASONING and sends_reasoning:
                    reasoning.append(text)
                elif kind is Kind.CONTENT:
                    content.append(text)
                elif kind is Kind.CALL:
                    index += 1
                    names[index], arguments[index] = value, []
                elif kind is Kind.ARGUMENTS and value:
                    arguments.setdefault(index, []).append(value)
            calls = tuple(
                CallDelta(n, f"call_{n}" if n in names else None, names.get(n), "".join(parts))
                for n, parts in arguments.items()
                if not (n and only_first_call)
            )
            yield Delta("".join(reasoning), "".join(content), calls)
