"""The rule for tool call arguments that a client cannot parse."""

import re
from collections.abc import Sequence

from streamcheck.diff.expected import GeneratedCall
from streamcheck.model.arguments import json_object
from streamcheck.model.cause import Cause
from streamcheck.model.finding import Finding
from streamcheck.model.message import Message, message
from streamcheck.model.output import SentCall, StreamedText
from streamcheck.rules.evidence import NOT_FINISHED, Evidence
from streamcheck.rules.finish_reason import looks_truncated
from streamcheck.rules.json_problems import JsonProblem, json_problem
from streamcheck.rules.rule import Results, Rule

_NO_ARGUMENTS = "$name has no arguments, not even {}"
_EMPTY_OBJECT = re.compile(r"\{\s*\}")
_UNFINISHED_VALUE = re.compile(r"(?:t|tr|tru|f|fa|fal|fals|n|nu|nul|-|\.|[eE][-+]?|\\u\w{0,4})\Z")


def check(evidence: Evidence) -> Results:
    output, diff = evidence.output, evidence.diff
    closed_blocks = _closed_blocks(evidence)
    for position, call in enumerate(output.calls):
        arguments, name = call.arguments.text, call.name or Message("a nameless call")
        generated = diff.paired_calls.get(call) if diff else None
        was_closed = evidence.is_closed(generated) if generated else call is not output.calls[-1]
        if (evidence.was_truncated and not was_closed) or not (problem := _problem(arguments)):
            continue
        doubt = _doubt_in_excerpt(evidence, call)
        is_valid_so_far = problem.offset >= len(arguments.rstrip()) or _ends_in_value(arguments)
        if evidence.has_failed and (doubt or is_valid_so_far):
            following = output.calls[position + 1 : position + 2]
            has_ended = position in closed_blocks or _is_followed(call, following)
            if not (call.name and (has_ended or _hides_its_end(evidence, arguments))):
                yield RULE.skipped(NOT_FINISHED)
                continue
            doubt = doubt or "the end of the reply is not shown"
        if not arguments.strip():
            # Some servers send nothing for a tool without parameters, and most clients cope.
            were_lost = generated is not None and _has_arguments(evidence, generated)
            empty = message(_NO_ARGUMENTS, name=name)
            if were_lost and not doubt:
                yield RULE.error(call.chunk, empty)
            else:
                yield RULE.warning(call.chunk, empty, cause=Cause.WIRE)
            continue
        cause, remark = _cause(evidence, call, generated)
        if is_valid_so_far and not was_closed and looks_truncated(evidence):
            cause, remark = Cause.WIRE, " (the token limit truncated them)"
        text = f"the arguments of $name $problem: $arguments{remark}"
        cause_chunk = None
        if diff and generated and generated.well_formed:
            cause_chunk = diff.cause_chunk(generated.end - 1, generated.end)
        finding = RULE.finding(
            "warning" if doubt else "error",
            call.arguments.chunk_at(min(problem.offset, len(arguments) - 1)),
            message(text, name=name, problem=problem.words, arguments=arguments),
            cause_chunk=cause_chunk,
            cause=cause,
        )
        yield finding.with_remark(f"but {doubt}") if doubt else finding


def is_about_empty_arguments(finding: Finding) -> bool:
    return finding.description.template.startswith(_NO_ARGUMENTS)


def _closed_blocks(evidence: Evidence) -> set[int | None]:
    stream = evidence.stream if evidence.has_failed and evidence.output.calls else None
    return {chunk.closed_call for chunk in stream.chunks} if stream else set()


def _doubt_in_excerpt(evidence: Evidence, call: SentCall) -> str:
    """An excerpt has all of a call's arguments so far if it has the call's start and no gap."""
    if not evidence.is_excerpt or (evidence.stream and not evidence.stream.is_streamed):
        return ""
    # Some servers send the name with every fragment, so the first chunk's may be a later one.
    starts_midway = 1 in call.arguments.chunks[:1] and call.arguments.text.lstrip()[:1] != "{"
    return "this is an excerpt" if evidence.has_gap or starts_midway or not call.name else ""


def _ends_in_value(arguments: str) -> bool:
    """Say whether the text is valid up to the start of a word, a number or an escape at its end."""
    found = _UNFINISHED_VALUE.search(arguments[-6:])
    problem = found and json_problem(arguments[: -len(found[0])], plural=True)
    return bool(found and problem and problem.offset >= len(arguments[: -len(found[0])].rstrip()))


def _is_followed(call: SentCall, following: Sequence[SentCall]) -> bool:
    chunks = call.arguments.chunks
    return bool(following and chunks) and following[0].chunk >= chunks[-1]


def _hides_its_end(evidence: Evidence, arguments: str) -> bool:
    """Printed deltas and parts of a reply have no finish reason even when they are complete."""
    stream = evidence.stream
    if not stream or stream.has_error_event:
        return False
    return not stream.is_streamed or (stream.form == "deltas" and bool(arguments.strip()))


def _as_written(evidence: Evidence, generated: GeneratedCall) -> str:
    """Return the text of the call's tokens. `generated.arguments` may have been built from tags."""
    return evidence.steps.generation.text[generated.start : generated.end] if evidence.steps else ""


def _has_arguments(evidence: Evidence, generated: GeneratedCall) -> bool:
    """Say whether the model wrote any arguments, even if only `{}`."""
    if json_object(generated.arguments) != {}:
        return True
    return bool(_EMPTY_OBJECT.search(_as_written(evidence, generated)))


def _cause(
    evidence: Evidence, call: SentCall, generated: GeneratedCall | None
) -> tuple[Cause, str]:
    """Say what broke the arguments, with a remark for the message if it was not the parser."""
    if generated and generated.well_formed:
        return Cause.PARSER, ""
    if generated and not generated.complete and evidence.steps and evidence.steps.stop:
        return Cause.STOP_STRING, " (a stop string truncated them)"
    if evidence.output.finish_reason == "content_filter":
        return Cause.FILTER, " (a refusal or a filter ended the reply)"
    if not (generated and evidence.has_exact_tokens):
        if _is_sent_again(call.arguments):
            return Cause.PARSER, " (one delta repeats all of them)"
        return Cause.MODEL_OR_PARSER, ""
    sent = call.arguments.text.strip()
    if sent == generated.arguments.strip() and sent in _as_written(evidence, generated):
        return Cause.MODEL, " (the model generated them that way)"
    return Cause.MODEL, " (the call in the tokens is malformed too, but this is not its text)"


def _is_sent_again(arguments: StreamedText) -> bool:
    """Say whether the last delta has the whole object that the others have already sent.

    A model that repeats itself does so token by token, as it wrote the first copy.
    """
    last = arguments.starts[-1]
    before = json_object(arguments.text[:last])
    return bool(before) and before == json_object(arguments.text[last:])


def _problem(text: str) -> JsonProblem | None:
    """Say what keeps the text from being one JSON object."""
    if json_object(text) is not None:
        return None
    return json_problem(text, plural=True) or JsonProblem(Message("are not an object"), 0)


RULE = Rule(
    "invalid-arguments",
    "A tool call's arguments are not one JSON object, and the token limit did not truncate them.",
    """\
It is an error, because the client's `json.loads` will raise. The finding's chunk is the one with
the first bad character or, if the arguments are incomplete, with their last fragment. If the tokens
are known, the message says when the model or a stop string is at fault and not the parser. It
blames the model only if the tokens have exactly the text that was sent. Without tokens, it blames
the parser only if the last delta repeats the whole of the arguments.

Empty arguments are a warning. They are an error if the tokens have any, even if only `{}`.

A stream that lacks its end can still show this fault. Arguments that no further text could mend are
an error. Incomplete ones are a warning if their block closed, if another call followed, or if the
input is in a form that has no finish reason. Any fault is only a warning in an excerpt that has a
gap, or lacks the call's start.""",
    check,
    symptom="a tool call's arguments are not valid JSON",
    is_about_calls=True,
)
