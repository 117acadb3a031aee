"""What the rules say about calls when the tokens are known, and which rules a replay skips."""

import pytest

from streamcheck import check, replay
from streamcheck.rules import RULES
from streamcheck.rules.evidence import Sender
from tests.events import ROLE, chat, more, saved
from tests.events import call as call_chunk
from tests.rules.test_rules import tools
from tests.streams import calling, found

PARSER = """
class Calls:
    setup = "hermes"

    def __init__(self, request, prompt):
        pass

    def step(self, text, token_ids, finished):
        function = {"name": "get_tide", "arguments": '{"port": "A"}'}
        return {"tool_calls": [{"index": 0, "id": CALL_ID, "function": function}] * finished}
"""


@pytest.mark.parametrize(("call_id", "rules"), [(None, ["call-identity"]), ("a", [])])
def test_a_replayed_parser_must_give_a_call_its_id(call_id, rules, tmp_path):
    (tmp_path / "calls.py").write_text(PARSER.replace("CALL_ID", repr(call_id)))
    [replayed] = replay(tools(*calling('{"port": "A"}')), f"{tmp_path}/calls.py:Calls").replays
    assert [finding[0] for finding in found(replayed)] == rules
    not_run = {name for name, rule in RULES.items() if Sender.PARSER not in rule.senders}
    assert {skip.rule for skip in replayed.skipped} == (not_run - {"altered-history"}) | {
        "schedule-mismatch",
        "twin-mismatch",
    }


def test_a_rule_that_needs_the_finish_is_skipped_without_it():
    report = check(saved(ROLE, call_chunk(arguments="{"), request={}))
    assert {"invalid-arguments", "finish-reason"} <= {skip.rule for skip in report.skipped}


@pytest.mark.parametrize(
    ("sent", "blames_model"), [('{"port": A}', True), ('{"port": A', False), ('{"port": B}', False)]
)
def test_the_model_is_blamed_only_for_the_text_in_its_tokens(sent, blames_model):
    findings = check(tools(*calling('{"port": A}', sent))).findings
    [finding] = [each for each in findings if each.rule == "invalid-arguments"]
    assert ("the model generated" in finding.message) == blames_model


def test_tokens_that_were_guessed_from_the_deltas_prove_nothing():
    events = ROLE, call_chunk(arguments='{"port": 1}'), chat("tool_calls")
    request = tools().request.body
    [replayed] = replay(saved(*events, request=request), "hermes").replays
    [finding] = [each for each in replayed.findings if each.rule == "wrong-arguments"]
    assert "the model generated" not in finding.message
    [proven] = [f for f in check(tools(*calling('{"port": 1}'))).findings if f.severity != "note"]
    assert "the model generated" in proven.message


def test_an_empty_object_in_the_tokens_must_reach_the_client():
    assert found(check(tools(*calling("{}", "")))) == [("invalid-arguments", "error", 3)]
    unknown = saved(ROLE, call_chunk(arguments=""), chat("tool_calls"))
    assert found(check(unknown)) == [("invalid-arguments", "warning", 2)]


@pytest.mark.parametrize("before", ["A", 'say \\"A\\" '])
def test_a_tag_that_starts_a_delta_is_reported_in_that_chunk(before):
    events = call_chunk(arguments=f'{{"port": "{before}'), more('</parameter>"}')
    report = check(saved(ROLE, *events, chat("tool_calls")))
    assert found(report) == [("marker-leak", "warning", 3)]
