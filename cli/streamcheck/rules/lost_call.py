"""The rule for a tool call that the client should have got, and did not."""

import re
from bisect import bisect_left

from streamcheck.diff.expected import Label
from streamcheck.diff.reply_diff import ReplyDiff
from streamcheck.model.cause import Cause
from streamcheck.model.finding import Finding
from streamcheck.model.message import Message, message
from streamcheck.rules.evidence import NO_REQUEST, Evidence, Sender
from streamcheck.rules.marker_search import any_markup_pattern
from streamcheck.rules.rule import Results, Rule
from streamcheck_parsers.reference.markdown_code import matches_outside_code

_ONLY_A_CODE_BLOCK = re.compile(r"\s*```\w*\n[^`]*```\s*")
# Such as `{"name": "f", "arguments": {…}}`, perhaps in a list, a wrapper or a code block.
_ONLY_A_CALL = re.compile(
    r"""\s*+(?:```\w*+\s*+)?(?:\[\s*+)?\{\s*+(?:"type"\s*+:\s*+"function"\s*+,\s*+)?
    (?:"function"\s*+:\s*+\{\s*+)?"name"\s*+:\s*+"(?P<name>[\w.-]++)"\s*+,\s*+
    "(?:arguments|parameters)"\s*+:\s*+[{"](?!\s*+"type"\s*+:\s*+"object").*[}\]`]\s*+""",
    re.VERBOSE | re.DOTALL,
)


def check(evidence: Evidence) -> Results:
    diff, output, request = evidence.diff, evidence.output, evidence.request
    if diff:
        yield from _missing_calls(evidence, diff)
        yield from _renamed_calls(diff)
    else:
        yield RULE.skipped(evidence.no_diff_reason)
    if output.calls or evidence.has_other_output or (diff and diff.expected.calls):
        return
    if not request.known:
        yield RULE.skipped(NO_REQUEST)
        yield from _only_a_call(evidence)
    elif request.forces_call and not (evidence.is_incomplete or output.is_refusal):
        text = "the request's tool_choice requires a call, and none arrived"
        yield RULE.error(output.last_chunk, text, cause=Cause.NOT_CONSTRAINED)
    elif request.allows_calls:
        yield from _call_without_marker(evidence)


def _missing_calls(evidence: Evidence, diff: ReplyDiff) -> Results:
    sent_as_text = sorted(diff.sent(Label.CALL), key=lambda match: match.start)
    for call in diff.missing_calls:
        if (evidence.was_truncated or diff.steps.stop) and not evidence.is_closed(call):
            continue
        chunk, problem = diff.steps.chunk_with_text_at(call.end - 1), "never arrived"
        index = bisect_left(sent_as_text, call.start, key=lambda match: match.start)
        if index < len(sent_as_text) and (match := sent_as_text[index]).start < call.end:
            chunk = evidence.output.channels[match.channel].chunk_at(match.sent_start)
            problem = f"was sent as {match.channel}"
        text = message(f"the call to $name {problem}", name=call.name)
        if call.well_formed:
            yield RULE.error(chunk, text, cause_chunk=diff.cause_chunk(call.start, call.end))
        else:
            text = text.followed_by(": the model generated a malformed call")
            yield RULE.warning(chunk, text, cause=Cause.MODEL)


def _renamed_calls(diff: ReplyDiff) -> Results:
    for sent, generated in diff.paired_calls.items():
        if sent.name != generated.name:
            text = message(
                'the call to $name arrived as "$sent"', name=generated.name, sent=sent.name
            )
            yield RULE.error(sent.name_chunk or sent.chunk, text)


def _only_a_call(evidence: Evidence) -> Results:
    """Without the request's tools, a call in the content shows only if it is all of the content."""
    content = evidence.output.channels["content"]
    if evidence.dialect != "completions" and (found := _ONLY_A_CALL.fullmatch(content.text)):
        text = (
            "the content is a call to $name with no marker: unless the prompt asks for this JSON, "
            "the server's tool parser is off or is for another format"
        )
        yield _in_content(content.chunks[0], message(text, name=found["name"]))


def _call_without_marker(evidence: Evidence) -> Results:
    """Look in the content for the name of an offered tool, in the shape of a call."""
    request, content = evidence.request, evidence.output.channels["content"]
    has_markers = any_markup_pattern(evidence.families).search(content.text)
    if has_markers or request.json_output:
        return
    names = "|".join(map(re.escape, request.tools))
    shapes = (
        rf'"name"\s*:\s*"({names})"\s*,\s*"(?:arguments|parameters)"',
        rf'(?<![\w-])({names})(?::\d+)?\{{\s*["}}]',
        rf"\[\s*({names})\((?:\w+=|\)\s*[\],])",
    )
    pattern = re.compile("|".join(shapes))
    # A call in Markdown code is only an example, unless the reply has nothing else.
    if _ONLY_A_CODE_BLOCK.fullmatch(content.text):
        found = pattern.search(content.text)
    else:
        found = next(matches_outside_code(pattern, content.text), None)
    if found:
        text = (
            "the content has a call to $name with no marker: the server's tool parser is off or is "
            "for another format, or the model left the marker out"
        )
        name = found[found.lastindex or 0]
        yield _in_content(content.chunk_at(found.start()), message(text, name=name))


def _in_content(chunk: int, text: Message) -> Finding:
    return RULE.warning(chunk, text, channel="content", cause=Cause.CALL_WITHOUT_MARKER)


RULE = Rule(
    "lost-call",
    "A tool call that was generated, or that the request requires, never arrives as a call.",
    """\
It is an error when the tokens have a complete call and the client does not get it, gets it as text,
or gets it under another name. It is also an error when `tool_choice` requires a call and the reply
finishes without one, unless it is a refusal or a filter ended it.

It is a warning when the model generated a malformed call, or when the content has a call to one of
the request's tools with no marker around it. If the request is not known, such a call must be all
of the content. A parser may drop a call that the token limit truncated, and under
`parallel_tool_calls: false` every call but the first.

It is also an error when a parser's error message quotes a call that is well formed.""",
    check,
    symptom="a tool call did not arrive as a call",
    senders=(Sender.SERVER, Sender.PARSER),
    needs_whole_stream=True,
    is_about_calls=True,
)
