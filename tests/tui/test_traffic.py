"""From a folder of recordings to the bad turn, with real keys."""

import threading

import pytest

from streamcheck.tui.background import Background
from tests.traffic.recording import assistant, call, record, results, user
from tests.tui.test_debugger import NARROW, WIDE, debugger


@pytest.fixture
def files(tmp_path, monkeypatch):
    """In the second turn of one conversation, the client has dropped a call."""
    monkeypatch.chdir(tmp_path)
    tide, wind, ask = call(port="Vigo"), call("get_wind", area="Biscay"), [user("Sail? [b]\x1b")]
    for n in range(30):
        record(tmp_path / f"{n:02}.jsonl", [user(f"Question {n}")], assistant("Fine."))
    record(tmp_path / "11.jsonl", ask, assistant(None, tide, wind))
    history = [*ask, assistant(None, tide), *results(tide)]
    record(tmp_path / "17.jsonl", history, assistant("Yes."), second=1)
    (tmp_path / "29.jsonl").write_text("Dear diary")
    return [f"{n:02}.jsonl" for n in range(30)]


@pytest.mark.parametrize("size", [NARROW, WIDE])
async def test_keys_lead_to_the_faulty_turn_and_along_its_conversation(size, files):
    async with debugger(*files, size=size) as person:
        await person.sees("1 faulty of 30, 1 not read")
        await person.press("b")
        await person.sees("17.jsonl", "turn 2/2", "the client dropped a tool call")
        await person.press("h")
        await person.sees("3 messages, 2 tools", "get_wind(area: string)", "Sail? [b]␛", "14:05")
        await person.press("escape", "[")
        await person.sees("11.jsonl", "turn 1/2", without="dropped")
        await person.press("[")
        await person.sees("No earlier turn")
        await person.press("]")
        await person.sees("17.jsonl")


async def test_a_key_for_the_next_fault_waits_until_one_is_found(files, monkeypatch):
    def check_once_asked(background, name):
        assert asked.wait(30)
        return check(background, name)

    asked, check = threading.Event(), Background._check
    monkeypatch.setattr(Background, "_check", check_once_asked)
    async with debugger(*files, size=NARROW) as person:
        await person.press("b")
        await person.sees("30 files to go", "Looking for a faulty recording")
        asked.set()
        await person.sees("17.jsonl", "the client dropped a tool call")


async def test_the_list_is_filtered_and_opens_a_recording(files):
    async with debugger(*files, size=NARROW) as person:
        await person.press("l")
        await person.sees("1 faulty of 30", "✓ 00.jsonl")
        await person.press("b")
        await person.sees("›! 17.jsonl turn 2/2 altered-history", "Layer: the client")
        await person.answers("/", "sail healthy")
        await person.sees("the filter leaves 1", "11.jsonl", without="17.jsonl")
        await person.press("enter")
        await person.sees("file 12 of 30", "1 Chunk")
        await person.press("l")
        await person.sees("the filter leaves 1")
        await person.press("]")
        await person.sees("›! 17.jsonl", without="the filter leaves")
        await person.press("G")
        await person.sees("? 29.jsonl not read")
