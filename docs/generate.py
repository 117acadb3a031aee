"""Writes the pages and pictures that come from the code: `uv run python -m docs.generate`."""

import asyncio
import io
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from rich.console import CONSOLE_SVG_FORMAT
from rich.terminal_theme import MONOKAI

import streamcheck
from streamcheck.analysis.session import Session
from streamcheck.commands import COMMANDS
from streamcheck.rules import RULES
from streamcheck.sources.loading import Loader
from streamcheck.sources.samples import DEFAULT
from streamcheck.tui.app import Debugger
from streamcheck.tui.background import Background, Settings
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
COMMANDS_INTRODUCTION = """\
# Commands

<!-- Written by `uv run python -m docs.generate` from each command's --help. -->

`streamcheck --install-completion` sets up completion for your shell.

| Exit | Meaning |
|---|---|
| 0 | Done |
| 1 | A finding as severe as `--fail-on`, or a fault in a sweep |
| 2 | A bad option, a file that could not be read or a parser that could not be run. \
The other files are still done |
| 130 | Ended by Ctrl-C |
"""


def rules_page() -> str:
    rows = [f"| [`{name}`](#{name}) | {rule.summary} |" for name, rule in RULES.items()]
    table = "\n".join(["| Rule | Fires when |", "|---|---|", *rows])
    sections = [f"## {name}\n\n{rule.explanation}" for name, rule in RULES.items()]
    return "\n\n".join([RULES_INTRODUCTION.rstrip(), table, *sections]) + "\n"


def output_of(*arguments: str, columns: int = 100) -> str:
    variables = os.environ | {"COLUMNS": str(columns), "NO_COLOR": "1", "PYTHONUTF8": "1"}
    command = [sys.executable, "-m", "streamcheck", *arguments]
    return subprocess.run(
        command, stdout=subprocess.PIPE, encoding="utf-8", cwd=DOCS.parent, env=variables
    ).stdout


def commands_page() -> str:
    sections = [f"## {c}\n\n```text\n{output_of(c, '--help')}```" for c in COMMANDS]
    return "\n\n".join([COMMANDS_INTRODUCTION.rstrip(), *sections]) + "\n"


def guide_page() -> str:
    """Put the real output under each command in a console block."""

    def filled(block: re.Match[str]) -> str:
        return f"```console\n$ streamcheck {block[1]}\n{output_of(*shlex.split(block[1]))}```"

    page = (DOCS / "guide.md").read_text(encoding="utf-8")
    return re.sub(r"(?s)```console\n\$ streamcheck (.*?)\n.*?```", filled, page)


PAGES = {"rules.md": rules_page, "commands.md": commands_page, "guide.md": guide_page}


def offline(svg: str) -> str:
    """Leave out the web font, so that the picture asks no other site for anything."""
    svg = re.sub(r"\s*@font-face \{+.*?\}+", "", svg, flags=re.DOTALL)
    return svg.replace("Fira Code, monospace", "Menlo, Consolas, DejaVu Sans Mono, monospace")


def replay_picture() -> str:
    out = Terminal()
    out.file, out.record, out.width = io.StringIO(), True, 112
    with Session() as session:
        analysis = session.analyse(streamcheck.load(DEFAULT), parsers=session.parsers(["qwen3"]))
    show_replay(out, analysis, fold=True)
    return out.export_svg(
        title="streamcheck replay --parser qwen3",
        theme=MONOKAI,
        code_format=offline(CONSOLE_SVG_FORMAT),
    )


async def tui_picture() -> str:
    with Session() as session:
        app = Debugger(
            Background(session, Loader(session.families)), [DEFAULT], Settings(specs=("qwen3",))
        )
        app.title = "streamcheck tui --parser qwen3"
        async with app.run_test(size=(140, 42)) as pilot:
            await pilot.pause(1)
            await pilot.press(*"nnnnn")
            await pilot.pause(1)
            return offline(app.export_screenshot())


if __name__ == "__main__":
    for name, page in PAGES.items():
        (DOCS / name).write_text(page(), encoding="utf-8")
    (DOCS / "replay.svg").write_text(replay_picture(), encoding="utf-8")
    (DOCS / "tui.svg").write_text(asyncio.run(tui_picture()), encoding="utf-8")
