"""The rule for markup that reached the client.

With a diff, it is known where each leaked character came from. Without one, the sent text is
searched for whole markers, for partial markers at the edges of the channels, and for the words that
remain of markup when special tokens are skipped.
"""

import re
from collections.abc import Iterator, Mapping
from itertools import groupby, islice

from streamcheck.diff.calls import call_at
from streamcheck.diff.expected import GeneratedCall, Label
from streamcheck.diff.reply_diff import ReplyDiff
from streamcheck.model.cause import Cause
from streamcheck.model.finding import Channel, Finding, Severity
from streamcheck.model.message import Message, message
from streamcheck.model.output import SentCall
from streamcheck.rules.evidence import Evidence
from streamcheck.rules.marker_search import (
    any_markup_pattern,
    find_markers,
    own_markup_pattern,
    possible_families,
)
from streamcheck.rules.rule import Results, Rule
from streamcheck_parsers.reference.markdown_code import matches_outside_code

_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"?', re.DOTALL)
_SYNTAX_IN_NAME = re.compile(r'[{}"\n]|:\d+$')
_SHORTEST_SURE_PARTIAL_MARKER = 4
"""A shorter part of a marker can be ordinary text, even where the marker is expected."""
_SHORTEST_UNEXPECTED_PARTIAL_MARKER = 6
"""A part this long is reported even where the reply should not have contained the marker."""


def check(evidence: Evidence) -> Results:
    if evidence.diff:
        yield from _generated_markers(evidence, evidence.diff)
        yield from _added_markers(evidence, evidence.diff)
    else:
        yield from _whole_markers(evidence)
        # The markers of several families can start or end alike, so keep the first in each chunk.
        partial = reversed(list(_partial_markers(evidence)))
        yield from {found.chunk: found for found in partial}.values()
        yield from stripped_markup(evidence)
    for call in evidence.output.calls:
        generated = evidence.diff.paired_calls.get(call) if evidence.diff else None
        yield from _in_name(evidence, call, generated)
        yield from islice(_in_arguments(evidence, call, generated), 1)


def _was_sent(leaked: str, marker: str, channel: Channel) -> Message:
    if leaked == marker:
        return message(f"$marker was sent as {channel}", marker=marker)
    part = "head" if marker.startswith(leaked) else "tail" if marker.endswith(leaked) else "middle"
    text = f'"$text", the {part} of $marker, was sent as {channel}'
    return message(text, text=leaked, marker=marker)


def is_about_partial_marker(finding: Finding) -> bool:
    """Say whether only a part of the finding's marker was sent, as `_was_sent` words it."""
    quoted = dict(finding.description.quoted)
    return finding.rule == RULE.name and "marker" in quoted and "text" in quoted


def _generated_markers(evidence: Evidence, diff: ReplyDiff) -> Results:
    """Report each generated marker that was sent as text, whole or in part."""
    reported_call_starts: set[int] = set()
    sent = diff.sent(Label.MARKER, Label.STRAY_MARKER, Label.SPECIAL_TOKEN)
    for (span, channel), group in groupby(sent, key=lambda match: (match.span, match.channel)):
        matches = list(group)
        if lost_call := call_at(span.start, diff.missing_calls):
            if lost_call.start in reported_call_starts:
                continue  # A call that was sent as text is one leak, and not one for each marker.
            reported_call_starts.add(lost_call.start)

        leaked, marker = "".join(map(diff.text, matches)), diff.text(span)
        text = _was_sent(leaked, marker, channel)
        if span.start >= diff.steps.reply_end and leaked != marker:
            # Many markers start like the stop token, so it may be part of another one.
            text = message(f'"$text", a piece of markup, was sent as {channel}', text=leaked)
        chunk = evidence.output.channels[channel].chunk_at(matches[0].sent_start)
        # A parser can do nothing better with the markup of a malformed or truncated call.
        if span.label is Label.MARKER and (not lost_call or lost_call.well_formed):
            cause = diff.cause_chunk(span.start, span.end)
            yield RULE.error(chunk, text, channel=channel, span=span[:2], cause_chunk=cause)
        else:
            text = text.followed_by(": the model itself generated it there")
            yield RULE.warning(chunk, text, channel=channel, span=span[:2], cause=Cause.MODEL)


def _added_markers(evidence: Evidence, diff: ReplyDiff) -> Results:
    """Report the markers in text that the model did not generate there, or that was repeated."""
    pattern = own_markup_pattern(evidence)
    for channel, start, end, near in diff.extra_text:
        sent = evidence.output.channels[channel]
        for found in pattern.finditer(sent.text, start, end):
            chunk = sent.chunk_at(found.start())
            yield RULE.error(
                chunk,
                _was_sent(found[0], found[0], channel),
                channel=channel,
                place=found[0],
                cause_chunk=diff.cause_of_extra_text(near, chunk),
            )


def _whole_markers(evidence: Evidence) -> Results:
    for found in find_markers(evidence):
        if not found.has_parser and found.use in ("reasoning", "calls"):
            continue  # That is for `not-separated`.
        chunk = evidence.output.channels[found.channel].chunk_at(found.at)
        text = _was_sent(found.marker, found.marker, found.channel)
        if found.has_parser and not found.in_sentence:
            yield RULE.error(chunk, text, channel=found.channel)
        else:
            text = text.followed_by(": only token IDs can tell whether the model meant it as text")
            yield RULE.warning(chunk, text, channel=found.channel, cause=Cause.MODEL_OR_PARSER)


def stripped_markup(evidence: Evidence) -> Iterator[Finding]:
    """Find what remains of markup whose special tokens were skipped, such as "assistantfinal"."""
    for channel, sent in evidence.output.channels.items():
        for family in (family for family in evidence.families if family.stripped_markup_patterns):
            pattern = re.compile("|".join(family.stripped_markup_patterns))
            found = next(matches_outside_code(pattern, sent.text), None)
            if found and not family.has_marker_token_in(sent.text):
                text = (
                    f'"$text" was sent as {channel}: it is what remains of {family.name}\'s markup '
                    "when its special tokens are skipped"
                )
                had_parser = family is evidence.config.family and evidence.output.reasoning
                yield RULE.finding(
                    "error" if had_parser else "warning",
                    sent.chunk_at(found.start()),
                    message(text, text=found[0]),
                    channel=channel,
                    cause=Cause.PARSER if had_parser else Cause.NO_REASONING_PARSER,
                    family=family.name,
                )


def _partial_markers(evidence: Evidence) -> Iterator[Finding]:
    """Look for part of a marker at the edge of a channel, where the whole marker stood."""
    output, families = evidence.output, possible_families(evidence)
    reasoning_formats = [each for family in families for each in family.reasoning]
    call_formats = [each for family in families for each in family.calls]
    # Each of these maps a marker to whether this reply is expected to have had it.
    left_reasoning = bool(output.reasoning and (output.content or output.calls))
    may_call = bool(output.calls) or evidence.request.allows_calls
    reasoning_ends = {each.end_marker: left_reasoning for each in reasoning_formats}
    call_starts = {each.section_start: may_call for each in call_formats}
    call_ends = {each.section_end: may_call for each in call_formats}
    reasoning_starts = {each.start_marker: True for each in reasoning_formats}
    yield from _heads_at_end(evidence, "reasoning", reasoning_ends)
    yield from _tails_at_start(evidence, "reasoning", reasoning_starts)
    yield from _heads_at_end(evidence, "content", call_starts)
    yield from _tails_at_start(evidence, "content", reasoning_ends | call_starts | call_ends)


def _heads_at_end(
    evidence: Evidence, channel: Channel, markers: Mapping[str, bool]
) -> Iterator[Finding]:
    sent = evidence.output.channels[channel]
    if not sent.chunks:
        return
    if evidence.is_incomplete and sent.chunks[-1] == evidence.output.last_chunk_with_text:
        return  # The reply broke off here, perhaps in the middle of a marker.
    text = sent.text.rstrip()
    for marker, is_expected in markers.items():
        heads = (marker[:n] for n in range(len(marker) - 1, 1, -1) if marker[0] in "<[")
        if head := next(filter(text.endswith, heads), None):
            yield from _partial_marker(
                evidence, channel, len(text) - len(head), head, marker, is_expected
            )


def _tails_at_start(
    evidence: Evidence, channel: Channel, markers: Mapping[str, bool]
) -> Iterator[Finding]:
    output = evidence.output
    if evidence.is_excerpt and output.runs and output.runs[0].channel == channel:
        return  # The excerpt starts here, perhaps in the middle of a marker.
    text = output.channels[channel].text.lstrip()
    start = len(output.channels[channel].text) - len(text)
    for marker, is_expected in markers.items():
        tails = (marker[n:] for n in range(1, len(marker) - 1) if marker[-1] in ">]")
        if tail := next(filter(text.startswith, tails), None):
            yield from _partial_marker(evidence, channel, start, tail, marker, is_expected)


def _partial_marker(
    evidence: Evidence, channel: Channel, at: int, text: str, marker: str, is_expected: bool
) -> Iterator[Finding]:
    if any_markup_pattern(evidence.families).search(text):
        return  # It holds a whole marker, which has been reported.
    if is_expected or len(text) >= _SHORTEST_UNEXPECTED_PARTIAL_MARKER:
        is_sure = is_expected and len(text) >= _SHORTEST_SURE_PARTIAL_MARKER
        yield RULE.finding(
            "error" if is_sure else "warning",
            evidence.output.channels[channel].chunk_at(at),
            _was_sent(text, marker, channel),
            channel=channel,
        )


def _in_name(evidence: Evidence, call: SentCall, generated: GeneratedCall | None) -> Results:
    if found := any_markup_pattern(evidence.families, evidence.special_tokens).search(call.name):
        is_models_own = generated is not None and generated.name == call.name
        text = message('$marker is in the tool name "$name"', marker=found[0], name=call.name)
        if is_models_own:
            yield RULE.warning(call.name_chunk, text, cause=Cause.MODEL)
        else:
            yield RULE.error(call.name_chunk, text)
    elif not generated and _SYNTAX_IN_NAME.search(call.name):
        text = message('some of the call\'s syntax is in the tool name "$name"', name=call.name)
        yield RULE.warning(call.name_chunk, text)


def _in_arguments(evidence: Evidence, call: SentCall, generated: GeneratedCall | None) -> Results:
    """A marker inside a JSON string may be the model's own text, unless the tokens show not."""
    text = call.arguments.text
    if not any(char in text for char in "<[]｜◁"):
        return
    pattern = any_markup_pattern(evidence.families, evidence.special_tokens)

    def finding(severity: Severity, what: str | Message, at: int) -> Finding:
        words = message("$what is in the arguments of $name", what=what, name=call.name)
        cause = Cause.PARSER if generated or severity == "error" else Cause.MODEL_OR_PARSER
        return RULE.finding(severity, call.arguments.chunk_at(at), words, cause=cause)

    in_generated = set(pattern.findall(generated.arguments)) if generated else set()
    outside_strings = _JSON_STRING.sub(lambda string: " " * len(string[0]), text)
    for found in pattern.finditer(text):
        if found[0] not in in_generated and (generated or outside_strings[found.start()] != " "):
            # Whether a special token stays in a value depends on `skip_special_tokens`.
            may_stay = generated and found[0] in evidence.special_tokens
            yield finding("warning" if may_stay else "error", found[0], found.start())
    if generated:
        return
    closers = {m for f in evidence.families for each in f.calls for m in each.closing_markers}
    for string in _JSON_STRING.finditer(text):
        value = string[0][1:].removesuffix('"').replace('\\"', '"')
        is_key = text.startswith(":", string.end())
        opened: set[str] = set()
        for found in pattern.finditer(value):
            tag_name = "".join(re.findall(r"[A-Za-z_]+", found[0])[:1])
            is_closer = found[0] in closers or found[0].startswith("</｜")
            if is_key or (is_closer and tag_name not in opened):
                # The value lacks the opening quote, and the backslash of each quote before the tag.
                left_out = 1 + value.count('"', 0, found.start())
                yield finding("warning", found[0], string.start() + left_out + found.start())
            elif not is_closer:
                opened.add(tag_name)
        last_tag = value[value.rfind("<") :] if "<" in value and string[0].endswith('"') else ""
        is_head = any(closer != last_tag and closer.startswith(last_tag) for closer in closers)
        # The shortest beginnings of a tag are too common in ordinary strings to be reported.
        if is_head and last_tag not in ("", "<", "</", "<t"):
            head = message('"$text", the head of a closing tag,', text=last_tag)
            yield finding("warning", head, string.end() - 1)


RULE = Rule(
    "marker-leak",
    "A marker or special token, or a part of one, is in the text, a tool name or arguments.",
    """\
It is an error when markup that gives the reply its structure reaches the client, such as `</think>`
in the answer. The usual cause is a `desync` that the parser does not cope with: see the finding's
`cause_chunk`.

It is a warning when the model itself generated a marker where it has no function, since then no
parser is at fault. A marker in Markdown code or inside a string argument is not reported, and nor
is a call that the reasoning only drafts.

If the tokens are not known, whole markers are found anywhere, and parts of one only at the start
and end of a channel. These cases are then warnings: a marker that stands like a word in a sentence,
a short part of a marker, a closing tag inside an argument's value, and the words that are left when
special tokens are skipped, such as gpt-oss's `assistantfinal`.""",
    check,
)
