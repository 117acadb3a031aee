"""Exported tests under the real pytest, and `diff` between two real releases."""

import json

import pytest

from tests.rig.engines import environment, small_environment
from tests.rig.family_models import family_model
from tests.sweeping.exported import exported_outcomes

pytestmark = pytest.mark.engine

BREAKS_HARMONY = """\
from vllm.parser.harmony import HarmonyParser

right = HarmonyParser.parse_delta

def parse_delta(self, delta_text, delta_token_ids, request, prompt_token_ids=None, *, finished):
    delta = right(self, delta_text, delta_token_ids, request, prompt_token_ids, finished=finished)
    if delta:
        delta.reasoning, delta.tool_calls = None, []
    return delta

HarmonyParser.parse_delta = parse_delta
"""
BREAKS_WHOLE_REPLIES = """\
from vllm.tool_parsers.hermes_tool_parser import Hermes2ProToolParser

Hermes2ProToolParser.extract_tool_calls = lambda *_, **__: 1 / 0
"""


@pytest.mark.parametrize(
    ("release", "parsers", "scenario", "plugin", "test_count"),
    [
        ("0.35.0", "openai_gptoss+openai", "openai_gptoss/call", BREAKS_HARMONY, 2),
        ("0.20.0", "qwen3+hermes", "qwen3/nested-arguments", BREAKS_WHOLE_REPLIES, 1),
    ],
    ids=["harmony", "non-streaming"],
)
def test_exported_tests_fail_until_the_parser_is_right(
    cli, tmp_path, release, parsers, scenario, plugin, test_count
):
    (tmp_path / "breaking.py").write_text(plugin)
    options = ["-p", f"vllm@{small_environment(release)}:{parsers}", "--plugin", "breaking.py"]
    options += ["--tokenizer", family_model("openai_gptoss")] if "gptoss" in parsers else []
    done = cli("sweep", f"scenario:{scenario}", *options, "--budget", "0", "--export", "test_it.py")
    assert f"wrote {test_count} test" in done.stderr
    python, file = environment(release) / "bin/python", tmp_path / "test_it.py"
    assert exported_outcomes(python, file) == ["fails"] * test_count
    (tmp_path / "breaking.py").write_text("")
    assert exported_outcomes(python, file) == ["passes"] * test_count


def test_an_upgrade_fixes_the_lost_reasoning_and_brings_the_extra_brace(cli):
    old, new = (f"vllm@{small_environment(each)}:qwen3+hermes" for each in ("0.20.0", "0.35.0"))
    done = cli("diff", "answer", "calls", "-p", old, "-p", new, "--format", "json")
    answer, calls = (
        {(each["change"], each["rule"], each["place"]): each for each in report["changes"]}
        for report in map(json.loads, done.stdout.splitlines())
    )
    assert done.returncode == 1
    lost = answer["fixed", "lost-text", "the reasoning"]
    assert (lost["old"].strip()[-4:], lost["new"].strip()[-5:]) == ("five", "five.")
    brace = calls["new", "invalid-arguments", "a call"]
    assert brace["new"] == brace["old"] + "}"
