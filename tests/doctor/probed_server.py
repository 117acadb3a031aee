"""A server on loopback that answers the probes as vLLM with both parsers does, or with a fault."""

import json
import threading
import time
from itertools import count

from tests.mock_server import Handler, MockServer
from tests.rig.probe_replies import PROBE_REPLIES
from tests.streams import EOS

NO_TOOL_PARSER = (
    '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'
)


class ProbedServer(MockServer):
    def __init__(self, tokenizer):
        super().__init__(tokenizer)
        self.RequestHandlerClass = ProbedHandler
        self.replies = {question: reply for question, [reply, *_] in PROBE_REPLIES.items()}
        self.sends_ids = True
        self.parses_reasoning = True
        self.holds_back = lambda body: False
        """Whether the text lags its IDs by the stop string's length, which breaks the parser."""
        self.rewrite = lambda body, reply: reply
        """Gives the text that the model generates for this request."""
        self.refuse = lambda body: None
        """Gives a status, a message and headers to answer with, in place of a reply."""
        self.seconds_per_reply = 0
        self.times = []
        self.most_at_once = 0
        self._at_once = 0
        self._lock = threading.Lock()

    def take_time(self):
        with self._lock:
            self._at_once += 1
            self.most_at_once = max(self.most_at_once, self._at_once)
        self.released.wait(self.seconds_per_reply)
        with self._lock:
            self._at_once -= 1

    def handle_error(self, *_):
        """A client that was interrupted leaves its connections broken."""


class ProbedHandler(Handler):
    def reply_to(self, path, body):
        server = self.server
        if path == "/v1/models":
            return self.send(200, {"data": [{"id": "mock", "owned_by": "vllm"}]})
        if path == "/tokenize" and "messages" in body:
            return self.send(404, {"detail": "Not Found"})
        if path != "/v1/chat/completions":
            return super().reply_to(path, body)
        server.times.append(time.monotonic())
        if refusal := server.refuse(body):
            return self.send_refusal(*refusal)
        server.take_time()
        return self.stream(body) if body["stream"] else self.send(200, self.whole_reply(body))

    def send_refusal(self, status, text, headers=()):
        data = json.dumps({"error": {"message": text}}).encode()
        self.send_response(status)
        for name, value in {"Content-Length": str(len(data)), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    def choices(self, body):
        """Yield a choice for each token."""
        server, tokenizer = self.server, self.server.tokenizer
        reply = server.replies.get(body["messages"][0]["content"], "I cannot say.")
        all_ids = tokenizer.encode(server.rewrite(body, reply) + EOS).ids
        ids = all_ids[: body.get("max_tokens") or body["max_completion_tokens"]]
        lag = len(body["stop"][0]) - 1 if server.holds_back(body) else 0
        sent, channel, call, indexes, finish = "", "content", "", count(), "stop"
        for number, token_id in enumerate(ids, 1):
            text, is_last = tokenizer.decode(ids[:number]).rstrip("\ufffd"), number == len(ids)
            text = text if is_last else text[: max(len(sent), len(text) - lag)]
            new, sent, delta = text[len(sent) :], text, {}
            match tokenizer.id_to_token(token_id):
                case "<think>" if server.parses_reasoning:
                    channel = "reasoning"
                case "</think>" if server.parses_reasoning:
                    channel = "content"
                case "<tool_call>" if not lag:
                    channel, call = "call", ""
                case "</tool_call>" if not lag:
                    channel, finish, index = "content", "tool_calls", next(indexes)
                    name, _, arguments = call.strip()[10:-1].partition('", "arguments": ')
                    function = {"name": name, "arguments": arguments}
                    identity = {"index": index, "id": f"id{index}", "type": "function"}
                    delta = {"tool_calls": [identity | {"function": function}]}
                case _ if channel == "call":
                    call += new
                case _:
                    delta = {channel: new}
            choice = {"index": 0, "delta": delta}
            choice |= {"token_ids": [token_id]} if server.sends_ids else {}
            if is_last:
                choice["finish_reason"] = finish if ids == all_ids else "length"
            yield choice

    def events(self, body):
        first = {"model": "mock", "choices": [{"index": 0, "delta": {"role": "assistant"}}]}
        prompt_ids = self.server.tokenizer.encode("<|im_start|>assistant\n").ids
        yield first | ({"prompt_token_ids": prompt_ids} if self.server.sends_ids else {})
        choices = list(self.choices(body))
        yield from ({"choices": [choice]} for choice in choices)
        yield {"choices": [], "usage": {"completion_tokens": len(choices)}}
        yield "[DONE]"

    def whole_reply(self, body):
        choices = list(self.choices(body))
        deltas = [choice["delta"] for choice in choices]
        message = {key: "".join(d.get(key, "") for d in deltas) for key in ("reasoning", "content")}
        message["tool_calls"] = [call for delta in deltas for call in delta.get("tool_calls", ())]
        ids = [token_id for choice in choices for token_id in choice.get("token_ids", ())]
        finish = choices[-1]["finish_reason"]
        return {
            "choices": [{"message": message, "finish_reason": finish, "token_ids": ids or None}]
        }
