from rich.text import Text

from streamcheck.views.console import Terminal
from streamcheck.views.live import LiveView
from tests.streams import end, row, stream


def test_rows_line_up_and_keep_their_colours_whether_they_fit_or_wrap(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "50")
    wide, long = "日本", "{0}[red]\x1b0123456789"
    shown = stream(row(wide, r=wide), row(wide, r=wide), row("a", c=long), end())
    LiveView(Terminal()).show_chunks(shown.chunks[1:], shown.token_table)
    lines = Text.from_ansi(capsys.readouterr().out).split()
    start = lines[0].plain.index("server sent")
    sent = [line[start - (wide in line.plain) * 2 :] for line in lines[1:]]
    assert [line.plain for line in sent[:4]] == [
        "R 日本",
        "R 日本",
        "C {0}[red]␛",
        "  012345678",
    ]
    assert [line.plain.split()[0] for line in lines[1:4]] == ["2", "3", "4"]
    assert [(s.start, s.end, s.style.color.number) for s in sent[2].spans] == [(0, 2, 2)]
