"""What the proxy records on a generation route when the response is no stream."""

import gzip
import json
import shutil
from pathlib import Path

import httpx
import pytest

import streamcheck
from tests.proxying import CHAT, REQUEST, content_chunk, head, streamed
from tests.streams import found

UNSTREAMED = REQUEST | {"stream": False}
JSON = "application/json"
KEY = "secret-number-one"


def whole(body, *more, status="200 OK", kind=JSON):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return [
        head(f"Content-Type: {kind}", f"Content-Length: {len(data)}", *more, status=status),
        data,
    ]


def chat_reply(content):
    message = {"role": "assistant", "content": content}
    return {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}


@pytest.fixture
def record(start, upstream, client):
    """Send each request, answer it as given, and return the proxy and the recordings in order."""

    def run(exchanges, *flags):
        proxy = start(*flags)
        for number, (path, body, answer) in enumerate(exchanges):
            upstream.answer = lambda *_, answer=answer: answer
            client.post(proxy.url + path, json=body | {"user": number}, headers={"X-Api-Key": KEY})
        streams = map(streamcheck.load, proxy.stop())
        return proxy, sorted(streams, key=lambda stream: stream.request.body["user"])

    return run


def test_non_streamed_replies_are_recorded_and_judged(record):
    hi = json.dumps(chat_reply("Hi")).encode()
    message = {"type": "message", "content": [{"type": "text", "text": "Hi"}]}
    item = {"type": "message", "content": [{"type": "output_text", "text": "Hi"}]}
    text = {"choices": [{"text": "Hi", "finish_reason": "stop"}], "usage": {}}
    proxy, streams = record(
        [
            (CHAT, {"messages": []}, whole(hi)),
            (CHAT, UNSTREAMED, whole(gzip.compress(hi), "Content-Encoding: gzip")),
            (CHAT, UNSTREAMED, streamed(hi[:9], hi[9:], kind=JSON)),
            (CHAT, REQUEST, whole(hi + b"\n")),  # The server ignores "stream".
            ("/v1/completions", REQUEST, whole(json.dumps(text).encode() + b"\n")),
            ("/v1/messages", UNSTREAMED, whole(message | {"stop_reason": "end_turn"})),
            ("/v1/responses", {}, whole({"status": "completed", "output": [item]})),
            ("/api/chat", UNSTREAMED, whole({"message": {"content": "Hi"}, "done": True})),
            (CHAT, UNSTREAMED, whole(chat_reply("<think>\nHm.\n</think>\n\nHi"))),
        ]
    )
    *healthy, leaky = map(streamcheck.check, streams)
    assert [(found(each), each.choices[0].content) for each in healthy] == [([], "Hi")] * 8
    assert found(leaky)
    assert leaky.diagnoses[0].layer == "server-config"
    assert {(stream.form, stream.http) for stream in streams} == {("reply", (200, JSON))}
    assert sum("not streamed" in line for line in proxy.stdout_lines) == 9


def test_an_http_error_is_a_note_with_its_status_and_message(record, cli):
    errors = [
        (400, {"error": {"message": "The prompt is too long"}}, JSON, "too long", "request"),
        (401, {"error": {"message": f"Wrong key {KEY}"}}, JSON, "key [redacted]", "request"),
        (429, b"", "text/event-stream", "(empty)", "server"),
        (502, b"<h1>Bad \x1b[31mGateway\xff</h1>", "text/html", "Gateway", "server"),
    ]
    proxy, streams = record(
        [(CHAT, REQUEST, whole(body, status=f"{n} X", kind=kind)) for n, body, kind, *_ in errors]
    )
    for stream, (status, _, kind, words, layer) in zip(streams, errors, strict=True):
        report = streamcheck.check(stream)
        [note] = report.findings
        assert (note.rule, note.severity, report.diagnoses[0].layer) == ("aborted", "note", layer)
        assert f"HTTP {status}" in note.message
        assert words in note.message
        assert stream.http == (status, kind)
        assert stream.request.body["messages"] == REQUEST["messages"]
    lines = "\n".join(proxy.stdout_lines)
    assert "HTTP 400: The prompt is too long" in lines
    assert "\x1b" not in lines
    assert KEY not in lines + "".join(path.read_text() for path in proxy.folder.iterdir())
    done = cli("check", streams[0].source)
    assert done.returncode == 0
    assert "no faults found" not in done.stdout


def test_a_success_that_holds_no_reply_is_an_error(record):
    bodies = [b"<html>Sign in</html>", b"", {"error": {"message": "No"}}, {"choices": []}]
    _, streams = record([(CHAT, r, whole(body)) for body in bodies for r in (REQUEST, UNSTREAMED)])
    assert len(streams) == 8
    for stream in streams:
        assert [each[:2] for each in found(streamcheck.check(stream))] == [("aborted", "error")]


def test_only_what_an_older_release_would_misread_has_format_2(record):
    answers = [
        streamed(content_chunk("Hi", "stop")),
        whole(chat_reply("Hi")),
        whole({}, status="500 X"),
    ]
    _, streams = record([(CHAT, REQUEST, answer) for answer in answers])
    for stream, version in zip(streams, (1, 2, 2), strict=True):
        with open(stream.source) as file:  # noqa: PTH123
            assert json.loads(file.readline())["format"] == version
    assert streams[0].http == (200, "text/event-stream")


def test_other_routes_are_only_forwarded(record):
    answers = [whole({"data": []}), whole({"error": "No"}, status="400 X")]
    assert record([("/v1/embeddings", {}, answer) for answer in answers])[1] == []


def test_a_request_that_gets_no_answer_is_recorded(start, upstream, client):
    upstream.answer, proxy = lambda *_: [None], start()
    assert client.post(proxy.url + CHAT, json=UNSTREAMED | {"user": 0}).status_code == 502
    upstream.answer = lambda *_: [whole(chat_reply("Hi"))[0], b'{"choi', None]
    with pytest.raises(httpx.RemoteProtocolError):
        client.post(proxy.url + CHAT, json=UNSTREAMED | {"user": 1})
    upstream.answer = lambda *_: []
    with pytest.raises(httpx.ReadTimeout):
        client.post(proxy.url + CHAT, json=UNSTREAMED | {"user": 2}, timeout=1)
    streams = sorted(map(streamcheck.load, proxy.stop()), key=lambda s: s.request.body["user"])
    findings = [streamcheck.check(stream).findings for stream in streams]
    assert [[each.severity for each in own] for own in findings] == [["error"], ["error"], ["note"]]


def test_an_http_error_does_not_fail_the_commands_that_need_a_reply(cli, tmp_path):
    (folder := tmp_path / "streams").mkdir()
    for kind in ("reply", "refusal"):
        shutil.copy(Path(__file__).parents[1] / f"recording/format-2-{kind}.jsonl", folder)
    assert cli("sweep", folder, "-p", "qwen3").returncode == 0
    assert cli("replay", folder, "-p", "qwen3", "--fail-on", "error").returncode == 0
    cli("report", folder / "format-2-refusal.jsonl", "-o", "a.md", "--redact", "--recording", "a")
    [note] = streamcheck.check(tmp_path / "a").findings
    assert (note.severity, note.message) == ("note", "the request got HTTP 429: xxxx xxxx")


def test_the_advice_is_for_someone_who_ran_the_proxy(record, cli):
    exchange = (CHAT, REQUEST, streamed(content_chunk("Hi", "stop")))
    _, [plain] = record([exchange])
    reasons = " ".join(skip.why for skip in streamcheck.check(plain).skipped)
    assert "run proxy with --token-ids" in reasons
    assert "capture" not in reasons
    assert "could not be checked" in cli("check", plain.source, "--ignore", "lost-text").stdout
