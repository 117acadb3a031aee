"""The `capture` command, against a server on loopback."""

import base64
import json
import shutil
import signal
import socket
import stat
import threading
from contextlib import closing

import pytest

import streamcheck
from streamcheck.capture.address import parse_address
from streamcheck.capture.remote import RemoteCapture
from streamcheck.capture.secrets import Secrets
from streamcheck.capture.server import Server
from tests.processes import start
from tests.rig.script import TOOLS
from tests.streams import FAMILIES, found, sse

KEY = "sk-test-0123456789abcdef"
CHAT = "/v1/chat/completions"


def records(path, record_type):
    lines = [json.loads(line) for line in path.read_bytes().splitlines()]
    return [line for line in lines if line["type"] == record_type]


def data_of(record):
    return base64.b64decode(record["base64"]) if "base64" in record else record["text"].encode()


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.jsonl"


@pytest.fixture
def capture(cli, server, out):
    def run(*arguments, **variables):
        done = cli("capture", "Hi", "--url", server.url, "-o", out, *arguments, **variables)
        assert done.returncode == 0, done.stderr
        return done

    return run


def assert_replays_cleanly(path, server):
    """The recording must have no findings, and enough token data for the rules that need it."""
    report = streamcheck.replay(path, "none")
    assert found(report) == []
    assert "lost-text" not in {skip.rule for skip in report.skipped}
    assert "".join(step.text for step in report.replays[0].steps) == server.reply


def test_capture_needs_only_the_url_and_records_every_byte(cli, server, tmp_path):
    server.write_size = 7  # So that reads end inside characters.
    done = cli("capture", "Hi", OPENAI_BASE_URL=server.url.removeprefix("http://"))
    [path] = tmp_path.glob("capture-*.jsonl")
    assert done.returncode == 0
    assert path.name in done.stdout
    assert "C 🦀" in done.stdout.replace("␣", "")
    wire = records(path, "wire")
    assert b"".join(map(data_of, wire)) == server.sent_bytes
    assert [record["at"] for record in wire] == sorted(record["at"] for record in wire)
    assert records(path, "request")[0]["body"] == server.chat_bodies()[0]
    assert records(path, "streamcheck")[0]["server_version"] == "9.9"
    assert records(path, "end")[0]["by"] == "server"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert_replays_cleanly(path, server)


def test_load_recording_equals_loading_the_file(server, out):
    address = parse_address(server.url)
    secrets = Secrets(headers={}, url=address.base, body={})
    with closing(Server(address, headers={}, timeout=30, secrets=secrets)) as client:
        capture = RemoteCapture(
            server=client,
            body={"messages": []},
            recorded_model=None,
            path=out,
            overwrite=False,
            families=FAMILIES,
            tokenizer=None,
            server_parser="qwen3",
            record_twin=True,
            show_chunks=lambda *_: None,
            notify=print,
            stop=threading.Event(),
        )
        assert capture.run()
    assert capture.load_recording() == streamcheck.load(out)


def test_the_options_reach_the_request(capture, server, tmp_path):
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS), encoding="utf-16")
    (tmp_path / "body.json").write_text('{"seed": 1, "top_p": 1, "stream": false, "user": "u"}')
    capture(
        *("--request", "body.json", "--model", "other", "--system", "Be brief."),
        *("--tools", "tools.json", "--tool-choice", "get_tide", "--stop", "A", "--stop", "B"),
        *("--temperature", "0", "--top-p", "0.5", "--max-tokens", "99", "-H", "X-Team: blue"),
        *("--extra", "min_p=0.1", "--extra", "role=plain", "--extra", '{"a": {"b": false}}'),
    )
    assert server.chat_bodies() == [
        {
            "model": "other",
            "messages": [
                {"role": "system", "content": "Be brief."},
                {"role": "user", "content": "Hi"},
            ],
            "tools": TOOLS,
            "tool_choice": {"type": "function", "function": {"name": "get_tide"}},
            "stop": ["A", "B"],
            **{"temperature": 0, "top_p": 0.5, "max_tokens": 99, "seed": 1, "user": "u"},
            **{"min_p": 0.1, "role": "plain", "a": {"b": False}},
            **{"stream": True, "return_token_ids": True, "stream_options": {"include_usage": True}},
        }
    ]
    assert {headers["X-Team"] for _, headers, _ in server.requests} == {"blue"}


def test_a_refused_request_is_sent_again_without_return_token_ids(capture, server, out):
    server.refused_fields = ["return_token_ids"]
    assert "refused return_token_ids" in capture().stderr
    assert ["return_token_ids" in body for body in server.chat_bodies()] == [True, False]
    assert records(out, "request")[0]["body"] == server.chat_bodies()[1]
    assert streamcheck.check(out).choices[0].content == server.reply


def test_the_twin_and_the_parser_config_are_recorded(capture, server, out):
    capture("--twin", "--temperature", "0", "--server-parser", "qwen3+none")
    assert [body["stream"] for body in server.chat_bodies()] == [True, False]
    report = streamcheck.check(out)
    assert (report.server_parser, report.server_parser_inferred) == ("qwen3+none", False)
    assert "twin-mismatch" not in {skip.rule for skip in report.skipped}


def test_token_bytes_come_from_the_tokenizer_option(capture, server, out, tokenizer_folder):
    capture("--tokenizer", tokenizer_folder)
    assert {record["source"] for record in records(out, "tokens")} == {"tokenizer small"}
    assert str(tokenizer_folder) not in out.read_text()
    assert_replays_cleanly(out, server)


def test_token_bytes_come_from_the_served_model_without_running_its_code(
    capture, server, out, tokenizer_folder, tmp_path
):
    server.root = str(shutil.copytree(tokenizer_folder, tmp_path / "named"))
    (tmp_path / "named/own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "auto_map": {"AutoTokenizer": ["own.T", "own.T"]},
    }
    (tmp_path / "named/tokenizer_config.json").write_text(json.dumps(settings))
    capture(stdin="y\n")
    assert not (tmp_path / "ran").exists()
    assert {record["source"] for record in records(out, "tokens")} == {"tokenizer named"}
    assert_replays_cleanly(out, server)


def test_a_tokenizer_that_disagrees_with_the_server_is_skipped(
    capture, server, out, tokenizer_folder, tmp_path
):
    server.root = str(shutil.copytree(tokenizer_folder, tmp_path / "named"))
    file = tmp_path / "named/tokenizer.json"
    file.write_text(
        file.read_text(encoding="utf-8").replace("<think>", "<ponder>"), encoding="utf-8"
    )
    capture()
    assert {record["source"] for record in records(out, "tokens")} == {"the server's /detokenize"}
    assert_replays_cleanly(out, server)


def test_token_ids_are_recorded_even_if_their_bytes_are_unknown(
    capture, server, out, tokenizer_folder
):
    server.routes["/tokenize"] = 404, {"detail": "Not Found"}
    assert "pass --tokenizer" in capture().stderr
    assert "--tokenizer" in {s.rule: s.why for s in streamcheck.check(out).skipped}["lost-text"]
    assert_replays_cleanly(streamcheck.load(out, tokenizer=tokenizer_folder), server)


def test_a_file_is_overwritten_only_with_force_and_once_the_stream_has_begun(
    capture, refused, server, out
):
    out.write_text("mine")
    assert "--force" in refused("capture", "Hi", "--url", server.url, "-o", out)
    server.routes[CHAT] = 500, {"message": "no"}
    refused("capture", "Hi", "--url", server.url, "-o", out, "--force")
    assert out.read_text() == "mine"
    del server.routes[CHAT]
    capture("--force")
    assert_replays_cleanly(out, server)


@pytest.mark.parametrize(
    ("path", "answer", "message"),
    [
        (CHAT, (404, {"error": {"message": "No such\nmodel."}}), "HTTP 404: No such model."),
        (CHAT, (400, {"object": "error", "message": "Too long"}), "HTTP 400: Too long"),
        (CHAT, (502, b"<h1>Bad \x1b[31mgateway</h1>", "text/html"), "Bad ␛[31mgateway"),
        (CHAT, (200, {"object": "chat.completion", "choices": []}), "a non-streamed reply"),
        (CHAT, (200, b"<html>", "text/html"), "did not stream"),
        (CHAT, (200, b"<html>", "text/event-stream"), "did not stream"),
        ("/v1/models", (401, {"error": "Unauthorized"}), "OPENAI_API_KEY"),
        ("/v1/models", (200, {"data": []}), "pass --model"),
    ],
)
def test_a_server_failure_is_reported_in_one_line(refused, server, out, path, answer, message):
    server.routes[path] = answer
    assert message in refused("capture", "Hi", "--url", server.url, "-o", out)
    assert not out.exists()


def test_a_refused_connection_is_reported_in_one_line(refused):
    with socket.socket() as reserved:  # Bound but not listening, so the port refuses connections.
        reserved.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{reserved.getsockname()[1]}"
        assert "cannot connect" in refused("capture", "Hi", "--url", url)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "PROMPT"),
        (["Hi", "--tools", "none.json"], "no such file"),
        (["Hi", "--extra", "a={"], "not valid JSON"),
        (["Hi", "--header", KEY], "Name: value"),
        (["Hi", "-H", "Authorization:", "Bearer", KEY], "quote what has spaces"),
        (["Hi", "--tool-choice", "requried"], "did you mean required?"),
        (["Hi", "--timeout", "nan"], "--timeout"),
        (["Hi", "--server-parser", "qwem3"], "did you mean qwen3?"),
        (["Hi", "--tokenizer", "./none"], "no such folder"),
        (["Hi", "-o", "none/out.jsonl"], "no folder"),
    ],
)
def test_bad_options_are_refused_before_the_request(refused, server, arguments, message):
    line = refused("capture", "--url", server.url, *arguments)
    assert message in line
    assert KEY not in line
    assert server.chat_bodies() == []


def test_no_key_is_recorded_or_shown_even_if_the_server_repeats_it(cli, refused, server, out):
    keys = [KEY, "header-key-12345", "query-key-12345", "body-key-12345"]
    arguments = ["capture", "Hi", "--url", f"{server.url}/v1?api_key={keys[2]}", "-o", out]
    arguments += [
        "-H",
        f"X-Api-Key: {keys[1]}",
        "--extra",
        json.dumps({"more": {"api_key": keys[3]}}),
        "--twin",
    ]
    echo = {"error": {"message": f"Wrong: {' '.join(keys)}"}}
    server.routes[CHAT] = 401, echo
    server.routes["/version"] = 200, {"version": KEY}
    error_line = refused(*arguments, OPENAI_API_KEY=KEY)
    server.routes[CHAT] = 200, sse(echo), "text/event-stream"
    done = cli(*arguments, OPENAI_API_KEY=KEY)
    assert server.requests[-1].headers["Authorization"] == f"Bearer {KEY}"
    for text in (error_line, done.stdout + done.stderr, out.read_text()):
        assert "Wrong: [redacted]" in text
        assert not [key for key in keys if key in text]


@pytest.mark.parametrize("key", ["EMPTY", "anything", "lm-studio", "sk-no-key-required"])
def test_a_placeholder_key_is_not_masked_in_the_request(capture, out, key):
    capture("--system", f"Say {key}.", OPENAI_API_KEY=key)
    assert records(out, "request")[0]["body"]["messages"][0]["content"] == f"Say {key}."


@pytest.mark.parametrize(("failure", "message"), [("drop", "broke off"), ("hang", "timed out")])
def test_a_stream_that_breaks_off_is_kept(capture, server, out, failure, message):
    server.failure = failure
    assert message in capture("--timeout", "1").stdout
    assert b"".join(map(data_of, records(out, "wire"))) == server.sent_bytes
    assert found(streamcheck.check(out)) == [("aborted", "error", 3)]


@pytest.mark.parametrize(
    ("stop_signal", "code", "severity"),
    [(signal.SIGINT, 130, "note"), (signal.SIGKILL, -9, "warning")],
)
def test_an_interrupted_capture_holds_all_that_arrived(server, out, stop_signal, code, severity):
    server.failure = "hang"
    with start("capture", "Hi", "--url", server.url, "-o", out) as process:
        # The third row is shown while the stream still hangs, which is what "live" means.
        assert any(line.split()[:1] == [b"3"] for line in process.stdout)
        process.send_signal(stop_signal)
        assert (process.wait(30), process.stderr.read()) == (code, b"")
    assert b"".join(map(data_of, records(out, "wire"))) == server.sent_bytes
    report = streamcheck.check(out)
    assert found(report, "error", "warning", "note") == [("aborted", severity, 3)]
    assert "lost-text" not in {skip.rule for skip in report.skipped}


def test_the_recording_is_complete_even_if_stdout_is_closed(server, out):
    with start("capture", "Hi", "--url", server.url, "-o", out) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait(30)) == (b"", 0)
    assert_replays_cleanly(out, server)


def test_many_prompts_give_a_recording_each(cli, server, tmp_path):
    lines = [
        "One",
        "",
        '"Two\\nlines"',
        '{"messages": [{"role": "user", "content": "Three"}], "seed": 3}',
    ]
    (tmp_path / "prompts").write_text("\r\n".join(lines), encoding="utf-8-sig")
    done = cli("capture", "--prompts", "prompts", "--url", server.url, "-o", "a/b", "--stop", "X")
    assert done.returncode == 0
    assert [
        (b["messages"][0]["content"], b["stop"], b.get("seed")) for b in server.chat_bodies()
    ] == [
        ("One", ["X"], None),
        ("Two\nlines", ["X"], None),
        ("Three", ["X"], 3),
    ]
    assert sorted(path.name for path in (tmp_path / "a/b").iterdir()) == [
        "001.jsonl",
        "003.jsonl",
        "004.jsonl",
    ]


def test_a_cache_key_is_not_masked_and_a_copied_content_length_is_ignored(capture, server, out):
    capture("--extra", "prompt_cache_key=Good morning", "-H", "Content-Length: 3")
    assert records(out, "request")[0]["body"]["prompt_cache_key"] == "Good morning"


@pytest.mark.parametrize("line", [b'{"messages": [', b"caf\xe9", b'[{"role": "user"}]'])
def test_a_bad_line_is_named_before_any_prompt_is_sent(refused, server, tmp_path, line):
    (tmp_path / "prompts").write_bytes(b"One\n" + line)
    assert "prompts, line 2" in refused("capture", "--prompts", "prompts", "--url", server.url)
    assert server.requests == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "vllm is not in the active environment"), (["--twin"], "--twin is for a server")],
)
def test_local_refuses_a_missing_engine_and_server_options(refused, arguments, message):
    assert message in refused("capture", "Hi", "--local", "model", *arguments, PATH="")
