"""Infers which parsers were on, from the channels that an output uses.

A parser is taken to be on unless its markup reached the content intact. That way a missing parser
is reported once, as `not-separated`, and not as a leak at every marker.
"""

from collections.abc import Sequence
from typing import NamedTuple

from streamcheck.detect.family import DetectedFamily
from streamcheck.detect.markup import call_format_in, opener_in_prompt
from streamcheck.model.output import Output
from streamcheck.model.recovered import RecoveredTokens
from streamcheck.model.stream import Stream
from streamcheck_parsers.family import Family
from streamcheck_parsers.parser_config import ParserConfig
from streamcheck_parsers.tags import pattern_for_any

_ENDING_LENGTH = 24


class InferredConfig(NamedTuple):
    config: ParserConfig
    reason: str


def infer_server_config(
    stream: Stream, tokens: RecoveredTokens, outputs: Sequence[Output], detected: DetectedFamily
) -> InferredConfig:
    family, reason, _ = detected
    if stream.dialect == "completions":
        reason += "; text completions have no parsers" if family else ""
        return InferredConfig(ParserConfig.without_parsers(family), reason)
    if not family:
        return InferredConfig(ParserConfig(), reason)
    # Prompt IDs suggest vLLM, which refuses a request with tools unless it has a tool parser.
    accepted_tools = stream.request.allows_calls and bool(tokens.prompt.ids)
    config = infer_config(
        family, outputs, tokens.text, tokens.prompt.text, has_tool_parser=accepted_tools
    )
    return InferredConfig(config, f"{reason.replace(' and ', ', ')} and the channels used")


def infer_config(
    family: Family,
    outputs: Sequence[Output],
    generated: str,
    prompt: str | None,
    *,
    has_tool_parser: bool = False,
) -> ParserConfig:
    """Infer the config of a server or a parser. `generated` is empty if no tokens are known."""
    has_reasoning_parser = any(output.reasoning for output in outputs) or not any(
        _has_unparsed_reasoning(family, prompt, generated, output.content) for output in outputs
    )
    content = "\n".join(output.content for output in outputs)
    call_format = call_format_in(family, generated) or call_format_in(family, content)
    if any(output.calls or output.finish_reason == "tool_calls" for output in outputs):
        has_tool_parser = True
    elif not has_tool_parser and not _has_call_markup(family, content):
        # No call was sent in either form. If one was generated, a parser must have swallowed it,
        # unless only its special tokens were skipped. If no call was generated, either guess
        # gives the same findings.
        only_markers_skipped = (
            family.markers_are_special
            and call_format
            and _ends_like_generated(family, generated, content)
        )
        has_tool_parser = not only_markers_skipped and (
            has_reasoning_parser or _has_call_markup(family, generated)
        )
    config = ParserConfig.for_family(family, reasoning=has_reasoning_parser, calls=has_tool_parser)
    if call_format and config.calls:  # A config is named after its first call format.
        calls = tuple(dict.fromkeys([call_format, *config.calls]))
        return ParserConfig(family, config.reasoning, calls)
    return config


def _ends_like_generated(family: Family, generated: str, content: str) -> bool:
    """Say whether the content ends as the generated text does, apart from its special tokens."""
    without_markers = (
        pattern_for_any((*family.marker_tokens, *family.chat_template_tokens))
        .sub("", generated)
        .strip()
    )
    return bool(content.strip()) and content.rstrip().endswith(without_markers[-_ENDING_LENGTH:])


def _has_call_markup(family: Family, text: str) -> bool:
    has_marker = any(each.section_start and each.section_start in text for each in family.calls)
    return has_marker or call_format_in(family, text) is not None


def _has_unparsed_reasoning(
    family: Family, prompt: str | None, generated: str, content: str
) -> bool:
    """Say whether the content holds reasoning that a reasoning parser would have separated."""
    if family.closes_reasoning(prompt or ""):
        return False  # With thinking turned off, a parser passes everything on as content too.
    for reasoning in family.reasoning:
        if reasoning.start_tag.pattern.match(content.lstrip()):
            return True
        if (
            family.markers_are_special
            and reasoning.end_marker in generated
            and reasoning.end_marker not in content
        ):
            # A server with no parser skips the special tokens, and sends the text between them.
            text = (
                generated.partition(reasoning.end_marker)[0]
                .rpartition(reasoning.start_marker)[2]
                .strip()
            )
            return bool(text) and text in content
        if prompt is None:
            # The prompt may have opened the reasoning. But an answer can also mention the closing
            # marker, so it counts only in a family whose prompts do that, or at a line's start.
            prompts_open_it = reasoning.start_marker in (family.thinking_on_suffix or "")
            if prompts_open_it and opener_in_prompt(family, content):
                return True
            if f"\n{reasoning.end_marker}" in content:
                return True
        elif family.opens_reasoning(prompt):
            never_closed = reasoning.end_marker not in generated and bool(content)
            return reasoning.end_marker in content or never_closed
    return False
