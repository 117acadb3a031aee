"""Writes the pages and pictures that come from the code: `uv run python -m docs.generate`."""

import asyncio
import io
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from rich.console import CONSOLE_SVG_FORMAT
from rich.terminal_theme import MONOKAI

import streamcheck
from docs.family_list import families_page
from streamcheck.analysis.session import Session
from streamcheck.commands import COMMANDS
from streamcheck.rules import RULES
from streamcheck.sources.loading import Loader
from streamcheck.sources.samples import DEFAULT
from streamcheck.tui.app import Debugger
from streamcheck.tui.background import Background, Settings
from streamcheck.views.console import Terminal
from streamcheck.views.pages import show_check

DOCS = Path(__file__).parent

RULES_INTRODUCTION = """\
# Rules

<!-- Written by `uv run python -m docs.generate` from cli/streamcheck/rules. -->

Each finding comes from one of these rules, and has a severity. An **error** means that the client
got a wrong reply, and a **warning** that it probably did. A **note** marks something that is legal
but worth knowing about.

If a stream lacks what a rule needs, such as token IDs, the output lists the rule as skipped and
says how to supply what is missing. `streamcheck explain RULE` prints the rule's section below.
"""
COMMANDS_INTRODUCTION = """\
# Commands

<!-- Written by `uv run python -m docs.generate` from each command's --help. -->

This page has the exit codes, the use of several cores, and then every command's `--help`. A group
of options that several commands share is printed once.
`streamcheck --install-completion` sets up completion for your shell.

## Exit codes

| Code | Command | When |
|---|---|---|
| 0 | Any | The command did its work, and no row below applies |
| 0 | `capture` | A stream was recorded, even if it has faults or ended early |
| 0 | `proxy`, `serve`, `tui` | You stopped it, with Ctrl-C for example. \
SIGTERM and SIGHUP also stop `proxy`, and SIGTERM `serve` |
| 0 | `report` | The report was written, even if a parser could not be replayed |
| 1 | `check`, `doctor` | A finding that is not in the `--baseline` is at least as severe as \
`--fail-on`. With `--fail-unchecked`, also if a reply's text could not be checked |
| 1 | `replay --fail-on` | A replayed parser has a finding that is at least that severe. \
If no parser is replayed, the server's findings count instead |
| 1 | `learn` | What it learned does not read back |
| 1 | `sweep` | It found a fault that is not in the `--baseline` |
| 1 | `diff` | Something is new or changed. A fix alone gives 0 |
| 2 | Any | An option is wrong, a file cannot be read or written, a parser cannot be loaded, \
the output cannot be written, or the memory ran out |
| 2 | `check`, `replay` | A folder has a [recording that was left unfinished](inputs.md#folders), \
or a subfolder that cannot be read |
| 2 | `capture` | A request gave no stream: \
the connection failed, or the server sent a non-streamed reply or an HTTP error that was \
[not recorded](capture.md#sending-a-recorded-request-again) |
| 2 | `doctor` | The first request gave no stream, or a later one got no reply |
| 2 | `replay` | A parser hung, its process died, or it cannot be run on this stream. \
With `--fail-on`, also if the stream has no tokens to replay |
| 2 | `sweep`, `diff` | A stream has no tokens to replay, \
or the parser hung, died or cannot be run on it |
| 70 | Any | streamcheck has a bug. It prints a traceback to send with your report |
| 129, 143 | Any but `proxy` | It got SIGHUP or SIGTERM, and ended its subprocesses |
| 130 | Any but `proxy` and `tui` | You pressed Ctrl-C, \
or quit `capture --tui` before the stream ended |

If one of several inputs fails, `check`, `replay`, `sweep`, `diff` and `capture --prompts` go on
with the others, and exit with 2 at the end.

## Jobs

`sweep`, `diff` and `check` spread their work over several processes. `--jobs N` sets the most to
use.

The default is one job for each core that `taskset` and a container's CPU limit leave free. For
parsers it is at most 8, as each job has its own copy of the engine in memory.

The output and the exit code do not depend on the number of jobs. There are two exceptions: more
jobs get further within a `--budget`, and a parser that keeps state between streams sees other
streams in each job.

| Command | What one job takes at a time |
|---|---|
| `check`, `diff OLD NEW` | A file, or a pair of streams |
| `sweep`, `diff -p` | A file, a scenario or a generated reply |
| `sweep` with [`*`](sweep.md#all-parsers-at-once) | A pair of parsers |

One job does everything in these cases:

- There is only one input, or for `check` and `diff OLD NEW`, too little to repay starting a
  process. That takes about 120 short recordings, or 8 MB.
- An input is standard input or a pipe.
- A parser is that of llama.cpp or Ollama, or needs the [full
  install](parsers.md#installed-releases) in place of the small one.
- The system has no `fork`.

If a job dies, as it may for lack of memory, the command goes on with one. No job outlives the
command, even after `kill -9`.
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
    """Print each command's help. A group of options that an earlier command has becomes a link."""
    first_seen_in: dict[str, str] = {}
    sections = []
    for command in COMMANDS:
        own, shared = [], []
        for group in re.split(r"\n\n(?=\S)", output_of(command, "--help").strip()):
            title = group.partition(":")[0]
            options = re.findall(r"(?m)^  (?:-\w, )?(--[\w-]+)", group)
            first = first_seen_in.setdefault(group, command)
            if options == ["--help"]:
                continue
            if options and first != command:
                names = ", ".join(f"`{name}`" for name in options if name != "--help")
                shared.append(f"- {title}, as in [`{first}`](#{first}): {names}")
            else:
                own.append(group)
        block = "\n\n".join(own)
        links = "\n".join(shared)
        sections.append(f"## {command}\n\n```text\n{block}\n```\n\n{links}".rstrip())
    return "\n\n".join([COMMANDS_INTRODUCTION.rstrip(), *sections]) + "\n"


def with_real_output(name: str) -> str:
    """Put the real output under each command in a console block."""

    def filled(block: re.Match[str]) -> str:
        return f"```console\n$ streamcheck {block[1]}\n{output_of(*shlex.split(block[1]))}```"

    page = (DOCS / name).read_text(encoding="utf-8")
    return re.sub(r"(?s)```console\n\$ streamcheck (.*?)\n.*?```", filled, page)


PAGES: dict[str, Callable[[], str]] = {
    "rules.md": rules_page,
    "commands.md": commands_page,
    "families.md": families_page,
    "learning.md": partial(with_real_output, "learning.md"),
    "sweep.md": partial(with_real_output, "sweep.md"),
    "check.md": partial(with_real_output, "check.md"),
}


def offline(svg: str) -> str:
    """Leave out the web font, so that the picture asks no other site for anything."""
    svg = re.sub(r"\s*@font-face \{+.*?\}+", "", svg, flags=re.DOTALL)
    return svg.replace("Fira Code, monospace", "Menlo, Consolas, DejaVu Sans Mono, monospace")


def diagnosis_picture() -> str:
    out = Terminal()
    out.file, out.record, out.width = io.StringIO(), True, 112
    with Session() as session:
        analysis = session.analyse(streamcheck.load(DEFAULT))
    show_check(out, analysis)
    return out.export_svg(
        title=f"streamcheck check {DEFAULT}",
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
    (DOCS / "diagnosis.svg").write_text(diagnosis_picture(), encoding="utf-8")
    (DOCS / "tui.svg").write_text(asyncio.run(tui_picture()), encoding="utf-8")
