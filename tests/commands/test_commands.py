"""`replay`, `check` and the look-ups, run as a user runs them."""

import json
import subprocess
import sys

import pytest

from streamcheck.rules import RULES
from streamcheck.sources.samples import SAMPLES, read_sample
from tests.streams import EOS, sse

VERDICTS = {
    "stop-leak": [("marker-leak", 2), ("lost-text", 16), ("marker-leak", 17)],
    "interval-loss": [("lost-text", 7)],
    "broken-call": [("marker-leak", 13), ("invalid-arguments", 36)],
    "answer": [],
    "calls": [],
    "unicode": [],
    "no-parser": [("not-separated", 2)],
}


def results(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def faults(result):
    return [(f["rule"], f["chunk"]) for f in result["findings"] if f["severity"] != "note"]


@pytest.fixture
def saved(tmp_path, tokenizer):
    """A saved stream in which the word "tide" was lost."""
    events = [
        {"choices": [{"delta": {"content": text}, "token_ids": tokenizer.encode(tokens).ids}]}
        for tokens, text in [(w, w) for w in ("Start", " plus", " three", " five")]
        + [(" tide", "")]
    ]
    finish = {"delta": {}, "token_ids": tokenizer.encode(EOS).ids, "finish_reason": "stop"}
    path = tmp_path / "saved.sse"
    path.write_bytes(sse(*events, {"choices": [finish]}, "[DONE]"))
    return path


def test_the_samples_show_what_they_promise(cli):
    done = cli("check", *SAMPLES, "--format", "json")
    assert {result["source"]: faults(result) for result in results(done)} == VERDICTS


def test_the_reference_parser_gets_every_sample_right(cli):
    done = cli("replay", *SAMPLES, "--parser", "qwen3", "--format", "json")
    assert done.returncode == 0
    assert [faults(result["replays"][0]) for result in results(done)] == [[]] * len(SAMPLES)


@pytest.mark.parametrize(("sample", "code"), [("answer", 0), ("no-parser", 0), ("stop-leak", 1)])
def test_check_fails_on_errors_alone(cli, sample, code):
    assert cli("check", sample).returncode == code


def test_the_json_keys(cli):
    [result] = results(cli("replay", "broken-call", "-p", "hermes", "--format", "json"))
    [replay] = result["replays"]
    assert result["choices"][0].keys() == {
        "index",
        "reasoning",
        "content",
        "finish_reason",
        "tool_calls",
    }
    assert result["choices"][0]["tool_calls"][0].keys() == {"id", "name", "arguments"}
    assert result["findings"][0].keys() == {
        "rule",
        "severity",
        "choice",
        "chunk",
        "cause_chunk",
        "traceback",
        "non_streaming",
        "message",
    }
    assert result["skipped"][0].keys() == {"rule", "why"}
    assert replay["parser"] == "qwen3"
    assert replay["steps"][0] == {
        "chunk": 2,
        "choice": 0,
        "token_ids": [49152],
        "text": "",
        "delta": {},
    }
    assert next(step["delta"] for step in replay["steps"] if "tool_calls" in step["delta"]) == {
        "tool_calls": [
            {
                "index": 0,
                "id": "call_0",
                "type": "function",
                "function": {"name": "get_tide", "arguments": ""},
            }
        ]
    }


def test_what_if_a_stop_string_gives_the_steps_that_the_real_server_had(cli):
    def steps(*arguments):
        [result] = results(cli("replay", *arguments, "-p", "qwen3", "--format", "json"))
        return result["replays"][0]["steps"]

    assert steps("answer", "--stop", "STOP") == steps("stop-leak") != steps("answer")
    assert steps("unicode", "--stream-interval", "4") == steps("interval-loss")


def test_a_saved_stream_with_its_tokenizer_and_the_request_beside_it(cli, saved, tokenizer_folder):
    saved.with_suffix(".request.json").write_text('{"stop": "12"}', encoding="utf-8-sig")
    done = cli("replay", saved, "--tokenizer", tokenizer_folder, "-p", "none", "--format", "json")
    [result] = results(done)
    assert faults(result) == [("lost-text", 5)]
    assert result["replays"][0]["steps"][0]["text"] == "Star"


def test_the_wrong_tokenizer_is_named_and_not_taken_for_a_fault(
    refused, saved, tokenizer, tokenizer_folder
):
    events = [
        {"choices": [{"delta": {"content": "other"}, "token_ids": [n]}]} for n in range(300, 310)
    ]
    saved.write_bytes(sse(*events))
    assert "do not decode to" in refused("check", saved, "--tokenizer", tokenizer_folder)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(cli, tmp_path, encoding):
    text = read_sample("interval-loss").decode()
    (tmp_path / "copy").write_text(text, encoding=encoding, newline="\r\n")
    original, copy = results(cli("check", "interval-loss", "copy", "--format", "json"))
    assert json.dumps(copy) == json.dumps(original).replace("interval-loss", "copy")


def test_standard_input(cli):
    [result] = results(
        cli("check", "-", "--format", "json", stdin=read_sample("stop-leak").decode())
    )
    assert faults(result) == VERDICTS["stop-leak"]


def test_after_an_unreadable_file_the_others_are_still_read(cli):
    done = cli("check", "nowhere.sse", "stop-leak", "--format", "json")
    assert (done.returncode, done.stderr) == (
        2,
        "streamcheck: nowhere.sse: no such file or directory\n",
    )
    assert [result["source"] for result in results(done)] == ["stop-leak"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"Dear diary", "not a stream"),
        (bytes(range(256)), "not a stream"),
        (b"\xff\xfe\x00", "not a stream"),
        (b'{"object": "chat.completion", "choices": []}', "no choices"),
        (b'{"messages": []}', "a request"),
        (b"data: " + b"[" * 100_000, "nested deeper"),
    ],
    ids=range(7),
)
def test_a_file_that_is_not_a_stream(refused, tmp_path, content, words):
    (tmp_path / "file").write_bytes(content)
    assert words in refused("check", "file")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["replay", "--parser", "qwem3"], "did you mean qwen3?"),
        (["replay", "--stream-interval", "0"], "--stream-interval"),
        (["replay", "--parsr", "qwen3"], "--parser"),
        (["check", "."], "has no recording or saved stream"),
        (["check", "stop-leek"], "did you mean the sample stop-leak?"),
        (["check"], "FILE"),
        (["check", "~nobody-at-all/x"], "no such file"),
        (["explain", "marker-leek"], "did you mean marker-leak?"),
        (["capture", "Hi"], "--url"),
    ],
)
def test_bad_arguments(refused, arguments, words):
    assert words in refused(*arguments)


def test_the_lookups(cli):
    assert "holds back" in " ".join(cli("explain", "desync").stdout.split())
    assert [line.split()[0] for line in cli("explain").stdout.splitlines()] == list(RULES)
    assert [line.split()[0] for line in cli("samples").stdout.splitlines()] == list(SAMPLES)
    specs = {result["name"] for result in results(cli("parsers", "--format", "json"))}
    assert {"qwen3", "glm47", "mistral", "none"} <= specs
    assert cli("--version").stdout.startswith("streamcheck 0.")


@pytest.mark.parametrize("output", ["text", "json"])
def test_a_closed_pipe_ends_quietly_with_the_verdict(output):
    command = [sys.executable, "-m", "streamcheck", "check", "stop-leak", "--format", output]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)


def test_replay_imports_nothing_heavy(cli):
    done = cli("replay", "--parser", "qwen3", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "rich" in imported
    assert imported.isdisjoint({"transformers", "torch", "textual", "httpx", "jsonschema"})
