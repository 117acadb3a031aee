"""A mock of SGLang 1.0.1, written from its `http_server.py` and `serving_chat.py`."""

from tests.mock_server import Handler
from tests.streams import EOS

TOKEN_IDS_REFUSAL = "return_token_ids is not supported with streaming on /v1/chat/completions."


class SglangHandler(Handler):
    def reply_to(self, path, body):
        if path == "/v1/models":
            self.send(200, {"data": [{"id": "mock", "root": "mock", "owned_by": "sglang"}]})
        elif path == "/server_info":
            self.send(200, {"version": "1.0.1"})
        elif path == "/version":
            self.send(404, {"detail": "Not Found"})
        elif path == "/detokenize":
            skip = body.get("skip_special_tokens", True)
            self.send(200, {"text": self.server.tokenizer.decode(body["tokens"], skip)})
        elif body and body.get("stream") and body.get("return_token_ids"):
            self.send(400, {"object": "error", "message": TOKEN_IDS_REFUSAL, "type": "BadRequest"})
        else:
            super().reply_to(path, body)

    def events(self, body):
        *chunks, done = super().events(body)
        yield from chunks
        encode, sglext = self.server.tokenizer.encode, {}
        if body.get("return_input_ids_in_sglext"):
            sglext["input_ids"] = encode("<|im_start|>Hi").ids
        if body.get("return_output_ids_in_sglext"):
            sglext["output_ids"] = [encode(self.server.reply + EOS).ids]
        if sglext:
            yield {"choices": [], "sglext": sglext}
        yield done
