"""The command line. Each command only reads its options, calls the core and shows the result."""

import io
import re
import sys
from typing import Annotated

import typer

from streamcheck.commands import capture, check, lookups, replay, report, sweep, tui
from streamcheck.errors import StreamcheckError
from streamcheck.views.console import complain

app = typer.Typer(
    help="Inspect streamed LLM replies: tokens and deltas side by side, desync and leaks marked.",
    epilog="Try it on a sample: streamcheck replay --parser qwen3",
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(cls=capture.CaptureCommand)(capture.capture)
for command in (
    replay.replay,
    tui.tui,
    check.check,
    sweep.sweep,
    report.report,
    lookups.explain,
    lookups.parsers,
    lookups.samples,
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if version:
        from importlib import metadata

        print(f"streamcheck {metadata.version('llm-streamcheck')}")
        raise typer.Exit
    if not context.invoked_subcommand:
        print(context.get_help())


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        sys.exit(app(prog_name="streamcheck", standalone_mode=False))
    except KeyboardInterrupt:
        sys.exit(130)
    except StreamcheckError as error:
        complain(str(error))
    except typer.TyperException as error:
        # The words left over from an unquoted header are its value, which may be a key.
        message = re.sub(
            r"(extra argument\S*) \(.*\)", r"\1: quote what has spaces", error.format_message()
        )
        complain(" ".join(message.split()))
    sys.exit(2)
