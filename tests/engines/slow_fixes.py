"""The rest of `test_fixes.py`. Each of these starts a server of its own, so they are not in CI.

Run them with `uv run pytest -m engine tests/engines/slow_fixes.py`.
"""

import json
import shutil

import pytest
from tokenizers import Tokenizer

from tests.engines.doctoring import BOTH_WRONG
from tests.rig import script
from tests.rig.engines import BOTH_PARSERS, environment, model, serving, serving_sglang
from tests.streams import EOS, WITH_TOOLS

pytestmark = pytest.mark.engine

LEAK = "</think>It is five."
_FORCED = script.REPLIES[script.FORCED]
BAD_REPLIES = {
    # A grammar rules out the first reply, whose string is never closed.
    script.FORCED: [_FORCED[0].replace('"Bergen"', '"Bergen'), *_FORCED],
    LEAK: [script.thought("As before.") + "Well.\n</think>It is still five."],
    "": script.REPLIES[script.SUM],
}


@pytest.fixture(scope="module")
def bad_model_url(tmp_path_factory):
    """The server of a model that writes a broken call, and copies markup from its history."""
    folder = shutil.copytree(model(), tmp_path_factory.mktemp("models") / "bad")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    replies = {
        question: [tokenizer.encode(reply + EOS).ids for reply in each]
        for question, each in BAD_REPLIES.items()
    }
    (folder / "replies.json").write_text(json.dumps(replies))
    with serving("0.35.0", *BOTH_PARSERS, folder=folder) as url:
        yield url


def test_a_grammar_for_a_model_that_breaks_its_call(bad_model_url, diagnose):
    [diagnosis] = diagnose(bad_model_url, script.FORCED, WITH_TOOLS)
    change = diagnosis.fixes[0].request
    assert (diagnosis.layer, change) == ("model", {"tool_choice": "required"})
    assert diagnose(bad_model_url, script.FORCED, WITH_TOOLS | change) == []


def test_markup_in_the_history(bad_model_url, diagnose):
    def after(earlier_reply):
        turns = [("user", script.SUM), ("assistant", earlier_reply), ("user", "Are you sure?")]
        messages = [{"role": role, "content": text} for role, text in turns]
        return diagnose(bad_model_url, None, {"messages": messages})

    [diagnosis] = after(LEAK)
    assert "Remove the markup from message 2" in str(diagnosis.fixes[0].text)
    assert after(LEAK.replace("</think>", "")) == []


def test_a_stream_interval(diagnose):
    flags, newer = [*BOTH_PARSERS, "--stream-interval", "4"], environment("0.35.0")
    with serving("0.20.0", *flags) as url:
        [diagnosis] = diagnose(url, script.JAPANESE, {}, f"vllm@{newer}:qwen3+hermes")
    interval, *_, upgrade = diagnosis.fixes
    assert (diagnosis.kind, upgrade.verified) == ("shared-step", "replay")
    with serving("0.20.0", *flags, *interval.flags) as url:
        assert diagnose(url, script.JAPANESE, {}) == []


def test_missing_parsers_in_sglang_and_one_that_the_request_turns_off(diagnose):
    with serving_sglang() as url:
        found = diagnose(url, script.TIDE, WITH_TOOLS)
    assert [each.layer for each in found] == ["server-config"] * 2
    assert any("off or for another format" in str(each.cause) for each in found)
    with serving_sglang(*(flag for each in found for flag in each.fixes[0].flags)) as url:
        assert diagnose(url, script.TIDE, WITH_TOOLS) == []
        fields = {"separate_reasoning": False}
        [diagnosis] = diagnose(url, script.SUM, fields)
        assert diagnosis.layer == "request"
        assert diagnose(url, script.SUM, fields | diagnosis.fixes[0].request) == []


def test_a_missing_and_a_wrong_parser_in_vllm(shared_vllm, diagnose):
    candidate = f"vllm@{environment('0.35.0')}:qwen3+hermes"
    found = diagnose(shared_vllm("0.35.0", *BOTH_WRONG), script.TIDE, WITH_TOOLS, candidate)
    fixes = {diagnosis.kind: diagnosis.fixes[0] for diagnosis in found}
    assert fixes.keys() == {"no-reasoning-parser", "wrong-tool-parser"}
    assert fixes["wrong-tool-parser"].verified == "replay"
    advised = [flag for fix in fixes.values() for flag in fix.flags]
    assert diagnose(shared_vllm("0.35.0", *BOTH_WRONG, *advised), script.TIDE, WITH_TOOLS) == []
