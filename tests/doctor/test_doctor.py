"""`doctor` against a mock server. tests/engines/test_doctor.py has the real ones."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
import time
from itertools import count
from pathlib import Path
from xml.etree import ElementTree

import pytest

from streamcheck.doctor import probes
from tests.doctor.probed_server import NO_TOOL_PARSER, ProbedServer
from tests.rig.probe_replies import PROBE_REPLIES

NAMES = [probe.name for probe in probes.PROBES]
WITH_TOOLS = {probe.name for probe in probes.PROBES if "tools" in probe.request}
KEY = "sk-0123456789abcdefghij"


@pytest.fixture
def server(tokenizer):
    with ProbedServer(tokenizer) as mock:
        threading.Thread(target=mock.serve_forever, args=(0.01,), daemon=True).start()
        yield mock
        mock.released.set()
        mock.shutdown()


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@pytest.fixture
def doctor(cli, server):
    def run(*arguments, code=0, **variables):
        done = cli("doctor", server.url, "--format", "json", *arguments, **variables)
        assert done.returncode == code, done
        return json.loads(done.stdout) | {"stderr": done.stderr}

    return run


def having(status, report):
    return {p["name"]: p["detail"] for p in report["probes"] if p["status"] == status}


def stop_holds_back(body):
    return "stop" in body and not body.get("include_stop_str_in_output")


def test_a_healthy_server_gets_the_announced_requests(doctor, server, temporary):
    server.seconds_per_reply = 0.05
    report = doctor()
    assert list(having("pass", report)) == NAMES
    assert (report["findings"], report["diagnoses"]) == ([], [])
    assert (report["server"], report["model"], report["family"]) == ("vLLM 9.9", "mock", "qwen3")
    bodies = server.chat_bodies()
    assert f"Sending {len(bodies)} requests of at most 1,024 tokens each, 3 at" in report["stderr"]
    assert max(body["max_tokens"] for body in bodies) == 1024
    assert server.most_at_once in (2, 3)
    assert [each.path for each in server.requests].count("/v1/models") == 1
    assert not any(probe["recording"] for probe in report["probes"])
    assert not any(temporary.iterdir())

    [cut] = [body["max_tokens"] for body in bodies if body["max_tokens"] < 1024]
    generated = server.tokenizer.encode(server.replies[probes.FORECAST]).ids[:cut]
    assert re.search(r'"arguments": \{[^}]*$', server.tokenizer.decode(generated))


def test_one_cause_is_one_diagnosis_and_its_fixes_are_tried(doctor, cli, server, temporary):
    server.holds_back = stop_holds_back
    report = doctor(code=1)
    assert list(having("fail", report)) == ["stop-string", "stop-string-call"]
    [diagnosis] = report["diagnoses"]
    assert (diagnosis["layer"], diagnosis["probes"]) == ("parser", list(having("fail", report)))
    assert diagnosis["findings"] == list(range(len(report["findings"])))
    assert {finding["probe"] for finding in report["findings"]} == set(diagnosis["probes"])
    verified = [fix["request"] for fix in diagnosis["fixes"] if fix["verified"] == "live"]
    assert verified == [{"include_stop_str_in_output": True}, {"stop": None}]
    assert sum("include_stop_str_in_output" in body for body in server.chat_bodies()) == 2

    kept = [probe["recording"] for probe in report["probes"] if probe["recording"]]
    assert sorted(map(Path, kept)) == sorted(temporary.glob("*/*"))
    assert "marker-leak" in cli("replay", kept[0]).stdout


def test_a_fix_that_does_not_work_is_said_so_and_comes_last(cli, doctor, server):
    server.holds_back = lambda body: "stop" in body
    fixes = doctor(code=1)["diagnoses"][0]["fixes"]
    assert (fixes[0]["request"], fixes[0]["verified"]) == ({"stop": None}, "live")
    assert (fixes[-1]["request"], fixes[-1]["verified"]) == (
        {"include_stop_str_in_output": True},
        None,
    )
    assert [trial["worked"] for trial in fixes[-1]["trials"]] == [False, False]
    text = cli("doctor", server.url).stdout
    assert re.search(r"(?m)^  content +⟪.*think>", text)
    assert re.search(r"(?s)Remove the stop.*\(verified on.*include_stop.*did\s+not\s+work", text)
    assert text.splitlines()[-1] == "1 fault found. Probes: 2 failed, 13 passed."


def test_repeat_gives_rates(cli, server):
    turns = count()
    server.holds_back = lambda body: (
        stop_holds_back(body) and "tools" not in body and next(turns) == 1
    )
    done = cli("doctor", server.url, "--repeat", 3, "--concurrency", 1, "-o", "out")
    assert done.returncode == 1
    assert re.search(r"(?m)^fail 1/3 +stop-string ", done.stdout)
    assert re.search(r"(?m)^pass 3/3 +stop-string-call$", done.stdout)
    assert "streamcheck replay out/stop-string.2.jsonl" in done.stdout
    assert "worked on stop-string (3 of 3)" in done.stdout
    assert ("Sending 51 requests" in done.stderr, server.most_at_once) == (True, 1)


def test_what_the_model_did_not_do_is_inconclusive(doctor, server):
    call = server.replies[probes.FORECAST]
    server.replies |= {
        probes.COMPARISON: "It is 17 times 3.",
        probes.COLOUR: server.replies[probes.CAPITAL],
        probes.FORECAST: "I have no window.",
        probes.TWO_THINGS: call,
        probes.WEATHER: call.replace('"city"', '"town"'),
        probes.WIDE_TEXT: "I only know ASCII.",
    }
    report = doctor()
    reasons = having("inconclusive", report)
    assert "city" in reasons.pop("tool-result")
    assert reasons == {
        "reasoning-on": "the reply has no reasoning",
        "reasoning-off": "the model reasoned anyway",
        "parallel-calls": "the model made only one call",
        "wide-characters": "the model wrote no wide character",
        "token-limit": "not sent: the call probe got no call to truncate",
        **dict.fromkeys(["call", "twin-call"], "the model called no tool"),
    }
    assert (having("fail", report), report["findings"], report["diagnoses"]) == ({}, [], [])


def test_our_own_token_limit_is_no_fault_of_the_server(doctor, server):
    report = doctor("--max-tokens", 5)
    assert "limit of 5 tokens first (see --max-tokens)" in having("inconclusive", report)["json"]
    assert (having("fail", report), report["diagnoses"]) == ({}, [])
    assert {body["max_tokens"] for body in server.chat_bodies()} == {5}


def test_a_warning_fails_a_probe_but_only_an_error_fails_the_command(doctor, server):
    server.parses_reasoning = False
    server.replies[probes.AS_JSON] = PROBE_REPLIES[probes.AS_JSON][-1]
    report = doctor()
    assert having("fail", report)["answer"] == "not-separated"
    assert report["diagnoses"][0]["fixes"][0]["flags"] == ["--reasoning-parser", "qwen3"]
    doctor("--fail-on", "warning", code=1)


def test_a_refusal_is_recorded_and_diagnosed(doctor, cli, server):
    server.refuse = lambda body: "tools" in body and (400, NO_TOOL_PARSER)
    report = doctor("-o", "out", code=1)
    assert set(having("fail", report)) == WITH_TOOLS - {"token-limit"}
    [diagnosis] = report["diagnoses"]
    assert diagnosis["layer"] == "server-config"
    assert "--enable-auto-tool-choice" in diagnosis["fixes"][0]["text"]
    replayed = cli("replay", "out/call.jsonl")
    assert (replayed.returncode, "tool choice requires" in replayed.stdout) == (0, True)


def test_an_unsupported_field_is_inconclusive_and_a_crash_fails(doctor, server):
    server.refuse = lambda body: (
        ("stop" in body and (400, "Unsupported parameter: 'stop'"))
        or ("response_format" in body and (500, "Internal \x1b[2J error"))
    )
    report = doctor(code=1)
    assert having("fail", report) == {"json": "refused with HTTP 500"}
    assert having("inconclusive", report) == dict.fromkeys(
        ["stop-string", "stop-string-call"], "refused with HTTP 400: Unsupported parameter: 'stop'"
    )


def test_the_requests_adapt_to_a_strict_server(doctor, server):
    def refuse(body):
        if "max_tokens" in body:
            return 400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead."
        if body["max_completion_tokens"] > 300:
            return 400, "This model's maximum context length is 400 tokens."
        unknown = [name for name in ("temperature", "chat_template_kwargs") if name in body]
        return unknown and (400, f"Unknown parameter: {unknown[0]}")

    server.refuse = refuse
    report = doctor()
    assert list(having("pass", report)) == NAMES
    assert "a limit of 256 tokens and no temperature" in report["stderr"]
    assert {body.get("reasoning_effort") for body in server.chat_bodies()} == {None, "low", "none"}


@pytest.mark.parametrize("varies", [False, True])
def test_without_ids_a_twin_counts_only_if_the_server_repeats_itself(cli, server, varies):
    numbers = count()
    server.sends_ids = False
    server.rewrite = lambda body, reply: reply.replace(
        "no search", f"{next(numbers) if varies else body['stream']} searches"
    )
    text = cli("doctor", server.url).stdout
    assert re.search(rf"(?m)^{'inconclusive' if varies else 'fail'} +twin ", text)
    assert "the text could not be checked against its tokens" in text.splitlines()[-1]


def test_a_connection_that_llama_cpp_streamed_on_is_not_used_again(cli, server):
    """It closes that connection with no warning, which loses a request that is already on it."""
    server.routes["/v1/models"] = (200, {"data": [{"id": "mock", "owned_by": "llamacpp"}]})
    server.routes["/detokenize"] = server.routes["/apply-template"] = (404, {})
    cli("doctor", server.url, "--max-tokens", 5)
    streams = [each for each in server.requests if (each.body or {}).get("stream")]
    assert {each.headers["Connection"] for each in streams} == {"close"}


def test_after_a_429_nothing_is_sent_until_the_pause_is_over(doctor, server):
    turns = count()
    server.refuse = lambda body: next(turns) == 2 and (429, "Slow down", {"Retry-After": "1"})
    report = doctor("--concurrency", 1)
    assert list(having("pass", report)) == NAMES
    assert server.times[3] - server.times[2] >= 1
    assert "429: waiting 1 s" in report["stderr"]


def test_a_pause_beyond_the_timeout_ends_the_sending(doctor, server):
    turns = count()
    server.refuse = lambda body: next(turns) > 1 and (429, "Quota", {"Retry-After": "3600"})
    report = doctor("--concurrency", 1, code=2)
    assert (list(having("pass", report)), len(server.times)) == (NAMES[:2], 3)
    assert "it asks to wait 3,600 s" in having("inconclusive", report)["json"]


def test_the_users_prompts_are_probes_too(doctor, server, tmp_path):
    server.holds_back = lambda body: body.get("stop") == ["END OF TEXT"] and stop_holds_back(body)
    request = {"messages": [{"role": "user", "content": probes.CAPITAL}], "stop": ["END OF TEXT"]}
    line = json.dumps(request | {"model": "other", "max_tokens": 2000})
    (tmp_path / "prompts").write_text(f"Hello\r\n\r\n{line}\r\n", encoding="utf-16")
    report = doctor("--prompts", "prompts", "--concurrency", 1, code=1)
    assert (list(having("fail", report)), "prompt-1" in having("pass", report)) == (
        ["prompt-3"],
        True,
    )
    assert report["diagnoses"][0]["fixes"][0]["verified"] == "live"
    assert "19 requests of at most 2,000 tokens" in report["stderr"]
    [hello] = [body for body in server.chat_bodies() if body["messages"][0]["content"] == "Hello"]
    assert (hello["max_tokens"], "temperature" in hello) == (1024, False)
    assert {body["model"] for body in server.chat_bodies()} == {"mock"}


def test_the_key_is_sent_and_never_kept(doctor, server, tmp_path):
    server.refuse = lambda body: "stop" in body and (500, f"failed for the key {KEY}")
    report = doctor("-o", "out", "-H", "X-Team: a", "-m", "big", code=1, OPENAI_API_KEY=KEY)
    sent = {(each.headers["authorization"], each.headers["x-team"]) for each in server.requests}
    assert (sent, report["model"]) == ({(f"Bearer {KEY}", "a")}, "big")
    kept = [path.read_text() for path in (tmp_path / "out").iterdir()]
    assert len(kept) == len(NAMES)
    assert KEY not in json.dumps(report) + "".join(kept)


def test_recordings_are_replaced_only_with_force(doctor, refused, server, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/json.jsonl").write_text("mine")
    assert "out/json.jsonl exists" in refused("doctor", server.url, "-o", "out")
    assert "it is a file" in refused("doctor", server.url, "-o", "out/json.jsonl")
    assert not server.requests
    assert doctor("-o", "out", "--force")["probes"][0]["recording"] == "out/answer.jsonl"


def test_a_server_that_takes_no_request_is_an_error(cli, refused, server, temporary):
    assert "OPENAI_BASE_URL" in refused("doctor")
    server.refuse = lambda body: (401, "No key")
    done = cli("doctor", OPENAI_BASE_URL=f"{server.url}/v1")
    assert (done.returncode, done.stdout, len(server.times)) == (2, "", 1)
    assert "set OPENAI_API_KEY" in done.stderr.splitlines()[-1]
    assert not any(temporary.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="it sends SIGINT")
def test_ctrl_c_shows_what_is_known_without_waiting_for_the_server(server):
    def refuse(body):
        server.seconds_per_reply = 600 * (len(server.times) > 1)

    server.refuse = refuse
    command = [sys.executable, "-m", "streamcheck", "doctor", server.url]
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as running:
        while len(server.times) < 4 and running.poll() is None:
            time.sleep(0.02)
        running.send_signal(signal.SIGINT)
        text = running.communicate(timeout=60)[0]
    assert running.returncode == 130
    assert text.splitlines()[-1].startswith("Not fully checked. Probes: 1 passed, 14 inconclusive.")


@pytest.mark.parametrize(
    ("typed", "suggested"),
    [
        ("localhost:8000", "localhost:8000"),
        ("10.0.0.7", "10.0.0.7"),
        (f"https://me:{KEY}@example.com/api/v1?key={KEY}", "https://example.com/api/v1"),
        ("example.com/v1/chat/completions", "example.com/v1/chat/completions"),
    ],
)
def test_check_points_an_address_to_doctor(refused, typed, suggested):
    line = refused("check", typed)
    assert (line.endswith(f"run streamcheck doctor {suggested}"), KEY in line) == (True, False)


def test_the_address_may_be_given_as_url_but_only_once(cli, refused, server):
    assert json.loads(cli("doctor", "--url", server.url, "--format", "json").stdout)["probes"]
    assert "once" in refused("doctor", server.url, "--url", server.url)


def test_a_missing_file_is_not_taken_for_an_address(refused):
    assert "no such file" in refused("check", "streams/reply.v1.jsonl")


def test_a_baseline_accepts_only_the_known_fault(doctor, cli, server):
    server.holds_back = stop_holds_back
    findings = doctor("--baseline", "known.json")["findings"]
    assert {finding["known"] for finding in findings if finding["severity"] != "note"} == {True}
    server.refuse = lambda body: "response_format" in body and (500, "<no>")
    done = cli("doctor", server.url, "--baseline", "known.json", "--format", "junit")
    cases = ElementTree.fromstring(done.stdout).iter("testcase")
    assert {case.get("name"): case[0].tag for case in cases if len(case)} == {
        "stop-string": "skipped",
        "stop-string-call": "skipped",
        "json": "failure",
    }
    assert done.returncode == 1


def test_unchecked_text_can_fail_the_run(cli, server):
    server.routes["/tokenize"] = server.routes["/detokenize"] = 404, {}
    done = cli("doctor", server.url, "--fail-unchecked", "--format", "github")
    assert done.returncode == 1
    assert "::error title=streamcheck text-unchecked::" in done.stdout
