"""The rule for a server that has no parser for the model's markup."""

from streamcheck.detect.unknown_markup import is_about_reasoning, sure_unknown_markers
from streamcheck.diff.expected import Label
from streamcheck.model.cause import Cause
from streamcheck.model.finding import Channel
from streamcheck.model.message import message
from streamcheck.rules.evidence import Evidence, Sender
from streamcheck.rules.marker_search import MarkerUse, find_markers, use_of
from streamcheck.rules.rule import Results, Rule
from streamcheck.rules.unasked_tags import is_mentioned, unasked_frame
from streamcheck_parsers.family import Family

_WHY = {
    Cause.THINKING_NOT_OFF: "the model reasoned although the prompt turned thinking off",
    Cause.NO_REASONING_PARSER: "no reasoning parser separated it",
    Cause.NO_TOOL_PARSER: "no tool parser read it",
    Cause.TOOLS_NOT_OFFERED: "the request offers no tools, or its tool_choice is none",
    Cause.UNPARSED_MARKUP: "no parser removed it",
}


def check(evidence: Evidence) -> Results:
    if evidence.dialect == "completions":  # Text completions are meant to be unparsed.
        return
    diff, family, channels = evidence.diff, evidence.config.family, evidence.output.channels
    # One finding for the reasoning and one for the calls, each at its first marker.
    first: dict[MarkerUse | None, tuple[Channel, int, str, Family]] = {}
    if diff and family:
        for match in diff.sent(Label.UNPARSED_MARKER):
            marker = diff.text(match.span)
            first.setdefault(
                use_of(family, marker), (match.channel, match.sent_start, marker, family)
            )
    elif not diff:
        for found in find_markers(evidence):
            if found.family and found.use != "turn" and not (found.has_parser or found.in_sentence):
                first.setdefault(found.use, (found.channel, found.at, found.marker, found.family))
    if not first:
        yield from _unknown_markup(evidence)
    for use, (channel, at, marker, owner) in first.items():
        what = "the reasoning" if use == "reasoning" else "a call"
        cause = _cause(evidence, owner, use)
        text = message(f"{what} is in the {channel}, with $marker: {_WHY[cause]}", marker=marker)
        chunk = channels[channel].chunk_at(at)
        yield RULE.warning(chunk, text, channel=channel, cause=cause, family=owner.name)
    if diff and family and diff.stripped_markers and not first:
        skipped = diff.stripped_markers[0]
        marker = diff.text(skipped.span)
        cause = _cause(evidence, family, use_of(family, marker))
        problem = "the content has all the generated text except special tokens such as $marker"
        text = message(f"{problem}: {_WHY[cause]}", marker=marker)
        chunk = diff.steps.chunk_with_text_at(skipped.start)
        yield RULE.warning(chunk, text, channel="content", cause=cause)


def _unknown_markup(evidence: Evidence) -> Results:
    """Some hosts, such as Amazon Bedrock, wrap the reasoning in tags that are in no family."""
    content, request = evidence.output.channels["content"], evidence.request
    is_prefilled = bool(request.prefill)  # The reply may then continue the client's own markup.
    frame = unasked_frame(content.text, request, is_incomplete=evidence.is_incomplete)
    own = evidence.config.family.all_markup if evidence.config.family else ()
    is_known = frame and (frame.tag in evidence.families.unambiguous_markup or frame.tag in own)
    if frame and not (is_known or is_prefilled):
        what = "the reasoning is in the content, in"
        if not is_about_reasoning(frame.name):
            what = "the content is framed by"
        text = f"{what} $tag tags that the prompt does not ask for: the client has to remove them"
        description = message(text, tag=frame.tag)
        yield RULE.warning(content.chunk_at(frame.at + 1), description, channel="content")
    # With no diff, `marker-leak` searches the text for these. It also reports special tokens.
    for marker in sure_unknown_markers(content.text, evidence.families) if evidence.diff else ():
        # The leaked pieces of two known markers can look like one unknown marker.
        is_generated = evidence.steps and marker in evidence.steps.generation.text
        is_special = marker in evidence.special_tokens
        if is_generated and not (is_special or is_mentioned(marker, request)):
            text = "$marker is in the content: it looks like a marker, but of no known family"
            chunk = content.chunk_at(content.text.index(marker))
            yield RULE.warning(chunk, message(text, marker=marker), channel="content")
            break


def _cause(evidence: Evidence, family: Family, use: MarkerUse | None) -> Cause:
    request, config = evidence.request, evidence.config
    if use == "reasoning" and config.reasoning and family is config.family:
        return Cause.THINKING_NOT_OFF
    if family.reasoning and (use == "reasoning" or not family.calls):
        return Cause.NO_REASONING_PARSER
    if not family.calls:
        return Cause.UNPARSED_MARKUP
    if request.known and not request.allows_calls:
        return Cause.TOOLS_NOT_OFFERED
    return Cause.NO_TOOL_PARSER


RULE = Rule(
    "not-separated",
    "Whole blocks of markup are in the content, as when the server has no parser for them.",
    """\
It is a warning: nothing is lost, but the client gets `<think>` or `<tool_call>` blocks as part of
the answer. The diagnosis names the server's flag that is missing. If the markers are special
tokens, the server drops them, and only the text between them is left.

Markup of no known family counts too: a tag that frames the content, such as `<reasoning>` or
`<answer>`, or a marker that is shaped like a special token. It does not count if a system or user
message, a tool result or a tool's definition mentions it, or if it is HTML, an XML document or
Markdown code. To have such a format checked in full, pass its chat template to `--family`.

If the server does have that parser, say so with `--server-parser`. The same markup is then reported
as a `marker-leak` error.""",
    check,
    symptom="markup is in the answer",
    cause=Cause.UNPARSED_MARKUP,
    senders=(Sender.SERVER, Sender.PARSER),
)
