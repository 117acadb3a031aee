"""A server in a process of its own that streams like vLLM, at the pace that a request asks for.

Its words are drawn as in prose: the n-th commonest of 30,000 comes with a frequency of 1/n. Each
chunk holds the time at which it was sent.
"""

import json
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

_FIRST_WORD = 128
_TOKENS = [*map(chr, range(_FIRST_WORD)), *(f" w{n}" for n in range(30_000))]
_CHUNK = (
    '{"id":"chatcmpl-0123456789abcdef","object":"chat.completion.chunk","created":%.6f,'
    '"model":"paced","choices":[{"index":0,"delta":{"content":"%s"},"logprobs":null,'
    '"finish_reason":%s,"token_ids":[%d]}]}'
)


def request(chunks: int, rate: int) -> dict[str, Any]:
    messages = [{"role": "user", "content": "Go on."}]
    return {"messages": messages, "stream": True, "max_tokens": chunks, "rate": rate}


@contextmanager
def serving() -> Iterator[str]:
    command = [sys.executable, "-m", "benchmarks.paced_server"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield server.stdout.readline().strip()
        finally:
            server.kill()


@cache
def _drawn(count: int) -> list[int]:
    words = range(_FIRST_WORD, len(_TOKENS))
    return random.Random(0).choices(words, [1 / n for n in range(1, len(words) + 1)], k=count)


@cache
def _first_chunk(prompt_tokens: int) -> str:
    choice = {"index": 0, "delta": {"role": "assistant", "content": ""}, "finish_reason": None}
    chunk = {"model": "paced", "choices": [choice], "prompt_token_ids": _drawn(prompt_tokens)}
    return json.dumps(chunk, separators=(",", ":"))


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_: object) -> None:
        pass

    def do_GET(self) -> None:
        self._answer({"data": [{"id": "paced", "owned_by": "vllm"}], "version": "0"})

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/tokenize" and "prompt" not in body:  # It has no chat template to render.
            self.send_error(400)
        elif self.path == "/tokenize":
            self._answer({"tokens": list(body["prompt"].encode("ascii", "replace"))})
        elif self.path == "/detokenize":
            self._answer({"prompt": "".join(_TOKENS[token] for token in body["tokens"])})
        else:
            prompt_tokens = body.get("prompt_tokens", 0) if body.get("return_token_ids") else 0
            self._stream(body["max_tokens"], body["rate"], prompt_tokens)

    def _answer(self, body: object) -> None:
        data = json.dumps(body).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def _stream(self, chunks: int, rate: int, prompt_tokens: int) -> None:
        ids = _drawn(chunks)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        if prompt_tokens:
            self._event(_first_chunk(prompt_tokens))
        started = time.monotonic()
        for number, token in enumerate(ids, 1):
            if (early := started + number / rate - time.monotonic()) > 0:
                time.sleep(early)
            finish = '"length"' if number == chunks else "null"
            self._event(_CHUNK % (time.time(), _TOKENS[token], finish, token))
        self._event("[DONE]")
        self.wfile.write(b"0\r\n\r\n")

    def _event(self, data: str) -> None:
        event = f"data: {data}\n\n".encode()
        self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))


if __name__ == "__main__":
    with _Server(("127.0.0.1", 0), _Handler) as paced:
        print(f"http://127.0.0.1:{paced.server_port}", flush=True)
        paced.serve_forever()
