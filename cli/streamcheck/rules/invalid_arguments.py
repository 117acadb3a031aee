"""The rule for tool call arguments that a client cannot parse."""

import json
from typing import NamedTuple

from streamcheck.diff.expected import GeneratedCall
from streamcheck.model.arguments import json_object, parse_arguments
from streamcheck.model.message import Message, message
from streamcheck.rules.evidence import Evidence
from streamcheck.rules.rule import Results, Rule


class _Problem(NamedTuple):
    words: Message
    """It completes the sentence "the arguments …"."""
    offset: int


def check(evidence: Evidence) -> Results:
    output, diff = evidence.output, evidence.diff
    for call in output.calls if output.finished else ():
        arguments, name = call.arguments.text, call.name or Message("a nameless call")
        generated = diff.paired_calls.get(call) if diff else None
        was_closed = generated.closed if generated else call is not output.calls[-1]
        if (evidence.hit_token_limit and not was_closed) or not (problem := _problem(arguments)):
            continue
        if not arguments.strip():
            # Some servers send nothing for a tool without parameters, and most clients cope.
            were_lost = generated is not None and json_object(generated.arguments) != {}
            empty = message("$name has no arguments, not even {}", name=name)
            yield RULE.finding("error" if were_lost else "warning", call.chunk, empty)
            continue
        text = f"the arguments of $name $problem: $arguments{_other_cause(evidence, generated)}"
        cause = None
        if diff and generated and generated.well_formed:
            cause = diff.cause_chunk(generated.end - 1, generated.end)
        yield RULE.error(
            call.arguments.chunk_at(min(problem.offset, len(arguments) - 1)),
            message(text, name=name, problem=problem.words, arguments=arguments),
            cause_chunk=cause,
        )


def _other_cause(evidence: Evidence, generated: GeneratedCall | None) -> str:
    """Return a remark if something other than the parser broke the arguments."""
    if generated and generated.well_formed:
        return ""
    if generated and not generated.complete and evidence.steps and evidence.steps.stop:
        return " (a stop string truncated them)"
    if evidence.output.finish_reason == "content_filter":
        return " (a refusal or a filter ended the reply)"
    return " (the model generated them that way)" if generated else ""


def _problem(text: str) -> _Problem | None:
    """Say what keeps the text from being one JSON object."""
    try:
        value = parse_arguments(text)
    except json.JSONDecodeError as error:
        rest = text[error.pos :]
        if error.msg == "Extra data":
            return _Problem(message('have "$rest" after their end', rest=rest), error.pos)
        if not rest.strip() or error.msg.startswith("Unterminated"):
            return _Problem(Message("are incomplete"), len(text))
        return _Problem(message('are not JSON from "$rest" on', rest=rest[:12]), error.pos)
    except ValueError as error:
        return _Problem(message("cannot be read ($why)", why=str(error)), 0)
    return None if isinstance(value, dict) else _Problem(Message("are not an object"), 0)


RULE = Rule(
    "invalid-arguments",
    "A tool call's arguments are not one JSON object, and the token limit did not truncate them.",
    """\
It is an error, because the client's `json.loads` will raise. The finding's chunk is the one with
the first bad character or, if the arguments are incomplete, with their last fragment. If the tokens
are known, the message says when the model or a stop string is at fault and not the parser.

Empty arguments are a warning, unless the tokens show that the model generated some.""",
    check,
    needs_whole_stream=True,
    is_about_calls=True,
)
