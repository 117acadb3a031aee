"""`doctor` names the faults that real servers have, and no others. The models are scripted.

`slow_doctor.py` has vLLM's wrong flags, a real model, and a gateway.
"""

from functools import partial

import pytest

from tests.engines.doctoring import (
    STOP_FIXES,
    first_flags,
    having,
    layers,
    run_doctor,
    verified,
)
from tests.rig.gguf_servers import serving_llama_cpp, serving_ollama

pytestmark = pytest.mark.engine

STOP_PROBES = {"stop-string", "stop-string-call"}


@pytest.fixture
def doctor(cli):
    return partial(run_doctor, cli)


def test_vllm_with_the_right_parsers(vllm, doctor):
    release, url = vllm
    report = doctor(url)
    assert (report["server"], having("inconclusive", report)) == (f"vLLM {release}", set())
    assert verified(report["diagnoses"][0]) == STOP_FIXES
    if release == "0.20.0":  # It also finishes a truncated call with "tool_calls".
        assert having("fail", report) == STOP_PROBES | {"token-limit"}
        assert layers(report) == ["parser", "server"]
    elif release == "0.35.0":
        assert (having("fail", report), layers(report)) == ({"stop-string-call"}, ["parser"])
        # This API has no token IDs, so only the reply without the stop string shows the cause.
        [diagnosis] = doctor(url, "--api", "messages")["diagnoses"]
        assert (diagnosis["layer"], verified(diagnosis)) == ("parser", [{"stop": None}])


def test_llama_cpp_before_and_after_its_fix(doctor, tmp_path):
    flags = ("--reasoning-format", "none")
    with serving_llama_cpp(tmp_path, "probes", *flags) as url:
        [diagnosis] = doctor(url)["diagnoses"]
    assert (diagnosis["layer"], "--reasoning-parser" in str(diagnosis)) == ("server-config", False)
    with serving_llama_cpp(tmp_path, "probes", *flags, *first_flags(diagnosis)) as url:
        for api in ("chat", "messages"):
            report = doctor(url, "--api", api)
            assert (report["diagnoses"], having("inconclusive", report)) == ([], set()), api
        report = doctor(url, "--api", "responses")
    # It says "completed" of a call that the token limit cut, whose arguments are then incomplete.
    assert (having("fail", report), layers(report)) == ({"token-limit"}, ["server"])


def test_ollama_in_each_api(doctor, tmp_path):
    with serving_ollama(tmp_path, ["probes"]) as url:
        for api, not_sent in {
            "chat": set(),
            "messages": set(),
            "ollama": {"named-tool", "required-tool"},
        }.items():
            report = doctor(url, "--api", api)
            assert (report["diagnoses"], having("inconclusive", report)) == ([], not_sent), api
        report = doctor(url, "--api", "responses")
    # It says "completed" of a reply that the token limit cut.
    assert [(f["probe"], f["rule"]) for f in report["findings"]] == [
        ("token-limit", "finish-reason")
    ]
