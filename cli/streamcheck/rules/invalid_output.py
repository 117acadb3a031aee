"""The rule for content that is not the JSON which the request asked for."""

from streamcheck.model.arguments import json_object
from streamcheck.model.cause import Cause
from streamcheck.model.json_output import JsonOutput
from streamcheck.model.message import Message, message
from streamcheck.model.output import StreamedText
from streamcheck.rules.evidence import NO_REQUEST, NOT_FINISHED, Evidence, Sender
from streamcheck.rules.json_problems import JsonProblem, json_problem
from streamcheck.rules.rule import Results, Rule


def check(evidence: Evidence) -> Results:
    output, request = evidence.output, evidence.request
    if not request.known:
        yield RULE.skipped(NO_REQUEST)
    if not (wanted := request.json_output):
        return
    answer = _answer(evidence)
    if output.calls or (evidence.has_other_output and not answer.text.strip()):
        return  # The JSON is due in a later turn, once the tools have run.
    if evidence.has_failed:
        yield RULE.skipped(NOT_FINISHED)
    elif output.is_refusal:
        yield RULE.skipped("the reply is a refusal, which need not be JSON")
    elif evidence.is_incomplete or output.finish_reason != "stop":
        yield RULE.skipped("the reply ended before the model was done")
    elif not answer.text.strip():
        text = "the request asks for JSON, but there is no content"
        yield RULE.error(output.last_chunk, text, channel="content")
    elif problem := json_problem(answer.text, plural=False):
        # After a prefill, the content may be only the rest of the JSON.
        continued = request.prefill + answer.text
        if request.prefill and not json_problem(continued, plural=False):
            yield from _check_value(evidence, wanted, continued, answer.chunks[-1])
        else:
            chunk = answer.chunk_at(min(problem.offset, len(answer.text) - 1))
            yield RULE.error(chunk, _not_json(evidence, answer.text, problem), channel="content")
    else:
        yield from _check_value(evidence, wanted, answer.text, answer.chunks[-1])


def _answer(evidence: Evidence) -> StreamedText:
    """Return the content, without what the model said on the way to its answer."""
    content = evidence.output.channels["content"]
    start = evidence.stream.answer_start if evidence.stream else 0
    earlier = sum(chunk < start for chunk in content.chunks)
    return StreamedText(content.fragments[earlier:], content.chunks[earlier:])


def _not_json(evidence: Evidence, content: str, problem: JsonProblem) -> Message:
    words, remark = problem.words, ""
    was_stopped = evidence.output.stop_string or (evidence.steps and evidence.steps.stop)
    if content.lstrip().startswith("```"):
        words = Message("is in a Markdown code block")
        remark = " (the server probably did not constrain the model)"
    elif was_stopped and problem.offset == len(content):
        remark = " (a stop string truncated it)"
    text = f"the request asks for JSON, but the content $problem: $content{remark}"
    return message(text, problem=words, content=content)


def _check_value(evidence: Evidence, wanted: JsonOutput, text: str, chunk: int) -> Results:
    violation, not_checked = evidence.schema_checker.check(text, wanted.schema)
    if not_checked:
        yield RULE.skipped(message("the schema of the content $why", why=not_checked))
    elif violation:
        breaks = message("the content breaks the request's schema: $how", how=violation)
        yield RULE.finding(
            "error" if wanted.is_strict else "warning", chunk, breaks, channel="content"
        )
    elif wanted.schema is None and json_object(text) is None:
        yield RULE.note(chunk, "the content is JSON, but not the object that most clients expect")


RULE = Rule(
    "invalid-output",
    "The request asks for JSON, and the finished content does not parse or breaks the schema.",
    """\
It is an error, because the client's `json.loads` or its validation will raise. Either the server
did not constrain the model, or its parser sent more or less than the JSON as content. Breaking a
schema that has `"strict": false` is a warning.

A request asks for JSON with `response_format`, Responses' `text.format`, Messages'
`output_config.format` or `output_format`, Ollama's `format`, vLLM's `structured_outputs` or
`guided_json`, Dynamo's `nvext.guided_json`, or the `json_schema` of llama.cpp and SGLang.

A refusal, a reply with tool calls and a reply that the token limit truncated need not be JSON. Nor
need commentary, or the text before a tool that the server runs itself.""",
    check,
    symptom="the answer is not the JSON that was asked for",
    cause=Cause.NOT_CONSTRAINED,
    senders=(Sender.SERVER, Sender.PARSER),
    needs_whole_stream=True,
    sweep_place="the content",
)
