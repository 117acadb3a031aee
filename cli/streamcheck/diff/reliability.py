"""Recognises the replies whose diff would be a false alarm. Each check returns the reason, or None.

There are two causes: markup that the reference parser cannot read, and tokens that the logprobs
or a gateway left out.
"""

from streamcheck.detect.family import Clues, is_marker_token
from streamcheck.detect.markup import call_format_in
from streamcheck.detect.unknown_markup import unknown_among
from streamcheck.diff.expected import Label
from streamcheck.diff.reply_diff import ReplyDiff
from streamcheck.model.generation import Generation
from streamcheck.model.message import Message, message
from streamcheck.model.output import Output
from streamcheck.model.steps import Steps
from streamcheck.tokens.verify import DROPPED_CHUNKS
from streamcheck_parsers.family import Family
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.parser_config import ParserConfig
from streamcheck_parsers.reference.grammar import Grammar
from streamcheck_parsers.reference.labeller import Labeller
from streamcheck_parsers.reference.pieces import PieceKind
from streamcheck_parsers.tags import pattern_for_any

INCOMPLETE_LOGPROBS = Message(
    "the logprobs leave out some tokens: capture it from a server that has return_token_ids"
)
_UNKNOWN_FAMILY = Message(
    "the reply is not in the format of a known family (`streamcheck parsers` lists them)"
)
_UNKNOWN_MARKER = (
    "the reply has $marker, which is in no known format (`streamcheck parsers` lists them)"
)
_UNKNOWN_CALLS = "the tool calls are not in a format of the $family family"
_UNKNOWN_REASONING = "the reply has reasoning, and the $family family has no format for that"
_LONGEST_TOKEN = 16
_MULTI_TOKEN_MARKERS = ("<answer>", "<response>")
"""Markers of other families that are not added tokens, so that no tokenizer reveals them."""


def has_added_tokens(steps: Steps) -> bool:
    """Say whether the model generated an added token before its last token."""
    generation = steps.generation
    return any(generation.table[token_id].added for token_id in set(generation.token_ids[:-1]))


def is_about_unknown_format(reason: Message) -> bool:
    return reason.template in (
        _UNKNOWN_FAMILY.template,
        _UNKNOWN_MARKER,
        _UNKNOWN_CALLS,
        _UNKNOWN_REASONING,
    )


def unknown_format(
    steps: Steps, output: Output, config: ParserConfig, families: FamilyTable
) -> Message | None:
    """Check whether the reply has markup that the reference parser cannot read.

    Nothing can then be said of its text. A parser that sends all the markup on as content would
    pass, and one that rightly removes it would seem to lose text.
    """
    family, text = config.family, steps.generation.text
    if marker := _unknown_marker(steps.generation, config, families):
        return message(_UNKNOWN_MARKER, marker=marker)
    if not family:
        all_was_sent = len(output.content.strip()) >= len(text[: steps.reply_end].strip())
        was_parsed = output.reasoning or output.calls
        lost_markup = not all_was_sent and has_added_tokens(steps)
        return _UNKNOWN_FAMILY if was_parsed or lost_markup else None
    if output.reasoning and not family.reasoning and _may_have_reasoned(family, text, families):
        return Message(_UNKNOWN_REASONING, (("family", Message(family.name)),))
    if tool := _built_in_tool_used(family, text):
        return message(
            "the model uses its built-in tool $tool, which each server passes on in its own way",
            tool=tool,
        )
    if output.calls and not steps.request.forces_call and _has_unknown_calls(family, text, output):
        return Message(_UNKNOWN_CALLS, (("family", Message(family.name)),))
    return None


def dropped_unknown_markers(diff: ReplyDiff, config: ParserConfig) -> Message | None:
    """Check whether the missing text is markup of a similar family.

    Many families share `<think>`, and some have further markers, which their parsers remove.
    """
    if not (config.family and diff.missing_text):
        return None
    added = {token.text for token in diff.steps.generation.decoded.by_id.values() if token.added}
    unknown = {
        text for text in added - set(config.family.marker_tokens) if text.startswith(("<", "["))
    }
    pattern = pattern_for_any(tuple(unknown.union(_MULTI_TOKEN_MARKERS)))
    is_markup = any(pattern.match(diff.text(missing)) for missing in diff.missing_text)
    return _UNKNOWN_FAMILY if is_markup else None


def explained_by_missing_tokens(
    diff: ReplyDiff, output: Output, missing_tokens: int | None
) -> Message | None:
    """Check whether tokens that were left out could explain the differences.

    Missing tokens can make text look extra or misrouted, and a call look invented or malformed.
    They cannot make text look lost, so a diff with only lost text stands.
    """
    if missing_tokens == 0:
        return None
    spans = diff.expected.spans
    lacks_reasoning = not any(span.channel == "reasoning" for span in spans)
    extra_lengths = [extra.sent_end - extra.sent_start for extra in diff.extra_text]
    if not spans or diff.extra_calls or (diff.misrouted and lacks_reasoning):
        is_explained = True
    elif missing_tokens == 1:
        is_explained = len(extra_lengths) == 1 and extra_lengths[0] <= _LONGEST_TOKEN
    else:
        malformed = any(not call.well_formed for call in diff.expected.calls)
        lacks_markers = output.calls and not any(span.label is Label.MARKER for span in spans)
        is_explained = bool(extra_lengths or diff.misrouted or malformed or lacks_markers)
    reason = (
        DROPPED_CHUNKS if diff.steps.generation.origin.has_recorded_ids else INCOMPLETE_LOGPROBS
    )
    return reason if is_explained else None


def _unknown_marker(
    generation: Generation, config: ParserConfig, families: FamilyTable
) -> str | None:
    tokens = generation.decoded.by_id.values()
    markers = [t.text for t in tokens if is_marker_token(t) and t != generation.stop_token]
    unknown = [*unknown_among(markers, families), *generation.unknown_markers]
    if config.has_no_parser or not unknown:
        return None
    if not config.family:
        return min(unknown, key=generation.text.find)
    if not (config.reasoning or config.calls):  # All of it should be content, in any format.
        return None
    return Clues(families, generation.text, added_tokens=unknown).marker_of_unknown_format


def _may_have_reasoned(family: Family, text: str, families: FamilyTable) -> bool:
    """A chat template may not show the reasoning, and a fine-tune may have added it."""
    ends = (each.end_marker for other in families for each in other.reasoning)
    return family in (families.given, families.learned) or any(end in text for end in ends)


def _built_in_tool_used(family: Family, text: str) -> str | None:
    for call_format in family.calls:
        if call_format.builtin_tool_prefixes and call_format.start_without_section.prefix in text:
            for found in call_format.start_without_section.pattern.finditer(text):
                if found["name"].startswith(call_format.builtin_tool_prefixes):
                    return found["name"]
    return None


def _has_unknown_calls(family: Family, text: str, output: Output) -> bool:
    """Say whether the text names a tool that was called, but has no call that we can read."""
    answer = text
    for reasoning in family.reasoning:
        answer = answer.split(reasoning.end_marker, 1)[-1]
    if call_format_in(family, text):
        return False
    labeller = Labeller(
        Grammar(calls=family.calls, frames=family.frames, ignores_markers_in_code=False)
    )
    if any(
        piece.kind is PieceKind.CALL_START for piece in labeller.feed(answer) + labeller.finish()
    ):
        return False
    # Reasoning often mentions tools, so a name counts only after it, or after a call's marker.
    answer += "".join(
        text.partition(each.section_start)[2] for each in family.calls if each.section_start
    )
    return any(call.name and call.name in answer for call in output.calls)
