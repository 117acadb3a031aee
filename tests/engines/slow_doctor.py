"""`doctor` on wrong flags, with a real model, and behind a real gateway.

They take too long for CI. Run them with `uv run pytest -m engine tests/engines/slow_doctor.py`.
"""

from functools import partial

import pytest

from tests.engines.doctoring import (
    BOTH_WRONG,
    REASONING_PARSER,
    STOP_FIXES,
    first_flags,
    having,
    layers,
    run_doctor,
    tool_parser,
    verified,
)
from tests.rig.engines import BOTH_PARSERS, model, real_model, serving
from tests.rig.gateway import KEY, serving_litellm

pytestmark = pytest.mark.engine


@pytest.fixture
def doctor(cli):
    return partial(run_doctor, partial(cli, OPENAI_API_KEY=KEY))


def serving_real_model(release, *flags):
    return serving(release, *flags, "--max-model-len", "4096", folder=real_model())


def test_vllm_with_a_wrong_tool_parser(doctor):
    with serving("0.35.0", *REASONING_PARSER, *tool_parser("llama3_json")) as url:
        report = doctor(url)
        # The parser also swallows the JSON answer, which without tokens looks like another fault.
        assert layers(doctor(url, "--api", "responses")) == ["server-config"]
    [diagnosis] = report["diagnoses"]
    assert (diagnosis["layer"], first_flags(diagnosis)) == ("server-config", tool_parser("hermes"))
    assert {"answer", "tool-result", "stop-string", "twin"} <= having("pass", report)


def test_vllm_with_no_tool_parser(doctor):
    with serving("0.35.0", *REASONING_PARSER) as url:
        reports = [doctor(url), doctor(url, "--api", "responses")]
    for [diagnosis] in (report["diagnoses"] for report in reports):
        assert "no tool parser" in diagnosis["summary"]
        assert diagnosis["layer"] == "server-config"
        assert first_flags(diagnosis) == tool_parser("hermes")


def test_vllm_with_no_reasoning_parser(doctor):
    with serving("0.35.0", *tool_parser("hermes")) as url:
        report = doctor(url)
    [diagnosis] = report["diagnoses"]
    assert (diagnosis["layer"], first_flags(diagnosis)) == ("server-config", REASONING_PARSER)
    assert "reasoning-off" in having("pass", report)


def test_litellm_in_front_of_vllm(shared_vllm, doctor, tmp_path):
    aliases = {"plain": {}, "merged": {"merge_reasoning_content_in_choices": True}}
    upstream = shared_vllm("0.35.0", *BOTH_PARSERS)
    with serving_litellm(tmp_path, upstream, model().name, **aliases) as url:
        plain, merged = (doctor(url, "--model", alias) for alias in aliases)
    assert (having("fail", plain), having("inconclusive", plain)) == ({"stop-string-call"}, set())
    assert (layers(plain), verified(plain["diagnoses"][0])) == (["parser"], STOP_FIXES)
    by_layer = {diagnosis["layer"]: diagnosis for diagnosis in merged["diagnoses"]}
    assert sorted(layers(merged)) == ["gateway", "parser"]
    assert "merge_reasoning_content_in_choices" in by_layer["gateway"]["fixes"][0]["text"]
    assert verified(by_layer["parser"]) == STOP_FIXES


def test_the_real_model_with_the_right_parser(doctor, tmp_path):
    """vLLM 0.35.0's stop-string fault needs a reasoning parser, and this model does not reason."""
    with serving_real_model("0.35.0", *tool_parser("hermes")) as url:
        reports = [doctor(url)]
        with serving_litellm(tmp_path, url, real_model().name, plain={}) as gateway:
            reports.append(doctor(gateway))
    for report in reports:
        assert (report["diagnoses"], having("inconclusive", report)) == ([], {"reasoning-on"})


@pytest.mark.parametrize("flags", [tool_parser("llama3_json"), ()], ids=["wrong", "none"])
def test_the_real_model_without_its_parser(doctor, flags):
    with serving_real_model("0.35.0", *flags) as url:
        [diagnosis] = doctor(url)["diagnoses"]
    assert diagnosis["layer"] == "server-config"
    assert first_flags(diagnosis) in (tool_parser("hermes"), tool_parser("granite4"))


def test_the_real_model_on_the_older_release(doctor):
    with serving_real_model("0.20.0", *tool_parser("hermes")) as url:
        report = doctor(url)
    assert [(f["probe"], f["rule"]) for f in report["findings"]] == [
        ("token-limit", "finish-reason")
    ]


def test_vllm_with_a_wrong_tool_parser_and_no_reasoning_parser(shared_vllm, doctor):
    diagnoses = doctor(shared_vllm("0.35.0", *BOTH_WRONG))["diagnoses"]
    assert [(each["layer"], first_flags(each)) for each in diagnoses] == [
        ("server-config", tool_parser("hermes")),
        ("server-config", REASONING_PARSER),
    ]
