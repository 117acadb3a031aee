"""A user's own class, and with it all that workers do. These need no engine."""

import json
import signal
import sys
import textwrap
from pathlib import Path

import pytest

import streamcheck
from tests.marks import needs_response_parser
from tests.processes import descendants, eventually, running, start
from tests.streams import found

EXAMPLE = f"{Path(__file__).parents[2]}/examples/my_parser.py:MyParser"
CLOSER = 49153


@pytest.fixture
def parser(tmp_path):
    """Write a parser that passes text on, but first does something on the ID of </think>."""

    def write(action, top=""):
        source = f"""\
            import os, sys, time
            {top}
            class P:
                def step(self, text, token_ids, finished):
                    if {CLOSER} in token_ids:
                        {action}
                    return {{"content": text}}
            """
        (tmp_path / "p.py").write_text(textwrap.dedent(source))
        return f"{tmp_path}/p.py:P"

    return write


def test_a_parser_sees_no_api_key(cli, parser):
    keys = {"OPENAI_API_KEY": "k-one", "ANTHROPIC_AUTH_TOKEN": "k-two", "OLLAMA_API_KEY": "k-3"}
    done = cli("replay", "answer", "-p", parser("print(os.environ)"), TIDE="high", **keys)
    assert "'TIDE': 'high'" in done.stderr
    assert not any(key in done.stderr for key in keys.values())


def test_the_example_is_right_until_text_lags():
    assert found(streamcheck.replay("answer", EXAMPLE).replays[0]) == []
    [lagging] = streamcheck.replay("answer", EXAMPLE, stop="STOP").replays
    assert lagging.parser == "my_parser.py:MyParser"
    assert ("misrouted-text", "error", 16) in found(lagging)


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["stop-leak", "-p", EXAMPLE], 0),
        (["stop-leak", "-p", EXAMPLE, "--fail-on", "error"], 1),
        (["stop-leak", "-p", "qwen3", "--fail-on", "warning"], 0),
        (["stop-leak", "-p", "qwen3", "--fail-on", "note"], 1),
        (["answer", "-p", "none", "--fail-on", "error"], 0),
        (["answer", "-p", "none", "--fail-on", "warning"], 1),
    ],
)
def test_fail_on_gates_the_replayed_parser(cli, arguments, code):
    assert cli("replay", *arguments).returncode == code


def test_a_gate_does_not_pass_when_there_was_nothing_to_replay(cli):
    saved = 'data: {"choices": [{"delta": {"tool_calls": [{"function": {"arguments": "{"}}]}}]}\n'
    assert cli("replay", "-", "-p", "qwen3", stdin=saved).returncode == 0
    assert cli("replay", "-", "-p", "qwen3", "--fail-on", "error", stdin=saved).returncode == 2


def test_parsers_part_where_their_text_does_and_not_where_one_only_waits():
    assert streamcheck.replay("answer", [EXAMPLE, "qwen3"]).parsers_part_at is None
    assert streamcheck.replay("unicode", [EXAMPLE, "qwen3"], stream_interval=4).parsers_part_at == 7


def test_it_says_whether_a_parser_reproduces_the_server():
    report = streamcheck.replay("no-parser", ["none", "qwen3"])
    assert [replay.reproduces_server for replay in report.replays] == [True, False]


@pytest.mark.parametrize(
    ("action", "words"),
    [
        ("return {}['key']", "KeyError: 'key' (p.py, line 6)"),
        ("sys.exit(3)", "SystemExit: 3"),
        ("return {'tool_calls': [{'name': 'f'}]}", 'needs "function"'),
        ("return 'text'", "step must return None or a dict"),
        ("return {'contents': text}", "step must return None or a dict"),
        ("return {'content': 5}", "content must be a string"),
    ],
)
def test_an_exception_is_a_finding_and_the_rest_is_not_lost(parser, action, words):
    [replay] = streamcheck.replay("answer", parser(action)).replays
    assert found(replay, "error") == [("parser-crash", "error", 16)]
    assert words in replay.findings[0].message
    assert replay.steps[-1].chunk == 15


def test_the_traceback_is_shown_as_text(cli, parser):
    shown = cli("replay", "answer", "-p", parser("raise ValueError('\\x1b[2J')")).stdout
    assert 'p.py", line 6, in step' in shown
    assert "ValueError: ␛[2J" in shown
    assert "streamcheck_parsers" not in shown


@pytest.mark.parametrize(
    ("action", "words"),
    [
        ("time.sleep(60)", "it hung at chunk 16: killed after 1 s, in step (p.py, line 6)"),
        ("sum(range(10**15))", "it hung at chunk 16"),
        ("os._exit(7)", "its process died at chunk 16: exit code 7"),
    ],
)
def test_a_worker_that_hangs_or_dies_is_reported_and_replaced(cli, parser, action, words):
    arguments = ["-p", parser(action), "-p", EXAMPLE, "--step-timeout", "1", "--format", "json"]
    done = cli("replay", "answer", *arguments)
    assert done.returncode == 2
    assert words in done.stderr
    stuck, example = json.loads(done.stdout)["replays"]
    assert (len(stuck["steps"]), len(example["steps"])) == (0, 24)


def test_what_a_parser_prints_or_reads_harms_nothing(cli, parser):
    spec = parser("print('x' * 200_000); os.write(1, b'y'); sys.stdin.read()", top="print('hello')")
    done = cli("replay", "no-parser", "-p", spec, "--format", "json")
    assert json.loads(done.stdout)["replays"][0]["reproduces_server"]
    assert done.stderr.startswith("hello\nxxx")


def test_a_parser_may_print_bytes_that_are_not_utf_8(cli, parser):
    done = cli("replay", "no-parser", "-p", parser("pass", top="os.write(2, bytes([97, 255]))"))
    assert (done.returncode, done.stderr.strip()) == (0, "a\ufffd")


def test_one_worker_serves_every_file(cli, parser, tmp_path):
    spec = parser("pass", top="open('imports', 'a').write('x')")
    cli("replay", "answer", "calls", "unicode", "-p", spec)
    assert (tmp_path / "imports").read_text() == "x"


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_the_command(parser, tmp_path, how):
    spec = parser("open('stuck', 'w'); time.sleep(60)")
    with start("replay", "answer", "-p", spec, cwd=tmp_path) as process:
        assert eventually((tmp_path / "stuck").exists)
        workers = descendants(process.pid)
        process.send_signal(how)
        assert b"Traceback" not in process.stderr.read()
    assert workers
    assert eventually(lambda: not any(map(running, workers)))


def test_a_trace_has_the_state_and_ends_at_the_return(cli):
    done = cli("replay", "-p", EXAMPLE, "--trace", "16", "--format", "json")
    trace = json.loads(done.stdout)["replays"][0]["trace"]
    assert (trace["before"]["channel"], trace["after"]["channel"]) == ("'reasoning'", "'content'")
    assert [line["number"] for line in trace["lines"]] == [12, 13, 14]
    assert trace["lines"][-1]["returned"] == "{'content': 'e.\\n</thi'}"


def test_the_reference_parser_is_traced_too(cli):
    shown = cli("replay", "-p", "qwen3", "--trace", "19").stdout
    assert "_channel = REASONING → CONTENT" in shown
    assert "\n  step parser.py:" in shown


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-p", "none.py:P"], "none.py: no such file"),
        (["-p", EXAMPLE[:-1]], "did you mean MyParser?"),
        (["-p", "p.py"], "name the class too"),
        (["-p", "broken.py:P"], "cannot load broken.py: SyntaxError"),
        (["-p", "vlm:qwen3"], "did you mean vllm?"),
        (["-p", "vllm"], "name the parsers too"),
        (["-p", "vllm@./nowhere:qwen3"], "not a virtual environment"),
        (["-p", f"vllm@{sys.executable}:qwen3"], "vllm is not installed in"),
        (["-p", "vllm@0.19.1:qwen3"], "before 0.20.0 the chat server does not call parse_delta"),
        (["-p", "qwen3", "--trace", "1"], "chunk 1 has no step: the steps are in chunks 2 to 25"),
        (["--trace", "2"], "needs a --parser"),
    ],
)
def test_bad_specs(refused, tmp_path, arguments, words):
    (tmp_path / "broken.py").write_text("class")
    assert words in refused("replay", *arguments)


@pytest.mark.parametrize(
    ("serving", "words"),
    [
        ("tool_parser.extract_tool_calls_streaming()", "before 0.20.0"),
        ("parser.something_new()", "unsupported API"),
        ("parser.parse_delta()", "unsupported API"),
    ],
)
def test_a_checkout_with_another_api_is_named_with_the_versions_that_work(
    cli, tmp_path, serving, words
):
    chat = tmp_path / "checkout/vllm/entrypoints/openai/chat_completion"
    chat.mkdir(parents=True)
    (chat / "serving.py").write_text(serving)
    (tmp_path / "checkout/vllm/__init__.py").write_text("__version__ = '9.0'")
    done = cli("replay", "-p", "vllm@checkout:qwen3")
    assert done.returncode == 2
    assert all(part in done.stderr for part in ("vLLM 9.0", words, "vLLM 0.20.0 to 0.35.0"))


def test_an_install_says_its_size_first_and_why_it_failed(cli, tmp_path):
    variables = {"STREAMCHECK_CACHE": str(tmp_path), "UV_OFFLINE": "1"}
    done = cli("replay", "-p", "vllm@0.99.0:qwen3", **variables)
    first, last = done.stderr.splitlines()
    assert "about 500 MB" in first
    assert "cannot install vllm 0.99.0" in last
    assert not (tmp_path / "vllm-0.99.0-small/ready").exists()


@needs_response_parser
def test_the_response_parser_of_transformers():
    [replay] = streamcheck.replay("calls", "hf", stream_interval=3).replays
    assert found(replay) == []
    assert [call.name for call in replay.choices[0].tool_calls] == ["get_tide", "get_wind"]
    assert replay.tokenizer == "stand-in"
