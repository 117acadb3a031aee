"""Captures from real llama.cpp and Ollama servers."""

import json

import pytest

import streamcheck
from tests.rig.gguf_servers import VERSIONS, serving_llama_cpp, serving_ollama
from tests.rig.script import TOOLS
from tests.streams import found

pytestmark = pytest.mark.engine

THOUGHT = "Ask a 🦀 first."


@pytest.fixture(scope="module")
def urls(tmp_path_factory):
    """By server and scripted reply."""
    folder = tmp_path_factory.mktemp("gguf")
    with (
        serving_llama_cpp(folder, "answer") as answering,
        serving_llama_cpp(folder, "call") as calling,
        serving_ollama(folder) as ollama,
    ):
        yield {
            "llama.cpp": {"answer": answering, "call": calling},
            "Ollama": {"answer": ollama, "call": ollama},
        }


@pytest.fixture
def capture(cli, urls, tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))

    def run(server, reply, *arguments):
        where = ["--url", urls[server][reply], "--model", reply, "-o", "out.jsonl", "--force"]
        done = cli("capture", *where, "--temperature", "0", *arguments)
        assert (done.returncode, done.stderr) == (0, "")
        stream = streamcheck.load(tmp_path / "out.jsonl")
        assert stream.server_version.startswith(f"{server} ")
        return stream, streamcheck.check(stream)

    return run


def named_by_logprobs(stream):
    return [token for part in stream.by_choice[0] for token in part.logprobs or ()]


@pytest.mark.parametrize(
    ("server", "api"),
    [
        *((s, api) for s in ("llama.cpp", "Ollama") for api in ("chat", "responses", "messages")),
        ("Ollama", "ollama"),
    ],
)
def test_a_call_in_each_api(capture, server, api):
    stream, report = capture(server, "call", "Hi", "--api", api, "--tools", "tools.json", "--twin")
    [choice] = report.choices
    [call] = choice.tool_calls
    assert (stream.dialect, choice.reasoning.strip()) == (api, THOUGHT)
    assert (call.name, json.loads(call.arguments)) == ("get_tide", {"port": "Brest"})
    assert found(report) == []
    assert "twin-mismatch" not in {skip.rule for skip in report.skipped}
    if api in ("chat", "ollama"):
        assert b"Brest" in [token.data for token in named_by_logprobs(stream)]


@pytest.mark.parametrize(
    ("server", "api"), [("llama.cpp", "chat"), ("Ollama", "messages"), ("Ollama", "ollama")]
)
def test_the_options_reach_the_model(capture, server, api):
    _, stopped = capture(server, "answer", "Hi", "--api", api, "--stop", " noon")
    assert stopped.choices[0].content == "It is at"
    _, truncated = capture(server, "answer", "Hi", "--api", api, "--max-tokens", "3")
    assert (truncated.choices[0].reasoning, truncated.choices[0].finish_reason) == (
        "Ask a",
        "length",
    )


def test_llama_cpp_gives_its_prompt_and_its_markers(capture):
    stream, _ = capture("llama.cpp", "answer", "Hi", "--system", "Be brief.")
    assert stream.prompt.text == (
        "<|im_start|>system\nBe brief.<|im_end|>\n"
        "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    )
    assert len(stream.prompt_ids) == json.loads(stream.chunks[-1].raw)["usage"]["prompt_tokens"]
    assert stream.token_table[named_by_logprobs(stream)[0].id][1:3] == (b"<think>", True)


def test_text_completions_are_the_models_own_text(capture):
    _, report = capture("llama.cpp", "answer", "Hi", "--api", "completions")
    assert report.choices[0].content == f"<think>\n{THOUGHT}\n</think>\n\nIt is at noon!"


def test_a_recording_from_one_is_sent_to_the_other(capture, tmp_path):
    _, first = capture("llama.cpp", "answer", "Hi")
    (tmp_path / "out.jsonl").rename(tmp_path / "first.jsonl")
    stream, second = capture("Ollama", "answer", "--request", "first.jsonl")
    assert stream.server_version == f"Ollama {VERSIONS['ollama']}"
    assert second.choices[0].content == first.choices[0].content == "It is at noon!"
