"""Reads what vLLM logs with `--enable-log-requests --enable-log-outputs`.

    Generated response chatcmpl-1 (streaming delta): output: '[reasoning: Hm]', finish_reason: None
    Generated response chatcmpl-1 (streaming complete): output: '<think>Hm</think>Hi', …

The deltas are logged after parsing. One with no text is left out, and with it its token IDs, a
call's name and often the finish reason. So the logged IDs are not the generation, and are not used.
The line that completes a stream has the text from before parsing, and that is used instead.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from streamcheck.model.arguments import json_object
from streamcheck.model.inputs import PlainOutput
from streamcheck.model.request import Request
from streamcheck.model.stream import Chunk, ChunkChoice, LoggedOutput, Stream
from streamcheck.sources.assembling import leaving_unchecked, stream_of_reply
from streamcheck.sources.pasted.values import parse_value, to_json, unescape
from streamcheck.wire import DIALECTS
from streamcheck.wire.payloads import NO_ID
from streamcheck_parsers.boundary import CallDelta, Delta

_STRING = r"""(?P<quote>["'])(?P<text>(?:(?!(?P=quote))[^\\]|\\.)*+)(?P=quote)"""
_OUTPUT_LINE = re.compile(
    rf"Generated response (?P<id>[^\s:]++)(?: \(streaming (?P<stage>delta|complete)\))?"
    rf"(?::\s++output: {_STRING}(?:, output_token_ids: [^f]*+|, )?"
    r"(?:finish_reason: (?P<finish>\w++))?| details: )"
)
_REQUEST_LINE = re.compile(
    rf"(?:Received r|R)equest (?P<id>[^\s:]++)(?::| details:| JSON body:) (?:prompt: {_STRING})?"
)
_REQUEST_ID = re.compile(r"(?:chatcmpl-|resp_)?(.*?)(?:_\d+)?")
_CALL = re.compile(r"(?:^|(?<=\), ))([\w.-]+)\(")
_SAMPLING_FIELDS = ("stop", "include_stop_str_in_output", "skip_special_tokens", "temperature")
_EDGE_DELTAS = 3
_LONGEST_OPENING_MARKUP = 80


@dataclass
class _LoggedRequest:
    first_line: int | None = None
    """The line of its first output."""
    body: dict[str, Any] | None = None
    sampling: dict[str, Any] = field(default_factory=dict)
    prompt: str | None = None
    deltas: list[Delta] = field(default_factory=list)
    finish_reason: str | None = None
    complete_texts: list[str] = field(default_factory=list)
    replies: list[tuple[str, str | None]] = field(default_factory=list)
    """The text and the finish reason of each non-streamed choice."""


def read_vllm_log(lines: list[str], source: str) -> list[tuple[int, Stream | PlainOutput]]:
    """Return what the log has, each with its first line. The lines that were read are emptied."""
    requests: dict[str, _LoggedRequest] = defaultdict(_LoggedRequest)
    if not any("Generated response " in line for line in lines):
        return []
    for number, line in enumerate(lines):
        if not (found := _OUTPUT_LINE.search(line) or _REQUEST_LINE.search(line)):
            continue
        request = requests[_REQUEST_ID.fullmatch(found["id"])[1]]  # type: ignore[index]
        if found.re is _REQUEST_LINE:
            _read_request_line(request, found)
        elif found["text"] is not None:
            request.first_line = number if request.first_line is None else request.first_line
            _read_output_line(request, found)
        lines[number] = ""
    has_labels = any(d.reasoning or d.tool_calls for r in requests.values() for d in r.deltas)
    return [
        (request.first_line, each)
        for request in requests.values()
        if request.first_line is not None
        for each in _results(request, source, has_labels=has_labels)
    ]


def _read_request_line(request: _LoggedRequest, found: re.Match[str]) -> None:
    line = found.string
    if found["text"] is not None:
        request.prompt = unescape(found["text"])
    if found[0].endswith("body: "):
        request.body = json_object(line[found.end() :]) and parse_value(line[found.end() :]).value
    elif (at := line.find("SamplingParams(", found.end())) >= 0:
        params = parse_value(line[at:]).value
        fields = params if isinstance(params, dict) else {}
        request.sampling = {name: fields[name] for name in _SAMPLING_FIELDS if name in fields}


def _read_output_line(request: _LoggedRequest, found: re.Match[str]) -> None:
    text, finish = unescape(found["text"]), None if found["finish"] == "None" else found["finish"]
    text = text.encode(errors="replace").decode()
    if found["stage"] == "delta":
        request.deltas.append(_delta(text))
        request.finish_reason = finish or request.finish_reason
    elif found["stage"] == "complete" or found["id"].startswith("resp_"):  # Responses logs it raw.
        request.complete_texts.append(text)
    else:
        request.replies.append((text, finish))


def _delta(text: str) -> Delta:
    """vLLM joins the content, `[reasoning: …]` and `[tool_calls: …]` with spaces."""
    labelled = {}
    for label in ("tool_calls", "reasoning"):
        before, found, inside = f" {text}".partition(f" [{label}: ")
        if found and inside.endswith("]"):
            text, labelled[label] = before[1:], inside[:-1]
    calls = (CallDelta(0, arguments=labelled["tool_calls"]),) if "tool_calls" in labelled else ()
    return Delta(labelled.get("reasoning", ""), text, calls)


def _results(
    request: _LoggedRequest, source: str, *, has_labels: bool
) -> Iterator[Stream | PlainOutput]:
    known = Request(request.body) if request.body else Request(request.sampling, known=False)
    for text, finish_reason in request.replies:
        yield replace(_reply(text, finish_reason, source), request=known)
    # The deltas of several choices cannot be told apart, so only their complete texts are read.
    if request.deltas and len(request.complete_texts) <= 1:
        yield replace(_stream(request, source, has_labels=has_labels), request=known)
    else:
        for text in filter(str.strip, request.complete_texts):
            yield PlainOutput(text, prompt=request.prompt)


def _reply(text: str, finish_reason: str | None, source: str) -> Stream:
    """The log has a reply's content or, if it has none, its calls. It never has the reasoning."""
    message: dict[str, Any] = {"content": text}
    if text.startswith("[tool_calls: ") and text.endswith(")]"):
        _, *fields = _CALL.split(text[len("[tool_calls: ") : -1])
        functions = [
            {"name": name, "arguments": arguments.removesuffix(", ").removesuffix(")")}
            for name, arguments in zip(fields[::2], fields[1::2], strict=True)
        ]
        message = {"tool_calls": [{"function": function} for function in functions]}
    body = to_json({"choices": [{"message": message, "finish_reason": finish_reason}]})
    stream = stream_of_reply(body, DIALECTS["chat"], source, "part of a reply")
    reason = "vLLM does not log all of a reply"
    return leaving_unchecked(stream, reason, "call-identity", "finish-reason", "lost-call")


def _stream(request: _LoggedRequest, source: str, *, has_labels: bool) -> Stream:
    deltas = list(_with_calls_numbered(request.deltas))
    choices = [ChunkChoice(n, 0, delta) for n, delta in enumerate(deltas, 1)]
    choices[-1] = replace(choices[-1], finish_reason=request.finish_reason)
    chunks = [Chunk(sent.chunk, (sent,)) for sent in choices]
    text = next(iter(request.complete_texts), None)
    sent = ["".join([d.reasoning, d.content, *(c.arguments for c in d.tool_calls)]) for d in deltas]
    has_start = bool(request.sampling) or (text is not None and _starts_with(text, sent))
    # `--max-log-len` truncates the complete text, which would make the rest look like extra text.
    is_truncated = (
        text is not None and len(text) < sum(map(len, sent)) and sent[-1] not in text[-99:]
    )
    logged = LoggedOutput(text, request.prompt) if text and has_start and not is_truncated else None
    stream = Stream(
        source,
        chunks,
        Request(known=False),
        form="vLLM's log",
        logged=logged,
        is_excerpt=not has_start,
    )
    # A release that has no labels for its deltas leaves the reasoning out of the log.
    if logged and not has_labels and "think" in logged.text and "think" not in "".join(sent):
        stream = replace(stream, is_excerpt=True, has_gap=True)
    reason = "vLLM does not log a delta that has no text"
    return leaving_unchecked(stream, reason, "call-identity", "finish-reason", "compat")


def _starts_with(text: str, sent: list[str]) -> bool:
    opening = "".join(sent[:_EDGE_DELTAS]).strip()
    before = text[: text.find(opening)].strip() if opening in text else None
    return before is not None and len(before) <= _LONGEST_OPENING_MARKUP and before[-1:] in ">]"


def _with_calls_numbered(deltas: list[Delta]) -> Iterator[Delta]:
    """The log has no index, so a call starts with a `{` that follows a complete JSON object."""
    fragments: list[str] = []
    index = depth = 0
    for delta in deltas:
        if delta.tool_calls:
            fragment = delta.tool_calls[0].arguments
            may_be_complete = fragments and depth <= 0 and fragment.lstrip().startswith("{")
            if may_be_complete and json_object("".join(fragments)) is not None:
                index, fragments, depth = index + 1, [], 0
            elif may_be_complete:
                depth = len(deltas)  # It is broken, so it is not parsed again at each `{`.
            call = CallDelta(index, None if fragments else NO_ID, arguments=fragment)
            fragments.append(fragment)
            depth += fragment.count("{") - fragment.count("}")
            delta = delta._replace(tool_calls=(call,))
        yield delta
