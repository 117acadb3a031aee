"""Assembles the reply that a client got and the one that it should have got, as chat messages."""

from collections.abc import Callable, Iterable
from typing import Any

from streamcheck.diff.expected import ExpectedReply, Label, expected_reply
from streamcheck.model.output import Output
from streamcheck.rules.evidence import Evidence
from streamcheck_parsers.parser_config import ParserConfig
from streamcheck_parsers.reference.grammar import grammar_for

ChatMessage = dict[str, Any]
Mask = Callable[[str], str]

_TEXT = (Label.TEXT, Label.QUOTED_MARKER, Label.STRAY_MARKER, Label.UNPARSED_MARKER)


def actual_message(output: Output, mask: Mask) -> ChatMessage:
    calls = [(call.name, call.arguments.text) for call in output.calls]
    return _message(output.reasoning, output.content, calls, mask)


def expected_message(evidence: Evidence, mask: Mask, *, lacks_parser: bool) -> ChatMessage | None:
    """Read the message from the generated tokens. Return None if those are not known.

    If the server lacks a parser, its deltas are right for its flags. What its user expected is then
    what the model's own parsers would give.
    """
    if not (diff := evidence.diff):
        return None
    generation, family, expected = diff.steps.generation, evidence.config.family, diff.expected
    if lacks_parser:
        config = ParserConfig.for_family(family)
        grammar = grammar_for(config, evidence.request.body, generation.prompt.text)
        expected = expected_reply(diff.steps, grammar, family)
    reasoning, content = (
        _channel_text(expected, generation.text, channel) for channel in ("reasoning", "content")
    )
    calls = [(call.name, call.arguments) for call in expected.calls]
    return _message(reasoning, content, calls, mask)


def _channel_text(expected: ExpectedReply, generated: str, channel: str) -> str:
    """Join a channel's spans, with the whitespace that follows each of them but the last."""
    pieces = []
    ends = [span.start for span in expected.spans[1:]] + [len(generated)]
    for span, end in zip(expected.spans, ends, strict=False):
        if span.channel == channel and span.label in _TEXT:
            pieces.append(generated[span.start : end])
    return "".join(pieces).rstrip()


def _message(
    reasoning: str, content: str, calls: Iterable[tuple[str, str]], mask: Mask
) -> ChatMessage:
    tool_calls = [{"name": mask(name), "arguments": mask(arguments)} for name, arguments in calls]
    parts = {"reasoning": mask(reasoning), "content": mask(content), "tool_calls": tool_calls}
    return {key: value for key, value in parts.items() if value or key == "content"}
