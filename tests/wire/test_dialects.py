import json

import pytest
from msgspec import structs
from msgspec.structs import replace

from streamcheck import StreamcheckError, check
from streamcheck.model.request import Request
from streamcheck.sources.files import MAX_FILE_BYTES
from streamcheck.wire import DIALECTS, Reader
from streamcheck.wire.payloads import MAX_DEPTH, MAX_EVENT_BYTES
from streamcheck_parsers.boundary import Token
from tests.events import (
    ARGUMENTS,
    CONTENT,
    OLLAMA_CALL,
    OUTPUT,
    REASONING,
    REPLY,
    ROLE,
    STREAMS,
    chat,
    line,
    reply_of,
    saved,
)
from tests.streams import sse
from tests.wire.test_chat import read


@pytest.mark.parametrize("dialect", STREAMS)
def test_each_dialect_gives_the_same_reply(dialect):
    events = STREAMS[dialect]
    lines = "".join(json.dumps(event) + "\n" for event in events).encode()
    assert read(lines) == read(sse(*events))
    stream = saved(*events)
    assert (stream.dialect, stream.model, stream.completion_tokens) == (dialect, "m", 9)
    assert (len(stream.chunks), reply_of(check(stream))) == (len(events), REPLY)


def test_the_bytes_outrank_the_dialect_that_was_expected():
    reader = Reader("chat")
    reader.feed(sse({"type": "ping"}, *STREAMS["messages"]))
    assert reader.dialect.name == "messages"


def test_text_completions():
    first = {"text": "a", "token_ids": [3], "prompt_token_ids": [1, 2]}
    last = {"text": "", "finish_reason": "stop", "logprobs": {"tokens": ["b", "bytes:\\xe6\\x97"]}}
    stream = saved({"choices": [first]}, {"choices": [last]})
    assert (stream.dialect, stream.prompt_ids, stream.is_excerpt) == ("completions", [1, 2], False)
    assert stream.by_choice[0][1].logprobs == (Token(-1, b"b"), Token(-1, b"\xe6\x97"))
    assert reply_of(check(stream)) == ("", "a", [])


def test_ollamas_generate():
    stream = saved(
        {"response": "", "thinking": "a", "done": False}, {"response": "b", "done": True}
    )
    assert reply_of(check(stream)) == ("a", "b", [])


@pytest.mark.parametrize(
    ("delta", "expected"),
    [
        ({"refusal": "No."}, ("", "No.", [])),
        ({"reasoning_details": [{"text": "a"}, {"summary": "b"}, {"data": "c"}]}, ("ab", "", [])),
        ({"reasoning": "a", "reasoning_details": [{"text": "a"}]}, ("a", "", [])),
        ({"function_call": {"name": "f", "arguments": "{}"}}, ("", "", [("f", {})])),
        (
            {"tool_calls": [{"id": "", "function": {"name": "f", "arguments": "{}"}}] * 2},
            ("", "", [("f", {}), ("f", {})]),
        ),
    ],
)
def test_what_other_servers_put_in_a_delta(delta, expected):
    assert reply_of(check(saved(ROLE, chat(**delta)))) == expected


@pytest.mark.parametrize(
    ("entry", "token"),
    [
        ({"token": "é"}, Token(-1, "é".encode())),
        ({"token": "\ufffd", "bytes": [195]}, Token(-1, b"\xc3")),
        ({"token": "a", "bytes": [97], "id": 7}, Token(7, b"a")),
        ({"token": "token_id:7", "bytes": [97]}, Token(7, b"a")),
        ({"token": "token_id:7"}, Token(7, None)),
    ],
)
@pytest.mark.parametrize("field", ["content", "reasoning_content"])
def test_logprobs(field, entry, token):
    assert saved(chat(choice={"logprobs": {field: [entry]}})).by_choice[0][0].logprobs == (token,)


def test_sglang():
    ending = {"choices": [], "sglext": {"input_ids": [1], "output_ids": [[2, 3]]}}
    stream = saved(ROLE, chat("stop", choice={"matched_stop": "X"}), ending)
    assert (stream.prompt_ids, stream.final_ids) == ([1], {0: (2, 3)})
    assert stream.by_choice[0][-1].stop_reason == "X"


def test_a_plain_chunk_is_read_as_any_other():
    plain = chat(reasoning="a", content="b", choice={"index": 1, "token_ids": [5]})
    [quick, slow] = [read(sse(event))[0] for event in (plain, plain | {"usage": {}})]
    assert quick == structs.replace(slow, raw=quick.raw)


CALL = {"id": "a", "function": {"name": "get_tide", "arguments": ARGUMENTS}}
MESSAGE = {"reasoning": REASONING, "content": CONTENT, "tool_calls": [CALL]}
TWINS = {
    "chat": {"choices": [{"message": MESSAGE, "finish_reason": "tool_calls"}]},
    "responses": {"status": "completed", "output": OUTPUT},
    "messages": {
        "content": [
            {"type": "thinking", "thinking": REASONING},
            {"type": "text", "text": CONTENT},
            {"type": "tool_use", "id": "a", "name": "get_tide", "input": {"port": "A"}},
        ],
        "stop_reason": "tool_use",
    },
    "ollama": line(True, thinking=REASONING, content=CONTENT, tool_calls=[OLLAMA_CALL]),
}


@pytest.mark.parametrize("dialect", TWINS)
@pytest.mark.parametrize("port", ["A", "B"])
def test_twins(dialect, port):
    stream = saved(*STREAMS[dialect], request={"temperature": 0})
    body = json.dumps(TWINS[dialect]).replace("A", port)
    stream = replace(stream, twin=DIALECTS[dialect].decode_reply(body.encode()))
    report = check(stream)
    assert "twin-mismatch" not in [skip.rule for skip in report.skipped]
    assert [f.rule for f in report.findings].count("twin-mismatch") == (port == "B")


SCHEMA = {"type": "object"}
HI = [{"role": "user", "content": "Hi"}]
REQUESTS = {
    "chat": {
        "messages": HI,
        "max_tokens": "9",
        "functions": [{"name": "f", "parameters": SCHEMA}],
        "function_call": {"name": "f"},
        "reasoning_effort": "none",
    },
    "responses": {
        "input": "Hi",
        "max_output_tokens": 9,
        "tools": [{"type": "function", "name": "f", "parameters": SCHEMA}, {"type": "web_search"}],
        "tool_choice": {"type": "function", "name": "f"},
        "reasoning": {"effort": "none"},
    },
    "messages": {
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}],
        "max_tokens": 9,
        "tools": [{"name": "f", "input_schema": SCHEMA}],
        "tool_choice": {"type": "tool", "name": "f"},
        "thinking": {"type": "disabled"},
    },
    "ollama": {
        "prompt": "Hi",
        "options": {"num_predict": 9},
        "tools": [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}],
        "tool_choice": {"type": "function", "function": {"name": "f"}},
        "think": False,
    },
}


@pytest.mark.parametrize("dialect", REQUESTS)
def test_requests_take_the_shape_of_chat(dialect):
    request = Request(DIALECTS[dialect].as_chat(REQUESTS[dialect]))
    assert (request.body["messages"], request.max_tokens) == (HI, 9)
    assert (request.tools, request.named_tool) == ({"f": SCHEMA}, "f")
    assert request.turns_thinking_off
    assert DIALECTS[dialect].as_chat(request.body) == request.body


@pytest.mark.parametrize(
    ("dialect", "choice"), [("responses", "required"), ("messages", {"type": "any"})]
)
def test_a_tool_that_the_server_runs_can_meet_a_required_choice(dialect, choice):
    def forces(tools):
        return Request(
            DIALECTS[dialect].as_chat({"tools": tools, "tool_choice": choice})
        ).forces_call

    own = REQUESTS[dialect]["tools"][0]
    assert (forces([own]), forces([own, {"type": "web_search", "name": "s"}])) == (True, False)


def nested(depth):
    return sse(json.dumps(chat(content='\\"[' * 300))[:-1] + f', "x": {"[" * depth}{"]" * depth}}}')


def test_the_limit_on_nesting():
    assert not Reader().feed(nested(MAX_DEPTH - 1))[0].unreadable
    with pytest.raises(StreamcheckError, match="nested deeper"):
        Reader().feed(nested(MAX_DEPTH))


def test_an_endless_event_is_refused_as_it_grows():
    reader, megabyte = Reader(), b"x" * (1 << 20)
    for _ in range(MAX_EVENT_BYTES >> 20):
        reader.feed(megabyte)
    with pytest.raises(StreamcheckError, match="larger than the limit"):
        reader.feed(megabyte)


def test_a_file_past_the_limit_is_refused(refused, tmp_path):
    with (tmp_path / "large").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    assert "larger than the limit" in refused("check", "large")
