from msgspec.structs import replace

import streamcheck
from streamcheck.analysis.session import Session
from streamcheck.recording.saving import save_steps
from tests.streams import found


def test_steps_that_share_a_chunk_are_all_saved_in_their_order(tmp_path):
    """SGLang sends no chunk for a step with no delta, so its steps can share a chunk's number."""
    [steps] = Session().analyse(streamcheck.load("answer")).steps.values()
    sharing = replace(steps, chunks=[n // 3 for n in range(len(steps.chunks))])
    save_steps(tmp_path / "saved.jsonl", {1: sharing, 0: sharing}, None, "")
    saved = streamcheck.load(tmp_path / "saved.jsonl")
    assert [each.choice for each in saved.steps[:7]] == [0, 0, 0, 1, 1, 1, 0]
    for choice in (0, 1):
        assert [each.step for each in saved.steps if each.choice == choice] == steps.items
    assert found(streamcheck.check(saved)) == []
