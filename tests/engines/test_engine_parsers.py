"""The engines' own parsers, on recordings."""

import json
import os

import pytest
from msgspec.structs import replace

import streamcheck
from streamcheck.analysis.report import to_choice
from streamcheck.analysis.session import Session
from streamcheck.model.request import Request
from tests.processes import descendants
from tests.rig.engines import CACHE, environment, model, sglang, small_environment
from tests.rig.script import call
from tests.streams import MARKERS, WITH_TOOLS, end, found, row, stream

pytestmark = pytest.mark.engine

PLUGIN = """\
from vllm.tool_parsers import ToolParserManager
from vllm.tool_parsers.hermes_tool_parser import Hermes2ProToolParser


@ToolParserManager.register_module("fragile")
class Fragile(Hermes2ProToolParser):
    def extract_tool_calls_streaming(self, *args, **kwargs):
        raise RuntimeError("not today")
"""


def choice_of(replay):
    return to_choice(replay.result.outputs[0])


@pytest.fixture
def through(session, release):
    def replay(source, *names, **what_if):
        specs = [f"vllm@{small_environment(release)}:{each}" for each in names]
        return session.analyse(source, None, session.parsers(specs), **what_if).replays

    return replay


def test_one_replay_shows_which_release_loses_the_text(cli):
    for release in ("0.20.0", "0.35.0"):
        small_environment(release)
    specs = ["vllm@0.20.0:qwen3+hermes", "vllm@0.35.0:qwen3+hermes", "qwen3"]
    arguments = [word for spec in specs for word in ("-p", spec)]
    done = cli(
        "replay", *arguments, "--format", "json", STREAMCHECK_CACHE=str(CACHE), HF_HOME="empty"
    )
    replays = json.loads(done.stdout)["replays"]
    assert [replay["parser"] for replay in replays] == specs
    assert [any(f["rule"] == "lost-text" for f in r["findings"]) for r in replays] == [
        True,
        False,
        False,
    ]
    assert [replay["reproduces_server"] for replay in replays] == [True, False, False]
    assert [replay["tokenizer"] for replay in replays] == ["stand-in", "stand-in", None]


def test_specs_that_share_an_engine_keep_their_own_roles(through):
    replays = through(streamcheck.load("calls"), "qwen3+hermes", "qwen3+none", "hermes", "none")
    assert [r.parser_name.partition(":")[2] for r in replays] == [
        "qwen3+hermes",
        "qwen3+none",
        "none+hermes",
        "none",
    ]
    choices = [choice_of(replay) for replay in replays]
    assert [(bool(c.reasoning), len(c.tool_calls)) for c in choices] == [
        (True, 2),
        (True, 0),
        (False, 2),
        (False, 0),
    ]


def test_the_real_tokenizer_gives_the_same_deltas_as_the_stand_in(through):
    [stand_in] = through(streamcheck.load("broken-call"), "qwen3+hermes")
    [real] = through(streamcheck.load("broken-call", tokenizer=model()), "qwen3+hermes")
    assert (stand_in.tokenizer, real.tokenizer) == ("stand-in", "real")
    assert real.result.findings == stand_in.result.findings != []


def test_steps_follow_the_parsers_adjust_request(through):
    """Hermes keeps special tokens in the text, which matters when its markers are special."""
    opener, body, closer = call("get_tide", port="Oslo").split("\n")
    source = stream(
        row([opener]), row([body]), row([closer]), end(), request=WITH_TOOLS, special=MARKERS[2:]
    )
    hermes, plain = through(source, "none+hermes", "none")
    assert [c.name for c in choice_of(hermes).tool_calls] == ["get_tide"]
    assert [step.text for step in plain.steps[0].items] == ["", body, "", ""]


def test_a_stream_without_its_request_still_gets_its_calls(through):
    source = streamcheck.load("calls")
    source = replace(source, request=Request(known=False))
    [replay] = through(source, "qwen3+hermes")
    assert len(choice_of(replay).tool_calls) == 2


def test_parsers_that_cannot_run_say_why(through, release):
    [harmony] = through(streamcheck.load("calls"), "openai_gptoss+openai")
    assert (
        "does not call parse_delta for Harmony" if release < "0.24" else "pass --tokenizer"
    ) in str(harmony.not_replayed)


def test_a_parser_with_fixed_token_ids_is_refused_without_its_tokenizer(through):
    [hunyuan] = through(streamcheck.load("answer"), "hunyuan_a13b+none")
    assert "fixed token IDs" in str(hunyuan.not_replayed)


def test_an_unknown_name_suggests_the_nearest(through):
    with pytest.raises(streamcheck.StreamcheckError, match=r"did you mean hermes\?"):
        through(None, "qwen3+hermez")


def test_a_trace_shows_vllms_own_lines(through):
    [replay] = through(streamcheck.load("stop-leak"), "qwen3+hermes", trace_chunk=16)
    before, after, lines = replay.trace
    assert before != after
    assert "parse_delta" in {line.function for line in lines}
    assert lines[-1].text.startswith("return ")
    assert lines[-1].depth == 0


def test_a_plugin_from_a_checkout_is_listed_and_its_crash_is_a_finding(cli, release, tmp_path):
    [installed] = environment(release).glob("lib/*/site-packages/vllm")
    (tmp_path / "checkout").mkdir()
    (tmp_path / "checkout/vllm").symlink_to(installed)
    (tmp_path / "plugin.py").write_text(PLUGIN)
    variables = {"VIRTUAL_ENV": str(environment(release))}
    listed = cli("parsers", "--engine", "vllm", "--plugin", "plugin.py", **variables).stdout
    assert {"fragile", "hermes", "deepseek_r1"} < {line.split()[0] for line in listed.splitlines()}
    arguments = ["calls", "-p", "vllm@checkout:qwen3+fragile", "--plugin", "plugin.py"]
    done = cli("replay", *arguments, "--fail-on", "error", "--format", "json", **variables)
    crash = json.loads(done.stdout)["replays"][0]["findings"][0]
    assert (done.returncode, crash["rule"]) == (1, "parser-crash")
    assert "checkout/vllm/parser" in crash["traceback"]
    assert "not today" in crash["message"]


def test_sglang_replays_tool_calls(cli):
    spec = f"sglang@{sglang()}:qwen3+qwen"
    done = cli("replay", "calls", "-p", spec, "--format", "json")
    [choice] = json.loads(done.stdout)["replays"][0]["choices"]
    assert choice["reasoning"].strip() == "That depends on both tide and wind."
    assert [(c["name"], json.loads(c["arguments"])) for c in choice["tool_calls"]] == [
        ("get_tide", {"port": "Vigo"}),
        ("get_wind", {"area": "Biscay"}),
    ]


def test_a_reload_reads_an_edited_plugin_in_the_same_process(release, tmp_path):
    plugin = tmp_path / "plugin.py"
    plugin.write_text(PLUGIN)
    specs = [f"vllm@{small_environment(release)}:qwen3+fragile"]
    with Session([str(plugin)]) as session:
        [before] = session.analyse(streamcheck.load("calls"), None, session.parsers(specs)).replays
        workers = descendants(os.getpid())
        fixed = "return super().extract_tool_calls_streaming(*args, **kwargs)"
        plugin.write_text(PLUGIN.replace('raise RuntimeError("not today")', fixed))
        session.pool.forget_parsers()
        [after] = session.analyse(streamcheck.load("calls"), None, session.parsers(specs)).replays
        assert descendants(os.getpid()) == workers
    assert "parser-crash" in {rule for rule, *_ in found(before.result)}
    assert (found(after.result), len(choice_of(after).tool_calls)) == ([], 2)


def test_a_plugin_that_uses_torch_runs_in_the_full_install(cli, tmp_path):
    """It catches every error, so in the small install it would quietly send other deltas."""
    environment("0.35.0")
    body = """try:
            import torch
            answer = str(int(torch.ones(3).sum()))
        except Exception:
            answer = "wrong"
        raise RuntimeError(answer)"""
    (tmp_path / "plugin.py").write_text(PLUGIN.replace('raise RuntimeError("not today")', body))
    arguments = ["-p", f"vllm@{small_environment('0.35.0')}:qwen3+fragile", "--plugin", "plugin.py"]
    done = cli("replay", "calls", *arguments, "--format", "json", STREAMCHECK_CACHE=str(CACHE))
    assert "needs torch.ones, which the small install leaves out" in done.stderr
    assert "RuntimeError: 3" in json.loads(done.stdout)["replays"][0]["findings"][0]["message"]
