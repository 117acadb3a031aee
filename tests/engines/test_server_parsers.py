"""llama.cpp's and Ollama's own parsers, run on private servers."""

from pathlib import Path

import pytest

import streamcheck
from streamcheck.analysis.session import Session
from tests.rig.gguf_model import HERE
from tests.rig.gguf_servers import programs, serving_llama_cpp, serving_ollama
from tests.streams import TOOLS

pytestmark = pytest.mark.engine


def llama_cpp(template=HERE / "gguf_template.jinja"):
    return f"llama.cpp@{programs('llama.cpp')}:{template}"


def ollama(parser=HERE / "ollama_template.txt"):
    return f"ollama@{programs('ollama')}:{parser}"


def reply(output):
    calls = [(call.name, call.arguments.text.replace(" ", "")) for call in output.calls]
    return output.reasoning.strip(), output.content.strip(), calls, output.finish_reason


def replayed(session, source, spec):
    analysis = session.analyse(streamcheck.load(source), None, session.parsers([spec]))
    return analysis.result, analysis.replays[0]


@pytest.mark.parametrize(
    ("serving", "spec"),
    [
        (lambda folder: serving_llama_cpp(folder, "call"), llama_cpp),
        (lambda folder: serving_ollama(folder, ["call"]), ollama),
    ],
    ids=["llama.cpp", "ollama"],
)
def test_a_replay_gives_the_reply_of_the_real_server(session, capture_all, tmp_path, serving, spec):
    fields = ({}, {"max_tokens": 5}, {"stop": ["first"]}, {"stop": [" a b"]})
    with serving(tmp_path) as url:
        requests = [("Hi", {"tools": TOOLS, "temperature": 0, **each}) for each in fields]
        paths = capture_all(url, requests, "--model", "call")
    [parser] = session.parsers([spec()])
    replies = set()
    for path in paths:
        analysis = session.analyse(streamcheck.load(path), None, [parser])
        sent = reply(analysis.result.outputs[0])
        assert reply(analysis.replays[0].result.outputs[0]) == sent
        replies.add(str(sent))
    assert len(replies) == 3


@pytest.mark.parametrize("spec", [llama_cpp, lambda: ollama("qwen3-thinking")])
@pytest.mark.parametrize("sample", ["answer", "calls"])
def test_a_reply_from_another_server_is_parsed_a_token_at_a_time(session, spec, sample):
    server, replay = replayed(session, sample, spec())
    assert reply(replay.result.outputs[0]) == reply(server.outputs[0])
    assert len(replay.result.outputs[0].channels["reasoning"].fragments) > 5
    assert [each for each in replay.own_findings if each.severity != "note"] == []


def test_llama_cpp_can_leave_the_reasoning_in_the_content(session):
    _, replay = replayed(session, "answer", llama_cpp(f"none+{HERE / 'gguf_template.jinja'}"))
    assert replay.result.outputs[0].content.startswith("<think>")
    assert [each for each in replay.own_findings if each.severity == "error"] == []


def test_a_reply_that_the_grammar_forbids_is_not_replayed(cli, tmp_path):
    (tmp_path / "raw").write_text('<tool_call>\n{"name": "get_tide", "oops": 1}\n</tool_call>')
    done = cli("replay", "--raw", "raw", "-p", llama_cpp())
    assert 'grammar does not let a model write "oops' in " ".join(done.stdout.split())


def test_ollama_goes_on_after_its_parser_has_failed(cli, tmp_path):
    (tmp_path / "bad").write_text('<tool_call>\n{"name": "get_tide", oops}\n</tool_call>')
    (tmp_path / "good").write_text('<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>')
    with Session() as session:
        parsers = session.parsers([ollama("qwen3")])
        bad, good = (
            session.analyse(streamcheck.load(tmp_path / name, raw=True), None, parsers).replays[0]
            for name in ("bad", "good")
        )
    assert "parser-crash" in {finding.rule for finding in bad.own_findings}
    assert [call.name for call in good.result.outputs[0].calls] == ["f"]


def test_an_unknown_parser_is_refused(cli):
    done = cli("replay", "answer", "-p", ollama("qwen35"))
    assert (done.returncode, "did you mean" in done.stderr.lower()) == (2, True)


def test_nothing_of_the_users_is_touched_or_left_behind(cli, tmp_path, monkeypatch):
    binary = programs("ollama") / "ollama"
    before = binary.stat().st_mtime_ns
    for name in ("HOME", "OLLAMA_MODELS", "TMPDIR"):
        (tmp_path / name).mkdir()
        monkeypatch.setenv(name, str(tmp_path / name))
    assert cli("replay", "answer", "-p", ollama("qwen3.5"), "-p", llama_cpp()).returncode == 0
    assert binary.stat().st_mtime_ns == before
    assert not any(any((tmp_path / name).iterdir()) for name in ("HOME", "OLLAMA_MODELS", "TMPDIR"))
    commands = (path.read_bytes() for path in Path("/proc").glob("*/cmdline") if path.exists())
    assert not any(bytes(tmp_path / "TMPDIR") in command for command in commands)


def test_a_sweep_says_that_it_skipped_a_reply_that_the_grammar_forbids(cli):
    done = cli("sweep", "scenario:text-around-call", "-p", llama_cpp())
    assert done.returncode == 0
    assert "text-around-call: not swept" in done.stdout
    assert "llama.cpp's grammar does not let" in " ".join(done.stdout.split())
    assert "no faults found" not in done.stdout
