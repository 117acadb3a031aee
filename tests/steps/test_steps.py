import json

import pytest

from streamcheck import StreamcheckError, check, load, replay
from tests.streams import end, row, stream

ROWS = [row("One"), row(" two"), row(" three"), row(" four"), end()]


def steps(source, **what_if):
    return [(step.chunk, step.text) for step in replay(source, "none", **what_if).replays[0].steps]


def texts(source, **what_if):
    return [text for _, text in steps(source, **what_if)]


def test_the_stop_token_has_no_text():
    assert steps(stream(*ROWS)) == [(2, "One"), (3, " two"), (4, " three"), (5, " four"), (6, "")]


def test_the_longest_stop_string_holds_text_back_until_the_finish():
    source = stream(*ROWS, request={"stop": ["x", "STOP!"]})
    assert texts(source) == ["", "One", " two t", "hree ", "four"]


def test_nothing_is_held_back_when_the_stop_string_is_included():
    source = stream(*ROWS, request={"stop": "ee", "include_stop_str_in_output": True})
    assert texts(source, stop="hr") == ["One", " two", " thr"]


def test_a_split_character_waits_with_its_tokens_whitespace():
    crab = " 🦀".encode()
    rows = [row([crab[:3]]), row([crab[3:4]]), row([crab[4:]]), row([crab[:3]], finish="length")]
    assert texts(stream(*rows)) == ["", "", " 🦀", ""]


@pytest.mark.parametrize(("skip", "text"), [(True, "ab"), (False, "a<|x|>b")])
def test_special_tokens_follow_the_request(skip, text):
    source = stream(row("a¦<|x|>¦b"), end(), request={"skip_special_tokens": skip})
    assert texts(source) == [text, ""]


def test_under_an_interval_the_first_token_goes_alone():
    assert steps(stream(*ROWS), stream_interval=3) == [(2, "One"), (3, " two three four"), (4, "")]


def test_an_interval_of_one_splits_merged_steps():
    assert texts(stream(row("a¦b¦c"), end()), stream_interval=1) == ["a", "b", "c", ""]


def test_a_new_stop_string_ends_the_reply_at_its_last_token():
    [run] = replay(stream(*ROWS), "none", stop="o th", stream_interval=4).replays
    assert [(len(step.token_ids), step.text) for step in run.steps] == [(1, ""), (2, "One tw")]
    assert run.choices[0].finish_reason == "stop"


def test_a_stop_string_is_not_looked_for_in_the_first_min_tokens():
    assert "".join(texts(stream(*ROWS, request={"min_tokens": 2}), stop="o")) == "One two three f"


def test_an_empty_stop_string_removes_the_recorded_one():
    assert texts(stream(*ROWS, request={"stop": "STOP"}), stop="") == texts(stream(*ROWS))


def test_a_stream_that_never_finished_flushes_nothing():
    assert texts(stream(*ROWS[:2], request={"stop": "STOP"})) == ["", "One "]


def test_without_ids_the_steps_are_the_deltas_of_a_server_that_parsed_nothing():
    source = stream(row(c="<think>a"), row(c="</think>b", finish="stop"), ids=False)
    [choice] = replay(source, "qwen3").replays[0].choices
    assert (choice.reasoning, choice.content) == ("a", "b")


def test_there_is_no_what_if_where_the_tokens_cannot_be_inferred():
    with pytest.raises(StreamcheckError, match="no token IDs"):
        replay(stream(row(name="f", args="{"), ids=False), "qwen3", stream_interval=2)


def test_plain_output_is_held_back_and_stopped_by_its_requests_stop_string(tmp_path):
    (tmp_path / "raw").write_text("One two END three")
    source = load(tmp_path / "raw", raw=True, request={"stop": "END"})
    [run] = replay(source, "none").replays
    assert [step.text for step in run.steps][:2] == ["O", "ne t"]
    assert (run.choices[0].content, run.findings) == ("One two ", [])


def test_recorded_steps_that_lag_without_a_stop_string_get_a_note(tmp_path):
    tokens = [{"id": 1, "text": "<think>", "added": True}, {"id": 2, "text": "a"}]
    records = [
        {"type": "streamcheck", "format": 1, "dialect": "chat"},
        {"type": "request", "body": {}},
        {"type": "prompt", "token_ids": [], "skip_special_tokens": True},
        {"type": "tokens", "source": "the test", "tokens": tokens},
        {"type": "step", "at": 0, "token_ids": [1], "text": "<thi"},
        {"type": "step", "at": 0, "token_ids": [2], "text": "nk>a", "finish_reason": "length"},
    ]
    (tmp_path / "steps").write_text("\n".join(map(json.dumps, records)))
    [note] = check(tmp_path / "steps").findings
    assert (note.chunk, note.message) == (1, "<think> arrived as an ID before its text")
