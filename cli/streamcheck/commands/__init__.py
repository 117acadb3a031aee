"""The command line. Each command only reads its options, calls the core and shows the result."""

import atexit
import gc
import io
import re
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

import typer

from streamcheck.errors import StreamcheckError
from streamcheck.views.console import print_error

_OBJECTS_BETWEEN_COLLECTIONS = 100_000
COMMANDS = {
    "capture": "capture",
    "proxy": "proxy",
    "replay": "replay",
    "tui": "tui",
    "check": "check",
    "sweep": "sweep",
    "report": "report",
    "explain": "listings",
    "parsers": "listings",
    "samples": "listings",
}
"""The module of each command. The command is the function with the same name in that module.

A module may also define a Typer class named `Command`, to change how its arguments are parsed.
"""


def _app(commands: Iterable[str]) -> typer.Typer:
    """Build the Typer app with only these commands, so that only their modules are imported."""
    app = typer.Typer(
        help="Inspect streamed LLM replies. Compare the tokens that a model generated with the "
        "deltas that a server sent, and find leaked markers and lost text.",
        epilog="Try it on a sample: streamcheck replay --parser qwen3",
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(_root)
    for name in commands:
        module = import_module(f"{__name__}.{COMMANDS[name]}")
        app.command(cls=getattr(module, "Command", None))(getattr(module, name))
    return app


def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if version:
        from importlib import metadata

        typer.echo(f"streamcheck {metadata.version('llm-streamcheck')}")
        raise typer.Exit
    if not context.invoked_subcommand:
        typer.echo(context.get_help())


def main() -> None:
    # Modules and chunks are many small objects with few cycles, so the collector finds little.
    # Collecting less often saves a tenth of the time to check a long stream. Skipping the last
    # collection, at exit, saves a tenth of the time for a short one.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    # A command does not wait for the others' imports.
    commands = [name for name in sys.argv[1:2] if name in COMMANDS] or COMMANDS
    try:
        sys.exit(_app(commands)(prog_name="streamcheck", standalone_mode=False))
    except KeyboardInterrupt:
        sys.exit(130)
    except StreamcheckError as error:
        print_error(str(error))
    except typer.TyperException as error:
        # The words left over from an unquoted header are its value, which may be a key.
        message = re.sub(
            r"(extra argument\S*) \(.*\)", r"\1: quote what has spaces", error.format_message()
        )
        print_error(" ".join(message.split()))
    sys.exit(2)
