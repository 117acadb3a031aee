"""The official clients talk to a real vLLM through the proxy."""

import json
import re
import socket
import socketserver
import threading
from contextlib import suppress

import h11
import httpx
import pytest

import streamcheck
from tests.proxying import proxying, recorded_bytes
from tests.rig import script
from tests.streams import found

pytestmark = pytest.mark.engine

MODEL = "scripted-qwen3"
TIDE = script.TOOLS[0]["function"]


class Tap(socketserver.ThreadingTCPServer):
    """Passes TCP on to a URL, and keeps all that comes back."""

    daemon_threads = True

    def __init__(self, url):
        super().__init__(("127.0.0.1", 0), None)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self._target = "127.0.0.1", int(url.rpartition(":")[2])
        self._replies = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, near, _):
        self._replies.append(replies := bytearray())
        with socket.create_connection(self._target) as far:
            threading.Thread(target=self._copy, args=(near, far, bytearray()), daemon=True).start()
            self._copy(far, near, replies)

    def _copy(self, source, target, kept):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                kept += data
                target.sendall(data)

    def streams(self):
        """Return the body of each streamed reply."""
        bodies = []
        for replies in self._replies:
            for reply in bytes(replies).split(b"HTTP/1.1 200 OK\r\n")[1:]:
                if b"text/event-stream" in reply.partition(b"\r\n\r\n")[0]:
                    bodies.append(b"".join(body_of(b"HTTP/1.1 200 OK\r\n" + reply)))
        return bodies


def body_of(reply):
    reader = h11.Connection(h11.CLIENT)
    reader.send(h11.Request(method="GET", target="/", headers=[("Host", "tap")]))
    reader.receive_data(reply)
    reader.next_event()
    while isinstance(event := reader.next_event(), h11.Data):
        yield event.data


def talk_with_openai(url):
    import openai

    def turn():
        with client.chat.completions.stream(model=MODEL, messages=messages, tools=tools) as stream:
            return stream.get_final_completion().choices[0].message

    client = openai.OpenAI(base_url=f"{url}/v1", api_key="key-of-the-client")
    messages, tools = [{"role": "user", "content": script.TIDE}], script.TOOLS
    [call] = turn().tool_calls
    function = {"name": call.function.name, "arguments": call.function.arguments}
    messages += [
        {
            "role": "assistant",
            "tool_calls": [{"id": call.id, "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": call.id, "content": script.SUM},
    ]
    return call.function.name, json.loads(call.function.arguments), turn().content


def talk_with_anthropic(url):
    import anthropic

    def turn():
        asked = {"model": MODEL, "max_tokens": 200, "messages": messages, "tools": [tool]}
        with client.messages.stream(**asked) as stream:
            return stream.get_final_message().content

    client = anthropic.Anthropic(base_url=url, api_key="key-of-the-client")
    messages = [{"role": "user", "content": script.TIDE}]
    tool = {"name": TIDE["name"], "input_schema": TIDE["parameters"]}
    call = turn()[-1]
    result = {"type": "tool_result", "tool_use_id": call.id, "content": script.SUM}
    messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
    return call.name, call.input, turn()[-1].text


@pytest.mark.parametrize(
    ("talk", "flags"),
    [(talk_with_openai, []), (talk_with_openai, ["--token-ids"]), (talk_with_anthropic, [])],
)
def test_a_tool_calling_conversation_passes_byte_for_byte(vllm, tmp_path, talk, flags):
    with (
        Tap(vllm[1]) as at_server,
        proxying(at_server.url, tmp_path / "streams", *flags) as proxy,
        Tap(proxy.url) as at_client,
    ):
        # The tool's result is a question of the script, so the answer shows that it got through.
        name, arguments, answer = talk(at_client.url)
        paths = proxy.stop()
    assert (name, arguments) == ("get_tide", {"port": "Brest"})
    assert answer.strip() == "Two plus three is five."
    recorded = [recorded_bytes(path) for path in paths]
    assert len(recorded) == 2
    assert at_server.streams() == recorded
    prompt_ids = re.compile(rb',"prompt_token_ids":\[[\d,]+\]')
    assert all(bool(prompt_ids.search(stream)) == bool(flags) for stream in recorded)
    assert at_client.streams() == [prompt_ids.sub(b"", stream) for stream in recorded]
    for path in paths:
        report = streamcheck.check(path)
        assert streamcheck.load(path).server_version == f"vLLM {vllm[0]}"
        assert found(report, "error") == []
        assert not flags or "lost-text" not in {skip.rule for skip in report.skipped}
        assert "key-of-the-client" not in path.read_text()


def test_an_echoed_prompt_is_not_lost_to_token_ids(vllm, tmp_path):
    body = {"model": MODEL, "prompt": script.SUM, "echo": True, "stream": True, "max_tokens": 2}
    with proxying(vllm[1], tmp_path / "streams", "--token-ids") as proxy:
        assert script.SUM in httpx.post(f"{proxy.url}/v1/completions", json=body, timeout=60).text
