"""Writes the pages and pictures that come from the code: `uv run python -m docs.generate`."""

import asyncio
import io
import re
from pathlib import Path

from rich.console import CONSOLE_SVG_FORMAT
from rich.terminal_theme import MONOKAI

import streamcheck
from streamcheck.engines.builtin import reference
from streamcheck.engines.pool import Pool
from streamcheck.engines.specs import setup_of
from streamcheck.judge.analysis import analyse
from streamcheck.rules import RULES
from streamcheck.sources.samples import DEFAULT
from streamcheck.tui.app import Debugger
from streamcheck.tui.session import Session, Settings
from streamcheck.views.console import Terminal
from streamcheck.views.pages import show_replay

DOCS = Path(__file__).parent

RULES_INTRODUCTION = """\
# Rules

<!-- Written by `uv run python -m docs.generate` from cli/streamcheck/rules. -->

An **error** means that the client got the wrong thing, a **warning** that it probably did, and a
**note** that the stream is legal but worth knowing about. A rule that lacks its evidence is listed
as skipped, with the way to get that evidence. `streamcheck explain RULE` prints the same text.
"""


def rules_page() -> str:
    rows = [f"| [`{name}`](#{name}) | {rule.summary} |" for name, rule in RULES.items()]
    table = "\n".join(["| Rule | Fires when |", "|---|---|", *rows])
    sections = [f"## {name}\n\n{rule.explanation}" for name, rule in RULES.items()]
    return "\n\n".join([RULES_INTRODUCTION.rstrip(), table, *sections]) + "\n"


def offline(svg: str) -> str:
    """Leave out the web font, so that the picture asks no other site for anything."""
    svg = re.sub(r"\s*@font-face \{+.*?\}+", "", svg, flags=re.DOTALL)
    return svg.replace("Fira Code, monospace", "Menlo, Consolas, DejaVu Sans Mono, monospace")


def replay_picture() -> str:
    out = Terminal()
    out.file, out.record, out.width = io.StringIO(), True, 112
    show_replay(
        out, analyse(streamcheck.load(DEFAULT), None, [reference(setup_of("qwen3"))]), fold=True
    )
    return out.export_svg(
        title="streamcheck replay --parser qwen3",
        theme=MONOKAI,
        code_format=offline(CONSOLE_SVG_FORMAT),
    )


async def tui_picture() -> str:
    with Pool() as pool:
        app = Debugger(Session(pool), [DEFAULT], Settings(specs=("qwen3",)))
        app.title = "streamcheck tui --parser qwen3"
        async with app.run_test(size=(140, 42)) as pilot:
            await pilot.pause(1)
            await pilot.press(*"nnnnn")
            await pilot.pause(1)
            return offline(app.export_screenshot())


if __name__ == "__main__":
    (DOCS / "rules.md").write_text(rules_page(), encoding="utf-8")
    (DOCS / "replay.svg").write_text(replay_picture(), encoding="utf-8")
    (DOCS / "tui.svg").write_text(asyncio.run(tui_picture()), encoding="utf-8")
