"""`proxy --token-ids` in front of the real servers that have their own way to report tokens."""

import json

import httpx
import pytest

import streamcheck
from tests.proxying import CHAT, proxying
from tests.rig import script
from tests.rig.engines import SGLANG, model, serving_sglang
from tests.rig.gguf_servers import serving_llama_cpp, serving_ollama
from tests.streams import WITH_TOOLS, found

pytestmark = pytest.mark.engine


def chat(name, question, **fields):
    messages = [{"role": "user", "content": question}]
    return {"model": name, "messages": messages, "stream": True, "temperature": 0, **fields}


def events(url, body, path=CHAT, **headers):
    response = httpx.post(url + path, json=body, headers=headers, timeout=60).raise_for_status()
    lines = (line.removeprefix("data: ") for line in response.text.splitlines())
    return [json.loads(line) for line in lines if line.startswith("{")]


def without_ids(value):
    """Leave out what differs between any two replies."""
    if isinstance(value, dict):
        return {k: without_ids(v) for k, v in value.items() if k not in ("id", "created")}
    return list(map(without_ids, value)) if isinstance(value, list) else value


@pytest.fixture(scope="class")
def sglang_url():
    with serving_sglang("--reasoning-parser", "qwen3", "--tool-call-parser", "qwen") as url:
        yield url


class TestSglang:
    def test_the_client_gets_the_same_events_and_the_recording_has_the_ids(
        self, sglang_url, tmp_path
    ):
        bodies = [
            chat(model().name, script.SUM),
            chat(model().name, script.JAPANESE, stream_options={"include_usage": True}),
            chat(model().name, script.TIDE, **WITH_TOOLS),
        ]
        with proxying(sglang_url, tmp_path, "--token-ids") as proxy:
            for body in bodies:
                assert without_ids(events(proxy.url, body)) == without_ids(events(sglang_url, body))
            streams = list(map(streamcheck.load, proxy.stop()))
        assert [stream.request.body for stream in streams] == bodies
        for stream in streams:
            report = streamcheck.check(stream)
            assert stream.server_version == f"SGLang {SGLANG}"
            assert stream.request.body["messages"][0]["content"] in stream.prompt.text
            assert found(report) == []
            assert "lost-text" not in {skip.rule for skip in report.skipped}

    def test_a_client_that_asks_for_the_ids_gets_them(self, sglang_url, tmp_path):
        body = chat(model().name, script.SUM)
        with proxying(sglang_url, tmp_path, "--token-ids") as proxy:
            by_field = events(proxy.url, body | {"return_input_ids_in_sglext": True})
            by_header = events(proxy.url, body, **{"x-sglext-return-input-ids": "1"})
        assert by_field[-1]["sglext"]["input_ids"] == by_header[-1]["sglext"]["input_ids"] != []

    def test_text_completions_are_checked_against_their_ids(self, sglang_url, tmp_path):
        body = {"model": model().name, "prompt": script.SUM, "stream": True, "max_tokens": 99}
        with proxying(sglang_url, tmp_path, "--token-ids") as proxy:
            received = events(proxy.url, body, "/v1/completions")
            [path] = proxy.stop()
        assert not any(event["choices"][0].get("prompt_token_ids") for event in received)
        assert streamcheck.load(path).prompt.text == script.SUM
        assert "lost-text" not in {skip.rule for skip in streamcheck.check(path).skipped}


@pytest.mark.parametrize("server", ["llama.cpp", "Ollama"])
def test_a_call_reaches_the_client_in_the_same_deltas(server, tmp_path):
    serving = (
        serving_ollama(tmp_path) if server == "Ollama" else serving_llama_cpp(tmp_path, "call")
    )
    body = chat("call", "Hi", **WITH_TOOLS)
    with serving as url, proxying(url, tmp_path / "streams", "--token-ids") as proxy:
        direct, proxied = (
            [without_ids(event["choices"][0]["delta"]) for event in events(each, body)]
            for each in (url, proxy.url)
        )
        [path] = proxy.stop()
    # Ollama now also sends a chunk for each token that has no delta.
    empty = {"role": "assistant", "content": ""}
    assert [each for each in proxied if each != empty] == [each for each in direct if each != empty]
    assert proxy.stdout_lines[0].split("  ")[1].startswith("no faults found")
    stream = streamcheck.load(path)
    assert stream.server_version.startswith(f"{server} ")
    assert b"Brest" in [token.data for sent in stream.by_choice[0] for token in sent.logprobs or ()]
    assert found(streamcheck.check(stream), "error", "warning", "note") == []
    assert bool(stream.prompt_ids) == (server == "llama.cpp")


@pytest.mark.parametrize(
    ("name", "paths"),
    [("llama.cpp", ["/v1/chat/completions"]), ("Ollama", ["/v1/chat/completions", "/api/chat"])],
)
def test_llama_cpp_and_ollama_are_asked_for_their_own_tokens(tmp_path, name, paths):
    body = {"model": "answer", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
    body |= {"temperature": 0, "max_tokens": 100, "options": {"temperature": 0}}
    server = serving_ollama(tmp_path) if name == "Ollama" else serving_llama_cpp(tmp_path, "answer")
    with server as url, proxying(url, tmp_path / "streams", "--token-ids") as proxy:
        for path in [*paths, "/v1/messages"]:
            httpx.post(proxy.url + path, json=body, timeout=60).raise_for_status()
        *with_tokens, _ = map(streamcheck.load, proxy.stop())
    assert f"no way to ask {name} for tokens in the messages API" in proxy.stderr
    assert len(with_tokens) == len(paths)
    for stream in with_tokens:
        report = streamcheck.check(stream)
        assert stream.server_version.startswith(f"{name} ")
        assert (report.token_ids, report.choices[0].content) == ("inferred", "It is at noon!")
        assert found(report) == []
        assert not any("ignored" in finding.message for finding in report.findings)
        assert name == "Ollama" or stream.prompt.text.endswith("<|im_start|>assistant\n")
