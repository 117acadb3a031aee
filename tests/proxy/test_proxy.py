"""The `proxy` command, between a client and a server on loopback."""

import json
import os
import random
import resource
import signal
import socket
import stat
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import streamcheck
from tests.processes import eventually, running
from tests.proxying import CHAT, REQUEST, content_chunk, head, recorded_bytes, streamed
from tests.streams import EOS, found, sse


def test_requests_and_replies_pass_unaltered(start, upstream, client):
    proxy = start()
    ends = [("Set-Cookie", "a=1"), ("X-Odd", "caf\xe9"), ("Set-Cookie", "b=2"), ("Location", "/b")]
    hops = ["Connection: X-Hop", "X-Hop: 1", "Keep-Alive: timeout=5"]
    upload, download = (random.Random(seed).randbytes(3 << 20) for seed in (1, 2))
    ends.append(("Content-Length", str(len(download))))
    sent = [(b"x-twice", b"1"), (b"accept", b"a/b"), (b"x-twice", b"2")]
    for method, status, body in [
        ("PUT", 418, upload),
        ("GET", 307, b""),
        ("HEAD", 200, b""),
        ("OPTIONS", 500, b""),
        ("POST", 200, b"{not JSON"),
    ]:
        reply = [head(*map(": ".join, ends), *hops, status=f"{status} X")]
        reply += [download] * (method != "HEAD")
        upstream.answer = lambda *_, reply=reply: reply
        request = httpx.Request(
            method,
            f"{proxy.url}{CHAT}?a=%20+&a",
            headers=[*sent, (b"connection", b"x-hop"), (b"x-hop", b"1")],
            content=iter([body]) if body else None,
        )
        response = client.send(request)
        assert (response.status_code, response.content) == (status, b"".join(reply[1:]))
        assert response.headers.raw == [(name.encode(), value.encode()) for name, value in ends]
        seen, seen_body = upstream.requests[-1]
        assert (seen.method, seen.target) == (method.encode(), f"{CHAT}?a=%20+&a".encode())
        length = [(b"content-length", b"%d" % len(body))] if body else []
        assert list(seen.headers) == [(b"host", upstream.url[7:].encode()), *sent, *length]
        assert seen_body == body
    [path] = proxy.stop()  # Only a POST asks for a generation.
    assert found(streamcheck.check(path)) == [("aborted", "error", 1)]


def test_each_piece_is_passed_on_before_the_next_is_sent(start, upstream, client):
    pieces, received = (
        [content_chunk("a")[:9], content_chunk("a")[9:], content_chunk("</think>", "stop")],
        [],
    )

    def answer(*_):
        for count, data in enumerate(streamed(*pieces)):
            assert eventually(lambda count=count: len(received) >= count - 1)
            yield data

    upstream.answer, proxy = answer, start("--server-parser", "qwen3+hermes")
    with client.stream("POST", proxy.url + CHAT, json=REQUEST) as response:
        received.extend(response.iter_raw())
    assert received == pieces
    assert proxy.process.stdout.readline().endswith("leak (chat, 2 chunks, text unchecked)\n")
    [path] = proxy.stop()
    assert recorded_bytes(path) == b"".join(pieces)
    assert streamcheck.load(path).request.body == REQUEST
    assert [stat.S_IMODE(p.stat().st_mode) for p in (path, path.parent)] == [0o600, 0o700]


def test_streams_are_recorded_by_what_they_are_and_others_only_pass(start, upstream, client):
    proxy, packer = start("--format", "json"), zlib.compressobj(wbits=31)
    chat = [content_chunk("Hi"), content_chunk("", "stop")]
    packed = [packer.compress(data) + packer.flush(zlib.Z_SYNC_FLUSH) for data in chat]
    line = b'{"message": {"content": "Hi"}, "done": true}\n'
    text = sse({"choices": [{"text": "Hi", "finish_reason": "stop"}]})
    for path, reply, whole in [
        (CHAT, streamed(*packed, packer.flush(), more=["Content-Encoding: gzip"]), b"".join(chat)),
        (CHAT, streamed(*chat, kind="text/plain"), b"".join(chat)),
        ("/api/chat", streamed(line, kind="application/x-ndjson"), line),
        ("/of/its/own", streamed(b": wait\n\n", text), b": wait\n\n" + text),
        ("/api/pull", streamed(b'{"error": "no"}\n', kind="x-ndjson"), b'{"error": "no"}\n'),
    ]:
        upstream.answer = lambda *_, reply=reply: reply
        assert client.post(proxy.url + path, json=REQUEST).content == whole
    streams = [streamcheck.load(path) for path in proxy.stop()]
    assert sorted(s.dialect for s in streams) == ["chat", "chat", "completions", "ollama"]
    assert {streamcheck.check(stream).choices[0].content for stream in streams} == {"Hi"}
    assert sorted(json.loads(line)["source"] for line in proxy.stdout_lines) == [
        s.source for s in streams
    ]


def test_only_faulty_streams_are_kept(start, upstream, client):
    upstream.answer = lambda _, body: streamed(content_chunk(json.loads(body)["user"], "stop"))
    proxy = start("--only-faulty")
    for text in ("Fine.", "a</think>"):
        client.post(proxy.url + CHAT, json=REQUEST | {"user": text})
    [path] = proxy.stop()
    assert list(proxy.folder.iterdir()) == [path]
    assert streamcheck.check(path).choices[0].content == "a</think>"
    assert sorted(line.split("  ")[0] for line in proxy.stdout_lines) == [path.name, "not kept"]


def test_it_goes_on_when_nobody_reads_its_lines(start, upstream, client):
    upstream.answer, proxy = lambda *_: streamed(content_chunk("Hi", "stop")), start()
    proxy.process.stdout.close()
    for count in (1, 2):
        client.post(proxy.url + CHAT, json=REQUEST)
        assert eventually(lambda count=count: len(list(proxy.folder.glob("*.jsonl"))) == count)
    proxy.process.terminate()
    assert proxy.process.wait(30) == 0
    assert proxy.process.stderr.read().splitlines()[-1].startswith("2 recordings kept")


def test_credentials_go_upstream_and_nowhere_else(start, upstream, client):
    keys = [f"secret-number-{n}" for n in range(6)]
    echo = sse({"error": {"message": f"Wrong: {' '.join(keys)}"}})
    upstream.answer = lambda *_: streamed(echo[:40], echo[40:])
    proxy = start(url=f"{upstream.url}?sig={keys[0]}")
    response = client.post(
        f"{proxy.url}{CHAT}?key={keys[1]}",
        headers={"Authorization": f"Bearer {keys[2]}", "X-Api-Key": keys[3]},
        json=REQUEST | {"api_key": keys[4], "tools": [{"type": "mcp", "authorization": keys[5]}]},
    )
    assert response.content == echo
    assert all(key in repr(upstream.requests) for key in keys)
    [path] = proxy.stop()
    assert b"Wrong: [redacted] [redacted]" in recorded_bytes(path)
    assert "secret-number" not in path.read_text() + proxy.stderr + "".join(proxy.stdout_lines)


@pytest.mark.parametrize("open_files", [(256, 256), (64, 1024)])
def test_a_hundred_streams_at_once_give_a_hundred_whole_recordings(
    start, upstream, client, open_files
):
    all_open = threading.Barrier(100, timeout=60)

    def reply_to(user):
        return [*(content_chunk(f"{user}:{n} ") for n in range(30)), content_chunk("", "stop")]

    def answer(_, body):
        pieces = streamed(*reply_to(json.loads(body)["user"]))
        yield from pieces[:10]
        all_open.wait()
        yield from pieces[10:]

    def ask(user):
        return client.post(proxy.url + CHAT, json=REQUEST | {"user": user}).content

    upstream.answer, proxy = answer, start(limits=[(resource.RLIMIT_NOFILE, open_files)])
    expected = {user: b"".join(reply_to(user)) for user in range(100)}
    with ThreadPoolExecutor(100) as pool:
        assert dict(enumerate(pool.map(ask, expected))) == expected
    paths = proxy.stop()
    assert {streamcheck.load(p).request.body["user"]: recorded_bytes(p) for p in paths} == expected
    assert len(paths) == sum("no faults found" in line for line in proxy.stdout_lines) == 100


@pytest.mark.parametrize(
    ("how", "detail"), [(None, "the client left"), (signal.SIGTERM, "the proxy was stopped")]
)
def test_a_stream_that_our_side_ends_is_not_the_servers_fault(start, upstream, client, how, detail):
    upstream.answer, proxy = lambda *_: streamed(content_chunk("a"))[:-1], start()
    with client.stream("POST", proxy.url + CHAT, json=REQUEST) as response:
        pieces = response.iter_raw()
        next(pieces)
        if how:
            proxy.stop(how)
    assert upstream.hung_up.wait(30)
    [path] = proxy.folder.iterdir() if how else proxy.stop()
    assert streamcheck.load(path).ending == ("client", detail)
    assert found(streamcheck.check(path), "error", "warning", "note") == [("aborted", "note", 1)]
    assert how or detail in proxy.stdout_lines[0]


def test_a_client_that_leaves_before_the_reply_cancels_it(start, upstream, client):
    upstream.answer, proxy = lambda *_: [], start()
    with pytest.raises(httpx.ReadTimeout):
        client.post(proxy.url + CHAT, json=REQUEST, timeout=1)
    assert upstream.hung_up.wait(30)


def test_a_server_that_dies_breaks_the_clients_connection_too(start, upstream, client):
    upstream.answer, proxy = lambda *_: [*streamed(content_chunk("a"))[:-1], None], start()
    with pytest.raises(httpx.RemoteProtocolError):
        client.post(proxy.url + CHAT, json=REQUEST)
    [path] = proxy.stop()
    assert found(streamcheck.check(path)) == [("aborted", "error", 1)]


def test_a_dead_server_gives_a_502_with_the_cause(start, client):
    with socket.socket() as ours:  # Bound, so that nobody else can be listening there.
        ours.bind(("127.0.0.1", 0))
        proxy = start(url=f"127.0.0.1:{ours.getsockname()[1]}")
        response = client.post(proxy.url + CHAT, json=REQUEST)
    assert response.status_code == 502
    assert "Connection refused" in response.json()["error"]["message"]
    assert proxy.stop() == []
    assert "HTTP 502" in proxy.stderr


def test_it_forwards_only_to_its_url(start, upstream, server, client):
    proxy = start()
    for target in (f"{server.url}/v1/models", "/v1/../../models"):
        assert client.get(proxy.url, extensions={"target": target.encode()}).status_code == 400
    client.get(proxy.url, headers={"Host": server.url.removeprefix("http://")})
    assert (len(upstream.requests), server.requests) == (1, [])


def test_neither_a_full_disk_nor_a_dead_checker_reaches_the_client(start, upstream, client):
    long = [*(content_chunk(f"word {n} ") for n in range(100)), content_chunk("", "stop")]
    upstream.answer, proxy = lambda *_: streamed(*long), start("--only-faulty")
    checker = proxy.checker()
    os.kill(checker, signal.SIGSTOP)
    for _ in range(2):
        assert client.post(proxy.url + CHAT, json=REQUEST).content == b"".join(long)
    assert "no faults found" in proxy.process.stdout.readline()  # The second does not wait.
    os.kill(checker, signal.SIGKILL)
    assert "not checked: the checker process died" in proxy.process.stdout.readline()

    resource.prlimit(proxy.process.pid, resource.RLIMIT_FSIZE, (2000, 2000))
    assert client.post(proxy.url + CHAT, json=REQUEST).content == b"".join(long)
    checker = proxy.checker()
    [kept] = proxy.stop()
    assert recorded_bytes(kept) == b"".join(long)
    assert "is not recorded: cannot write" in proxy.stderr
    assert eventually(lambda: not running(checker))
    assert len(list(proxy.folder.glob("*-0003.jsonl.part"))) == 1


def test_token_ids_are_requested_and_decoded(start, server, client):
    proxy = start("--token-ids", url=server.url)
    for _ in range(2):
        client.post(proxy.url + CHAT, json=REQUEST, headers={"X-Api-Key": "k"}).raise_for_status()
    first, second = map(streamcheck.load, proxy.stop())
    for stream in (first, second):
        assert stream.token_table.decode(stream.chunk_ids[0]) == server.reply + EOS
    assert len(server.chat_bodies()) == 2
    assert first.server_version == "9.9"
    assert {headers["X-Api-Key"] for _, headers, _ in server.requests} == {"k"}


def test_ids_that_cannot_be_decoded_get_a_hint(start, server, client):
    server.routes["/tokenize"] = 404, {}
    proxy = start("--token-ids", url=server.url)
    client.post(proxy.url + CHAT, json=REQUEST).raise_for_status()
    assert "pass --tokenizer" in proxy.process.stdout.readline()


def test_a_server_that_refuses_them_gets_the_clients_own_request(start, server, client):
    server.refused_fields = ["return_token_ids", "return_output_ids_in_sglext"]
    proxy = start("--token-ids", url=server.url)
    for _ in range(2):
        client.post(proxy.url + CHAT, json=REQUEST).raise_for_status()
    assert server.chat_bodies()[2:] == [REQUEST, REQUEST]
    assert len(proxy.stop()) == 2
    assert proxy.stderr.count("refuses to give token IDs") == 1


def test_what_cannot_work_is_refused_at_the_start(refused, upstream, tmp_path):
    port = upstream.url.rpartition(":")[2]
    assert "another --port" in refused("proxy", "--url", "box:1", "--port", port)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    assert "the proxy itself" in refused("proxy", "--url", f"localhost:{port}", "--port", port)
    (tmp_path / "file").touch()
    assert "cannot make the folder" in refused("proxy", "--url", "box:1", "--port", 0, "-o", "file")
