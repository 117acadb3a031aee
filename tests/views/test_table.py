import io
import re

import pytest
from msgspec.structs import replace
from rich.cells import cell_len

import streamcheck
from streamcheck.analysis.session import Session
from streamcheck.model.schedule import Schedule
from streamcheck.views.console import Terminal
from streamcheck.views.pages import show_replay
from tests.streams import end, row, stream


def drawn(source, width=80, *, fold=True, colour=False, parsers=("qwen3",), **what_if):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COLUMNS", str(width))
        patch.setenv("TERM", "xterm")
        if colour:
            patch.setenv("FORCE_COLOR", "1")
        out = Terminal()
        out.file = io.StringIO()
        session = Session()
        analysis = session.analyse(source, None, session.parsers(parsers), **what_if)
        show_replay(out, analysis, fold=fold)
    return out.file.getvalue()


def table(page):
    [block] = [each for each in page.split("\n\n") if "\nR reasoning" in each]
    lines = block.splitlines()
    return lines[: next(n for n, line in enumerate(lines) if line.startswith("R reasoning"))]


def test_the_default_sample_reads_without_colour():
    page = drawn(streamcheck.load("stop-leak"))
    assert (
        "15    198 ⏎           v            R v           R v\n"
        "16  49153 </think>    e.⏎</thi   ▲ –           ✗ R e.\n"
        "17    198 ⏎           n            C n         ✗\n"
        "18    198 ⏎           k            C k\n"
    ) in page
    assert 'error  lost-text    chunk 16  reasoning "e." never reached the client' in page


@pytest.mark.parametrize("width", [60, 80, 160])
@pytest.mark.parametrize("sample", ["interval-loss", "unicode", "broken-call"])
def test_wide_characters_keep_the_columns(sample, width):
    page = drawn(streamcheck.load(sample), width, fold=False, parsers=("qwen3", "none"))
    # A command is never wrapped, so that it can be copied.
    lines = [line for line in page.splitlines() if not line.lstrip().startswith("streamcheck ")]
    assert max(map(cell_len, lines)) <= width
    head, *rows = table(page)
    starts = {head.index(title) for title in ("server", "qwen3", "none")}
    labels = {
        cell_len(line[: m.start()])
        for line in rows
        for m in re.finditer(r"(?<= )(R|C|T\d) \S", line)
    }
    assert labels == starts


def test_a_long_cell_wraps_and_loses_nothing():
    text = "".join(f"{n}日" for n in range(60))
    page = drawn(stream(row([text], c=text), end()), parsers=())
    assert "".join(table(page)).count("日") == 3 * 60


def test_healthy_runs_fold():
    source = stream(*(row(f" w{n}", c=f" w{n}") for n in range(100)), end())
    assert "95 chunks (--all shows them)" in drawn(source)
    assert "w50" not in drawn(source)
    assert "w50" in drawn(source, fold=False)


def test_a_what_if_has_no_server_column():
    head = table(drawn(streamcheck.load("answer"), what_if=Schedule(interval=4)))[0]
    assert head.split() == ["#", "tokens", "parser", "got", "qwen3"]


def test_lost_and_leaked_text_is_highlighted_in_place():
    page = drawn(streamcheck.load("stop-leak"), colour=True)
    page = page[page.index("parser got") :]
    assert re.findall("\x1b\\[1;4;31m(.*?)\x1b", page) == ["<thi", "n", "k>", "e.", "n", "k", ">"]


@pytest.mark.parametrize("colour", [False, True])
def test_stream_text_stays_text(colour):
    nasty = "\x1b]0;title\x07\x9b2J[red]x[/red]:smile:\u202e\r"
    rows = [row([nasty], r="a"), row(c=nasty, name=nasty, args=nasty), end(nasty)]
    source = stream(*rows, model=nasty, request={"stop": nasty + "!"}, tail=[{"error": nasty}])
    source = replace(source, source=nasty, server_version=nasty)
    source.token_table.source = nasty
    page = re.sub("\x1b\\[[0-9;]*m", "", drawn(source, 300, colour=colour))
    assert page.replace("\n", "").isprintable()
    assert "[red]x[/red]:smile:" in page
