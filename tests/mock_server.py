"""A server on loopback that streams like vLLM with no parsers. Tests can make it misbehave."""

import json
import threading
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.streams import EOS, sse


class ReceivedRequest(NamedTuple):
    path: str
    headers: Message
    body: dict | None


class MockServer(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, tokenizer):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.tokenizer = tokenizer
        self.reply = "Good morning 日本 🦀."
        self.root = None
        """The `root` of the model in `/v1/models`."""
        self.refused_fields = ()
        """A chat request that has any of these fields gets a 400."""
        self.refusal = "Unexpected fields in the request"
        self.routes = {}
        """For each path, a status, a body and a content type that replace the usual response."""
        self.failure = None
        """How the stream fails after three chunks: "drop" the connection, or "hang"."""
        self.write_size = 1 << 20
        """Each event is sent in writes of at most this many bytes."""
        self.requests = []
        self.sent_bytes = b""
        self.released = threading.Event()
        """Setting this ends a stream that hangs."""

    def chat_bodies(self):
        return [each.body for each in self.requests if each.path.endswith("/chat/completions")]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.answer(None)

    def do_POST(self):
        self.answer(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def answer(self, body):
        server, path = self.server, self.path.partition("?")[0]
        server.requests.append(ReceivedRequest(path, self.headers, body))
        if path in server.routes:
            self.send(*server.routes[path])
        else:
            self.reply_to(path, body)

    def reply_to(self, path, body):
        server, tokenizer = self.server, self.server.tokenizer
        if path == "/v1/models":
            self.send(200, {"data": [{"id": "mock", "root": server.root}]})
        elif path == "/version":
            self.send(200, {"version": "9.9"})
        elif path == "/tokenize":
            self.send(200, {"tokens": tokenizer.encode(body["prompt"]).ids})
        elif path == "/detokenize":
            self.send(200, {"prompt": tokenizer.decode(body["tokens"], skip_special_tokens=False)})
        elif path != "/v1/chat/completions":
            self.send(404, {"detail": "Not Found"})
        elif any(name in body for name in server.refused_fields):
            self.send(400, {"error": {"message": server.refusal}})
        elif body["stream"]:
            self.stream(body)
        else:
            self.send(200, {"choices": [{"message": {"content": server.reply}}]})

    def send(self, status, body, content_type="application/json"):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def events(self, body):
        tokenizer, with_ids = self.server.tokenizer, body.get("return_token_ids")
        prompt = {"prompt_token_ids": tokenizer.encode("<|im_start|>Hi 世").ids} if with_ids else {}
        yield {"model": "mock", "choices": [{"delta": {"role": "assistant"}}], **prompt}
        ids, sent_text = tokenizer.encode(self.server.reply + EOS).ids, ""
        for count, token_id in enumerate(ids, 1):
            text = tokenizer.decode(ids[:count])
            text = sent_text if text.endswith("\ufffd") else text
            choice = {"delta": {"content": text[len(sent_text) :]}}
            choice |= {"token_ids": [token_id]} if with_ids else {}
            choice |= {"finish_reason": "stop"} if count == len(ids) else {}
            yield json.dumps({"choices": [choice]}, ensure_ascii=False)
            sent_text = text
        yield "[DONE]"

    def stream(self, body):
        server = self.server
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for number, event in enumerate(self.events(body)):
            if server.failure and number == 3:
                server.released.wait(60 if server.failure == "hang" else 0)
                self.close_connection = True
                return
            data = sse(event)
            server.sent_bytes += data
            for at in range(0, len(data), server.write_size):
                piece = data[at : at + server.write_size]
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")
