"""A server on loopback that streams like vLLM with no parsers, and misbehaves on request."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.streams import EOS, sse


class MockServer(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, tokenizer):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.tokenizer = tokenizer
        self.reply = "Good morning 日本 🦀."
        self.root = None
        self.refuses = ()
        self.routes = {}
        """Answers that replace the usual ones: a path's status, body and content type."""
        self.cut = None
        """After three chunks: "drop" the connection, or "hang"."""
        self.piece_size = 1 << 20
        self.seen = []
        self.sent = b""
        self.released = threading.Event()

    def chats(self):
        return [body for path, _, body in self.seen if path.endswith("/chat/completions")]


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
        server.seen.append((path, self.headers, body))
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
        elif any(name in body for name in server.refuses):
            self.send(400, {"error": {"message": "Unexpected fields in the request"}})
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
        ids, given = tokenizer.encode(self.server.reply + EOS).ids, ""
        for count, token_id in enumerate(ids, 1):
            text = tokenizer.decode(ids[:count])
            text = given if text.endswith("\ufffd") else text
            choice = {"delta": {"content": text[len(given) :]}}
            choice |= {"token_ids": [token_id]} if with_ids else {}
            choice |= {"finish_reason": "stop"} if count == len(ids) else {}
            yield json.dumps({"choices": [choice]}, ensure_ascii=False)
            given = text
        yield "[DONE]"

    def stream(self, body):
        server = self.server
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for number, event in enumerate(self.events(body)):
            if server.cut and number == 3:
                server.released.wait(60 if server.cut == "hang" else 0)
                self.close_connection = True
                return
            data = sse(event)
            server.sent += data
            for at in range(0, len(data), server.piece_size):
                piece = data[at : at + server.piece_size]
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")
