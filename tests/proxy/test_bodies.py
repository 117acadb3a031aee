"""Requests that are not strict JSON, compressed replies, and servers with certificates."""

import json
import ssl
import subprocess
import zlib

import brotli
import httpx
import pytest
import zstandard

import streamcheck
from streamcheck.errors import StreamcheckError
from streamcheck.proxy.decoding import Decompressor, decode_request
from streamcheck.wire.payloads import MAX_DEPTH
from tests.proxying import CHAT, REQUEST, content_chunk, recorded_bytes, streamed
from tests.streams import found

HI = content_chunk("Hi", "stop")


def nested(depth):
    return b'{"a": %s}' % (b"[" * (depth - 1) + b"]" * (depth - 1))


@pytest.mark.parametrize(
    ("data", "value"),
    [
        (rb'{"a": "half \ud83e of \ud83e\udd80"}', "half \ufffd of 🦀"),
        (b'{"a": "half \xf0\x9f"}', "half \ufffd"),
        (b'{"a": [NaN, -Infinity, 1e999]}', [None, None, None]),
        ('{"a": "é"}'.encode("utf-8-sig"), "é"),
        ('{"a": "é"}'.encode("utf-16"), "é"),
    ],
)
def test_a_request_is_read_as_leniently_as_a_server_reads_it(data, value):
    assert decode_request(data) == {"a": value}


@pytest.mark.parametrize("data", [b"[1]", b"{", nested(MAX_DEPTH + 1), nested(100_000)])
def test_a_request_that_no_recording_can_hold_is_refused(data):
    with pytest.raises(StreamcheckError):
        decode_request(data)


def test_a_lenient_request_is_extended_and_recorded(start, upstream, client):
    upstream.answer, proxy = lambda *_: streamed(HI), start("--token-ids")
    body = b'\xef\xbb\xbf{"stream": true, "user": "\\ud83e", "temperature": NaN} '
    for content in (body, nested(MAX_DEPTH), nested(MAX_DEPTH + 1)):
        assert client.post(proxy.url + CHAT, content=content).content == HI
    assert upstream.requests[0][1] == body[:-2] + b',"return_token_ids":true}'
    lenient, deepest, too_deep = map(streamcheck.load, proxy.stop())
    assert lenient.request.body == {"stream": True, "user": "\ufffd", "temperature": None}
    assert (deepest.request.known, too_deep.request.known) == (True, False)
    assert "0003.jsonl lacks its request: JSON is nested deeper" in proxy.stderr


@pytest.mark.parametrize(
    ("encoding", "compress"),
    [
        ("GZIP", lambda data: zlib.compress(data, wbits=31)),
        ("deflate", zlib.compress),
        ("deflate", lambda data: zlib.compress(data, wbits=-15)),
        ("br", brotli.compress),
        ("zstd", lambda data: zstandard.compress(data[:9]) + zstandard.compress(data[9:])),
        ("deflate, br", lambda data: brotli.compress(zlib.compress(data))),
    ],
)
def test_a_body_is_decompressed_byte_by_byte(encoding, compress):
    decompressor = Decompressor(httpx.Headers({"content-encoding": encoding}))
    assert b"".join(decompressor.feed(bytes([byte])) for byte in compress(HI)) == HI


@pytest.mark.parametrize(
    ("rest", "words"),
    [([None], "broke off"), ([b"3\r\n\xff\xff\xff\r\n0\r\n\r\n"], "not valid zstd")],
)
def test_a_truncated_or_damaged_zstd_reply_is_judged(start, upstream, client, rest, words):
    compressor, text = zstandard.ZstdCompressor().compressobj(), content_chunk("Hi")
    block = compressor.compress(text) + compressor.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
    reply = [*streamed(block, more=["Content-Encoding: zstd"])[:-1], *rest]
    upstream.answer, proxy = lambda *_: reply, start()
    with pytest.raises(httpx.HTTPError):
        client.post(proxy.url + CHAT, json=REQUEST)
    [path] = proxy.stop()
    report = streamcheck.check(path)
    assert (recorded_bytes(path), found(report)) == (text, [("aborted", "error", 1)])
    assert words in report.findings[0].message
    assert "1 error: aborted" in proxy.stdout_lines[0]


def test_a_key_in_the_body_is_masked_wherever_it_comes_back(start, upstream, client):
    key = "12345678"
    upstream.answer, proxy = lambda *_: streamed(content_chunk(f"{key} postgres", "stop")), start()
    secret = {"litellm_params": {"api_key": key, "password": "postgres"}}
    messages = [{"role": "user", "content": f"Is {key} for postgres?"}]
    client.post(proxy.url + CHAT, json=REQUEST | secret | {"messages": messages, "seed": int(key)})
    assert json.loads(upstream.requests[0][1]).items() > secret.items()
    [stream] = map(streamcheck.load, proxy.stop())
    assert set(stream.request.body["litellm_params"].values()) == {"[redacted]"}
    assert stream.request.body["messages"][0]["content"] == "Is [redacted] for postgres?"
    assert streamcheck.check(stream).choices[0].content == "[redacted] postgres"


def test_an_untrusted_certificate_names_the_variable_that_helps(
    start, upstream, client, tmp_path, monkeypatch
):
    pem = tmp_path / "server.pem"
    options = "-x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", "req", *options.split(), "-keyout", tmp_path / "key", "-out", pem]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem, tmp_path / "key")
    accept = upstream.get_request
    upstream.get_request = lambda: (context.wrap_socket(accept()[0], server_side=True), None)
    upstream.answer, url = lambda *_: streamed(HI), upstream.url.replace("http:", "https:")
    response = client.post(start(url=url).url + CHAT, json=REQUEST)
    assert "Set SSL_CERT_FILE" in response.json()["error"]["message"]
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    assert client.post(start(url=url).url + CHAT, json=REQUEST).content == HI


def test_http_proxy_applies_between_the_proxy_and_the_server(start, upstream, client, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", upstream.url)
    for name in ("NO_PROXY", "no_proxy", "http_proxy"):
        monkeypatch.delenv(name, raising=False)
    client.get(start().url + "/health")
    assert upstream.requests[0][0].target == f"{upstream.url}/health".encode()
