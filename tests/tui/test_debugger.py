"""Real keys go in, and what is on the screen is asserted."""

import time
from contextlib import asynccontextmanager
from pathlib import Path
from queue import SimpleQueue

import pytest
from msgspec.structs import replace

import streamcheck
from benchmarks.long_stream import write_long_recording
from streamcheck.analysis.session import Session
from streamcheck.sources.files import read_file_bytes
from streamcheck.sources.loading import Loader
from streamcheck.sources.samples import read_sample
from streamcheck.tui.app import Debugger
from streamcheck.tui.background import Background, OutlineReady, Settings
from streamcheck.views.outline import Outline
from tests.streams import end, found, row, stream

EXAMPLE = Path(__file__).parents[2] / "examples/my_parser.py"
NARROW, WIDE = (80, 24), (160, 50)


class User:
    def __init__(self, pilot):
        self.pilot, self.press = pilot, pilot.press

    def screen(self):
        strips = self.pilot.app.screen._compositor.render_strips()
        return "\n".join(strip.text for strip in strips)

    async def sees(self, *words, without=None):
        deadline = time.monotonic() + 30
        while True:
            screen = " ".join(self.screen().split())
            if all(word in screen for word in words) and not (without and without in screen):
                return
            assert time.monotonic() < deadline, self.screen()
            await self.pilot.pause(0.02)

    async def answers(self, key, typed):
        await self.press(key, *typed, "enter")


@asynccontextmanager
async def debugger(*files, specs=(), size=WIDE, streams=None, folders=()):
    with Session() as session:
        background = Background(session, Loader(session.families), streams=streams or {})
        app = Debugger(background, files or ["stop-leak"], Settings(specs=specs), folders)
        async with app.run_test(size=size, notifications=True) as pilot:
            user = User(pilot)
            await user.sees("1 Chunk", "3 Findings" if size == WIDE else "")
            await pilot.pause(0.1)
            yield user


@pytest.mark.parametrize("size", [NARROW, WIDE])
async def test_from_the_leak_to_its_cause_and_its_fix(size):
    async with debugger(size=size) as user:
        await user.press(*"nnnnn")
        await user.sees("›17", '✗ marker-leak 17 "nk>", the tail of </think>', "held back k>⏎")
        await user.press("c")
        await user.sees("›16 49153 </think>", "▲ desync 16 </think> arrived as an ID")
        await user.answers("p", "qwen3")
        await user.sees("server sent qwen3", "✗ R e.")
        await user.press("s", "backspace", "enter")
        await user.sees("what if: no stop string", "›16 49153 </think> </think>", without="✗")
        await user.press("u")
        await user.sees("✗ R e.")
        await user.press("q")
    assert user.pilot.app.return_code == 0


async def test_moving_about():
    async with debugger(size=NARROW) as user:
        for keys, chunk in [
            (["j", "down", "j", "k"], 3),
            (["G"], 26),
            (["up"], 25),
            (["g", "pagedown"], 7),
            (["pageup", "N"], 17),
            (["N"], 16),
            ([":", "2", "1", "enter"], 21),
            (["/", *"49153", "enter"], 16),
            (["/", *"count three", "enter"], 8),
            (["/", *"three", "enter", "/", "enter"], 21),
        ]:
            await user.press(*keys)
            await user.sees(f"1 Chunk {chunk},")
        await user.answers("/", "zebra")
        await user.sees("'zebra' is not in this stream")
        await user.answers(":", "x")
        await user.sees("is not a positive whole number")


async def test_the_chunk_pane_shows_the_bytes_the_event_and_the_time():
    async with debugger() as user:
        await user.answers(":", "19")
        await user.sees("10345 Two 54 77 6f", '"token_ids":[10345]', "at 0.3")


async def test_the_trace_and_the_reply_so_far():
    async with debugger(specs=("qwen3",)) as user:
        await user.answers(":", "19")
        await user.sees("⟪<think>⟫⏎Start", "fiv⟦lost e.⟧", "content ⟪nk>⟫⏎⏎")
        await user.sees("_channel = REASONING → CONTENT")
        await user.press("t")
        await user.sees("lines that ran", "reference/parser.py, in step")
        await user.press("v")
        await user.sees("from qwen3", "to reach five.")
        await user.press("v", *"kkkk")
        await user.sees("from server", "fiv", without="⟦lost")


async def test_the_list_of_findings_and_the_mouse():
    async with debugger() as user:
        await user.pilot.click("#findings", offset=(5, 4))
        await user.sees("›17", "It is an error when markup that gives")
        await user.press("enter")
        await user.sees("›16", "This is always a note")
        await user.pilot.click("#chunks", offset=(5, 6))
        await user.sees("1 Chunk 7,")
        await user.pilot.click("#chunks", offset=(0, 0))
        await user.sees("1 Chunk 1,")
        await user.press("j")
        await user.sees("1 Chunk 2,")
        await user.pilot.click("#strip", offset=(0, 0))
        await user.sees("1 Chunk 1,")


async def test_help_and_the_palette():
    async with debugger() as user:
        await user.press("?")
        await user.sees("Play at the recorded pace")
        await user.press("escape", "ctrl+p", *"Previous finding")
        await user.sees("Key: N", without="Key: c")
        await user.press("enter")
        await user.sees("›17")


async def test_play_runs_to_the_end():
    async with debugger() as user:
        await user.press("space")
        await user.sees("›26")


async def test_files_and_choices():
    two = stream(row("Left", c="Left"), row("Right", c="Right", choice=1), end(choice=1), end())
    two = replace(two, source="two")
    async with debugger("answer", "missing", "two", streams={"two": two}) as user:
        await user.press("f")
        await user.sees("missing: no such file")
        await user.press("f")
        await user.sees("file 3 of 3", "C Left", without="Right")
        await user.press("f")
        await user.sees("file 1 of 3")
        user.pilot.app.action_file(-1)  # With no pause, so that `o` comes before the file has.
        user.pilot.app.action_choice()
        await user.sees("file 3 of 3", "choice 1", "C Right", without="Left")
        await user.press("o")
        await user.sees("choice 0", "C Left", without="Right")


async def test_a_folder_is_followed_until_the_user_turns_to_one_file(tmp_path):
    def arrives(name, data):
        (tmp_path / "part").write_bytes(data)
        return str((tmp_path / "part").rename(tmp_path / f"{name}.jsonl"))

    whole = read_sample("answer")
    all_chunks = f"{len(streamcheck.load('answer').chunks)} chunks"
    async with debugger(arrives("one", whole), folders=[str(tmp_path)]) as user:
        arrives("two", whole[: len(whole) // 3])
        await user.sees("file 2 of 2")
        await user.press("j")
        arrives("three", whole)
        await user.sees("file 2 of 3", without=all_chunks)
        arrives("two", whole)
        await user.sees("file 2 of 3", all_chunks)
        await user.answers("e", "one.")
        await user.sees("file 1 of 3")
        await user.press("F")
        arrives("four", whole)
        await user.sees("file 4 of 4")


async def test_a_watched_folder_is_read_only_where_it_changes(tmp_path, monkeypatch):
    def read_and_note(name, size):
        opened.append(Path(name).name)
        return read_file_bytes(name, size)

    opened, old = [], tmp_path / "old.jsonl"
    old.write_bytes(read_sample("answer"))
    monkeypatch.setattr("streamcheck.sources.folders.read_file_bytes", read_and_note)
    async with debugger(str(old), folders=[str(tmp_path)]) as user:
        for number, name in enumerate(["a.jsonl", "new/folder/b.jsonl", "c.jsonl"], 2):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(read_sample("answer"))
            await user.sees(f"file {number} of {number}")
    assert set(opened) == {"a.jsonl", "b.jsonl", "c.jsonl"}


async def test_merged_and_split_steps_are_run_and_saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with debugger("answer", specs=(f"{EXAMPLE}:MyParser",)) as user:
        await user.sees("no faults found", "my_parser.py:")
        await user.answers(":", "14")
        await user.press("x")
        await user.sees("only a step of several tokens")
        for count in (1, 2):
            await user.press("m")
            await user.sees(f"{count} step")
        await user.sees("✗ misrouted-text 14 my_parser.py:MyParser:")
        await user.answers("w", "saved")
        await user.sees("saved in saved")
        await user.answers("w", "saved")
        await user.sees("File exists")
        await user.press("x")
        await user.sees("3 steps", without="misrouted-text")
        await user.answers("i", "4")
        await user.sees("what if: stream interval 4 · 7 chunks")
    [replay] = streamcheck.replay("saved", f"{EXAMPLE}:MyParser").replays
    assert found(replay) == [("misrouted-text", "error", 13)]


async def test_edit_press_r_and_the_crash_is_gone(tmp_path):
    (tmp_path / "helper.py").write_text("def clean(text):\n    return 1 / 0\n")
    source = "import helper\nclass P:\n    def step(self, text, ids, finished):\n"
    source += "        return {'content': helper.clean(text) if 49153 in ids else text}\n"
    (tmp_path / "p.py").write_text(source)
    async with debugger("no-parser", specs=(f"{tmp_path}/p.py:P",)) as user:
        await user.sees("parser-crash")
        await user.answers(":", "16")
        await user.sees("Traceback", "ZeroDivisionError")
        (tmp_path / "helper.py").write_text("def clean(text:\n")
        await user.press("r")
        await user.sees("SyntaxError")
        (tmp_path / "helper.py").write_text("def clean(text):\n    return text\n")
        await user.press("r")
        await user.sees("reproduces the server's deltas", "›16", "fixed: parser-crash")
        await user.sees(without="ZeroDivisionError")


async def test_the_keys_work_while_a_parser_loads(tmp_path):
    gate = tmp_path / "gate"
    waits = f"import os, time\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.05)\n"
    (tmp_path / "slow.py").write_text(waits + EXAMPLE.read_text())
    async with debugger(specs=(f"{tmp_path}/slow.py:MyParser",)) as user:
        await user.press("j", "j")
        await user.sees("1 Chunk 3,", "loading", without="slow.py: ")
        gate.touch()
        await user.sees("server sent slow.py:", "1 Chunk 3,")


async def test_a_bad_parser_is_said_and_changes_nothing():
    async with debugger(specs=("qwen3",)) as user:
        await user.answers("p", "no.py:P")
        await user.sees("no.py: no such file", "server sent qwen3")
        await user.answers("p", "none")
        await user.sees("server sent qwen3 none")


async def test_a_long_file_draws_only_what_is_visible(tmp_path, monkeypatch):
    write_long_recording(tmp_path / "long", 5000)
    drawn, line = set(), Outline.line
    monkeypatch.setattr(
        Outline, "line", lambda self, row, widths: drawn.add(row) or line(self, row, widths)
    )
    async with debugger(str(tmp_path / "long")) as user:
        await user.sees("5,000 chunks")
        await user.press("G")
        await user.sees("›5000", "49153 </think> </think>", "Two plus three is five.")
    assert 0 < len(drawn) < 100


async def test_stream_text_stays_text():
    nasty = "[b]x[/b] [@click=app.quit]y[/] \x1b[2J"
    source = stream(row([nasty], r="a"), row(c=nasty, name=nasty, args=nasty), end(nasty))
    source = replace(source, source=(name := "[b]name"))
    async with debugger(name, specs=("qwen3",), streams={name: source}) as user:
        await user.press("j")
        await user.sees("[b]name", "[b]x[/b] [@click=app.quit]y[/] ␛[2J")
        await user.press("G", "n")
        await user.answers("/", "[/oops]")
        await user.sees("'[/oops]' is not in this stream")
        assert "\x1b" not in user.screen()


def test_a_file_that_grew_is_read_again_even_if_a_key_comes_first(tmp_path):
    file, shown = tmp_path / "live.jsonl", SimpleQueue()
    file.write_bytes(b"".join(read_sample("stop-leak").splitlines(keepends=True)[:-10]))
    first = Settings(str(file))

    def post(message):  # It runs on the background thread, so no job starts in between.
        if isinstance(message, OutlineReady):
            if message.settings == first:
                file.write_bytes(read_sample("stop-leak"))
                background.show(first, reread=True)
                background.show(replace(first, choice=1))
            background.drawn()
            shown.put(len(message.outline.rows))

    with Session() as session:
        background = Background(session, Loader(session.families), post=post)
        background.show(first)
        before, after = shown.get(timeout=30), shown.get(timeout=30)
    assert before < after


def test_without_a_terminal_it_points_to_replay(refused):
    assert "use streamcheck replay" in refused("tui")
