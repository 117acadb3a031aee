import pytest

import streamcheck

PARSER = """
class SendsNothing:
    setup = "none+qwen3_xml"

    def step(self, text, token_ids, finished):
        return None
"""


@pytest.mark.parametrize(("limit", "is_lost"), [(26, False), (27, False), (29, True)])
def test_a_call_may_be_dropped_until_its_outer_marker_is_generated(tmp_path, limit, is_lost):
    (tmp_path / "p.py").write_text(PARSER)
    reply = 'scenario:qwen3_xml/{"calls":[{"name":"get_tide","arguments":{"port":"Brest"}}]}'
    parser = f"{tmp_path / 'p.py'}:SendsNothing"
    [replay] = streamcheck.replay(reply, parser, max_tokens=limit).replays
    assert any(finding.rule == "lost-call" for finding in replay.findings) == is_lost
