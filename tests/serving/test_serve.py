"""`serve`, through the pytest fixture and with the official clients."""

import json
import signal
from pathlib import Path

import httpx
import pytest

import streamcheck
from streamcheck.serving import server as server_module
from tests.processes import start
from tests.proxying import CHAT, REQUEST, content_chunk, recorded_bytes
from tests.sdks import anthropic, ollama, openai

SAMPLES = Path(__file__).parents[2] / "recordings"
CALL, ANSWER = "scenario:qwen3/call", "scenario:qwen3/reasoning"
ASK = [{"role": "user", "content": "When is high tide?"}]
NOON = "High tide is at noon."
PATHS = {
    "chat": CHAT,
    "messages": "/v1/messages",
    "responses": "/v1/responses",
    "ollama": "/api/chat",
}


@pytest.fixture(scope="module")
def http():
    with httpx.Client(verify=False, trust_env=False) as client:
        yield client


@pytest.fixture
def recording(tmp_path):
    """Write a recording with these records after its request, and return its path."""

    def write(request, *records, dialect="chat", by="server"):
        path = tmp_path / f"{len(list(tmp_path.glob('*.jsonl'))):02}.jsonl"
        lines = [
            {"type": "streamcheck", "format": 2, "dialect": dialect},
            {"type": "request", "body": request},
            *records,
            {"type": "end", "by": by, "at": 1},
        ]
        path.write_text("".join(json.dumps(line) + "\n" for line in lines))
        return path

    return write


def wire(data, at=0):
    return {"type": "wire", "text": data.decode(), "at": at}


def saying(text):
    return wire(content_chunk(text, "stop"))


def converse_with_openai(url):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="k", max_retries=0) as client:
        with client.chat.completions.stream(model="m", messages=ASK) as stream:
            [call] = stream.get_final_completion().choices[0].message.tool_calls
        function = {"name": call.function.name, "arguments": call.function.arguments}
        history = [
            *ASK,
            {"role": "assistant", "tool_calls": [{"id": call.id, "function": function}]},
            {"role": "tool", "tool_call_id": call.id, "content": "12:00"},
        ]
        with client.chat.completions.stream(model="m", messages=history) as stream:
            answer = stream.get_final_completion().choices[0].message.content
    return call.function.name, json.loads(call.function.arguments), answer.strip()


def converse_with_anthropic(url):
    with anthropic.Anthropic(base_url=url, api_key="k", max_retries=0) as client:
        with client.messages.stream(model="m", max_tokens=99, messages=ASK) as stream:
            first = stream.get_final_message()
        assert first.stop_reason == "tool_use"
        call = first.content[-1]
        result = {"type": "tool_result", "tool_use_id": call.id, "content": "12:00"}
        history = [
            *ASK,
            {"role": "assistant", "content": first.content},
            {"role": "user", "content": [result]},
        ]
        with client.messages.stream(model="m", max_tokens=99, messages=history) as stream:
            return call.name, call.input, stream.get_final_text().strip()


@pytest.mark.parametrize("converse", [converse_with_openai, converse_with_anthropic])
def test_the_official_clients_replay_a_tool_conversation(streamcheck_serve, converse, tmp_path):
    expected = ("get_tide", {"port": "Brest"}, NOON)
    url, folder = streamcheck_serve(CALL, ANSWER), tmp_path / "streams"
    with start("proxy", "--url", url, "--port", 0, "-o", folder, encoding="utf-8") as proxy:
        try:
            assert converse(proxy.stderr.readline().split()[2]) == expected
        finally:
            proxy.send_signal(signal.SIGINT)
            proxy.communicate()
    first, second = sorted(folder.glob("*.jsonl"))
    url = streamcheck_serve(second, first)  # The requests decide, and not this order.
    for other in (converse, converse_with_openai, converse_with_anthropic):
        assert other(url) == expected


def test_the_other_apis_and_non_streamed_requests_get_the_same_call(streamcheck_serve):
    url, port = streamcheck_serve(CALL), {"port": "Brest"}
    with openai.OpenAI(base_url=url, api_key="k") as client:
        assert [model.id for model in client.models.list()] == ["streamcheck"]
        message = client.chat.completions.create(model="m", messages=ASK).choices[0].message
        assert json.loads(message.tool_calls[0].function.arguments) == port
        with client.responses.stream(model="m", input="?") as stream:
            assert json.loads(stream.get_final_response().output[-1].arguments) == port
    with anthropic.Anthropic(base_url=url, api_key="k") as client:
        message = client.messages.create(model="m", max_tokens=9, messages=ASK)
        assert message.content[-1].input == port
    parts = ollama.Client(url).chat("m", ASK, stream=True)
    assert [c.function.arguments for p in parts for c in p.message.tool_calls or ()] == [port]


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("dialect", PATHS)
def test_what_is_written_reads_back_with_no_fault(
    streamcheck_serve, http, tmp_path, dialect, stream
):
    def reply_of(choice):
        calls = [(call.name, json.loads(call.arguments)) for call in choice.tool_calls]
        return choice.reasoning.strip(), choice.content.strip(), calls

    for name in (
        "parallel-calls",
        "text-around-call",
        "nested-arguments",
        "no-arguments",
        "answer",
    ):
        source = f"scenario:qwen3/{name}"
        response = http.post(streamcheck_serve(source) + PATHS[dialect], json={"stream": stream})
        (tmp_path / "saved").write_bytes(response.content)
        report, [expected] = (
            streamcheck.check(tmp_path / "saved"),
            streamcheck.replay(source, "qwen3").replays,
        )
        assert (report.dialect, [f for f in report.findings if f.severity != "note"]) == (
            dialect,
            [],
        )
        assert reply_of(report.choices[0]) == reply_of(expected.choices[0])


def test_recordings_and_saved_streams_are_sent_byte_for_byte(streamcheck_serve, http, tmp_path):
    for path in SAMPLES.glob("*.jsonl"):
        response = http.post(streamcheck_serve(path.stem) + CHAT, json=REQUEST)
        assert response.content == recorded_bytes(path)
        assert response.headers["content-type"] == "text/event-stream"
    body = b": hello\n\n" + content_chunk("a") + content_chunk("b", "stop") + b"data: [DONE]\n\n"
    for data in (body, body.replace(b"\n", b"\r\n"), body.replace(b'"a"', b'"\xff"'), body[:-1]):
        (tmp_path / "saved").write_bytes(data)
        assert http.post(streamcheck_serve(tmp_path / "saved") + CHAT, json=REQUEST).content == data


def test_a_stream_that_lost_its_framing_gets_it_back(streamcheck_serve, http, tmp_path):
    body = content_chunk("a") + content_chunk("b", "stop")
    for data in (
        body.rstrip(),
        body.replace(b"\n\n", b"\n"),
        body.replace(b"data: ", b""),
        b"It sent this:\n```\n" + body + b"```\n",
        body.decode().encode("utf-16"),
    ):
        (tmp_path / "saved").write_bytes(data)
        assert http.post(streamcheck_serve(tmp_path / "saved") + CHAT, json=REQUEST).content == body


def test_a_pasted_message_becomes_a_whole_reply(streamcheck_serve, http, tmp_path):
    (tmp_path / "saved").write_text("ChatCompletionMessage(content='Hi', role='assistant')")
    url = streamcheck_serve(tmp_path / "saved") + CHAT
    [choice] = http.post(url, json={"messages": ASK}).json()["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("Hi", "stop")


def test_a_reply_is_picked_by_its_request_or_else_in_order(streamcheck_serve, recording, http):
    def asking(question, date="Monday", **fields):
        messages = [{"role": "system", "content": date}, {"role": "user", "content": question}]
        return REQUEST | {"messages": messages, **fields}

    def answers(*requests):
        url = streamcheck_serve(paths[0].parent) + CHAT
        events = (http.post(url, json=each).text.removeprefix("data:") for each in requests)
        return "".join(json.loads(event)["choices"][0]["delta"]["content"] for event in events)

    requests = [asking("A"), asking("B"), asking("B", seed=1), asking("B", "Friday"), asking("C")]
    paths = [recording(request, saying(str(n))) for n, request in enumerate(requests)]
    assert answers(*reversed(requests), requests[4]) == "432104"
    assert answers(asking("B", "Friday", seed=2), asking("C", "Sunday")) == "34"
    assert answers(*[asking("?")] * 6) == "012340"


def test_errors_and_broken_connections_are_replayed(streamcheck_serve, recording, http):
    head = {"type": "response", "status": 429, "at": 0, "content_type": "text/plain"}
    reply = '{"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}'
    paths = [
        recording(REQUEST, head, {"type": "refusal", "status": 429, "text": "Wait"}),
        recording(REQUEST, wire(content_chunk("a")), by="network"),
        recording(REQUEST, by="network"),
        recording(REQUEST, {"type": "reply", "text": reply, "at": 0}),
    ]
    url = streamcheck_serve(*paths) + CHAT
    refusal = http.post(url, json=REQUEST)
    assert (refusal.status_code, refusal.text) == (429, "Wait")
    assert refusal.headers["content-type"] == "text/plain"
    for why in ("incomplete chunked read", "without sending a response"):
        with pytest.raises(httpx.RemoteProtocolError, match=why):
            http.post(url, json=REQUEST)
    assert http.post(url, json=REQUEST).text == reply


def test_a_recording_cannot_add_headers(streamcheck_serve, recording, http):
    head = {"type": "response", "status": 200, "at": 0, "content_type": "a/b\r\nSet-Cookie: c=d"}
    url = streamcheck_serve(recording(REQUEST, head, saying("a")))
    assert "set-cookie" not in http.post(url + CHAT, json=REQUEST).headers


@pytest.mark.parametrize("options", [{}, {"parser": "qwen3", "stream_interval": 4}])
def test_pace_waits_for_the_recorded_times(streamcheck_serve, http, monkeypatch, options):
    moments = []
    monkeypatch.setattr(server_module._Handler, "_wait_until", lambda _, at: moments.append(at))
    http.post(streamcheck_serve("answer", pace=True, **options) + CHAT, json=REQUEST)
    recorded = [chunk.at for chunk in streamcheck.load("answer").chunks if chunk.choices]
    waits = {round(moment - moments[0], 6) for moment in moments} - {0}
    assert len(waits) >= 5
    assert len(waits - set(recorded)) <= 2  # The usage and [DONE] have times of their own.
    assert max(waits) >= recorded[-1]


def test_only_pace_makes_a_client_wait(streamcheck_serve, recording, http):
    path = recording(REQUEST, wire(content_chunk("a")), wire(content_chunk("b", "stop"), at=3600))
    assert b'"b"' in http.post(streamcheck_serve(path) + CHAT, json=REQUEST).content
    with pytest.raises(httpx.ReadTimeout):
        http.post(streamcheck_serve(path, pace=True) + CHAT, json=REQUEST, timeout=0.2)


def test_a_parser_and_a_what_if_decide_what_is_sent(streamcheck_serve, http):
    def choice(**options):
        url = streamcheck_serve("stop-leak", **options)
        return http.post(url + CHAT, json=REQUEST | {"stream": False}).json()["choices"][0]

    assert choice(parser="qwen3")["message"]["content"].strip() == "Two plus three is five."
    assert "</think>" in choice(parser="none")["message"]["content"]
    assert choice(parser="qwen3", max_tokens=5)["finish_reason"] == "length"
    with pytest.raises(streamcheck.StreamcheckError, match="add --parser"):
        choice(max_tokens=5)


def test_a_parser_that_crashes_gives_the_client_an_error(streamcheck_serve, tmp_path):
    (tmp_path / "crashing.py").write_text(
        "class Parser:\n"
        "    def __init__(self, added_tokens): pass\n"
        "    def step(self, text, token_ids, finished): raise KeyError('gone')\n"
    )
    url = streamcheck_serve("answer", parser=f"{tmp_path}/crashing.py:Parser")
    with openai.OpenAI(base_url=url, api_key="k", max_retries=0) as client:
        for stream in (True, False):
            with pytest.raises(openai.APIError, match="KeyError"):
                list(client.chat.completions.create(model="m", messages=ASK, stream=stream))
    with pytest.raises(anthropic.APIError, match="KeyError"):
        converse_with_anthropic(url)


def test_bad_requests_get_an_error_and_use_up_no_reply(streamcheck_serve, http):
    url = streamcheck_serve("answer", "calls")
    unreadable = http.post(url + CHAT, content=b"{no")
    assert (unreadable.status_code, unreadable.headers["connection"]) == (400, "close")
    assert http.post(url + "/v1/embeddings", json={}).status_code == 404
    chunked = http.post(url + CHAT, content=iter([b'{"stream"', b":true}"]))
    assert chunked.content == recorded_bytes(SAMPLES / "answer.jsonl")


def test_the_command(refused, http):
    with start(
        "serve", "-", "--port", 0, encoding="utf-8", stdin=(SAMPLES / "calls.jsonl").open()
    ) as process:
        try:
            url = process.stderr.readline().split()[2]
            assert url.startswith("http://127.0.0.1:")
            sent = http.post(url + CHAT + "?key=secret", json=REQUEST).content
            assert "another --port" in refused("serve", "answer", "--port", url.split(":")[2])
        finally:
            process.terminate()
        assert process.communicate()[0] == "-  (next in order)\n"
    assert (sent, process.returncode) == (recorded_bytes(SAMPLES / "calls.jsonl"), 0)
