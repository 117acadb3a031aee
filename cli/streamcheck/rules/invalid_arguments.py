"""The rule for tool call arguments that a client cannot parse."""

import re

from streamcheck.diff.expected import GeneratedCall
from streamcheck.model.arguments import json_object
from streamcheck.model.message import Message, message
from streamcheck.rules.evidence import NOT_FINISHED, Evidence
from streamcheck.rules.json_problems import JsonProblem, json_problem
from streamcheck.rules.rule import Results, Rule

_EMPTY_OBJECT = re.compile(r"\{\s*\}")


def check(evidence: Evidence) -> Results:
    output, diff = evidence.output, evidence.diff
    if output.calls and evidence.has_failed:
        yield RULE.skipped(NOT_FINISHED)
        return
    for call in output.calls:
        arguments, name = call.arguments.text, call.name or Message("a nameless call")
        generated = diff.paired_calls.get(call) if diff else None
        was_closed = generated.closed if generated else call is not output.calls[-1]
        if (evidence.was_truncated and not was_closed) or not (problem := _problem(arguments)):
            continue
        if not arguments.strip():
            # Some servers send nothing for a tool without parameters, and most clients cope.
            were_lost = generated is not None and _has_arguments(evidence, generated)
            empty = message("$name has no arguments, not even {}", name=name)
            yield RULE.finding("error" if were_lost else "warning", call.chunk, empty)
            continue
        remark = _other_cause(evidence, arguments, generated)
        text = f"the arguments of $name $problem: $arguments{remark}"
        cause = None
        if diff and generated and generated.well_formed:
            cause = diff.cause_chunk(generated.end - 1, generated.end)
        yield RULE.error(
            call.arguments.chunk_at(min(problem.offset, len(arguments) - 1)),
            message(text, name=name, problem=problem.words, arguments=arguments),
            cause_chunk=cause,
        )


def _as_written(evidence: Evidence, generated: GeneratedCall) -> str:
    """Return the text of the call's tokens. `generated.arguments` may have been built from tags."""
    return evidence.steps.generation.text[generated.start : generated.end] if evidence.steps else ""


def _has_arguments(evidence: Evidence, generated: GeneratedCall) -> bool:
    """Say whether the model wrote any arguments, even if only `{}`."""
    if json_object(generated.arguments) != {}:
        return True
    return bool(_EMPTY_OBJECT.search(_as_written(evidence, generated)))


def _other_cause(evidence: Evidence, sent: str, generated: GeneratedCall | None) -> str:
    """Return a remark if something other than the parser broke the arguments."""
    if generated and generated.well_formed:
        return ""
    if generated and not generated.complete and evidence.steps and evidence.steps.stop:
        return " (a stop string truncated them)"
    if evidence.output.finish_reason == "content_filter":
        return " (a refusal or a filter ended the reply)"
    if not (generated and evidence.has_exact_tokens):
        return ""
    sent = sent.strip()
    if sent == generated.arguments.strip() and sent in _as_written(evidence, generated):
        return " (the model generated them that way)"
    return " (the call in the tokens is malformed too, but this is not its text)"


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
blames the model only if the tokens have exactly the text that was sent.

Empty arguments are a warning. They are an error if the tokens have any, even if only `{}`.""",
    check,
    needs_whole_stream=True,
    is_about_calls=True,
)
