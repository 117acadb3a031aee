"""The command line. Each command only reads its options, calls the core and shows the result."""

import re
import sys
from collections.abc import Callable, Iterable
from importlib import import_module
from typing import Annotated

import typer

from streamcheck.commands.help_pages import JOBS, CommandWithHelp, GroupWithHelp
from streamcheck.errors import StreamcheckError

_LISTINGS = ("explain", "parsers", "samples")
COMMANDS = {
    name: "listings" if name in _LISTINGS else name for names in JOBS.values() for name in names
}
"""The module of each command. The command is the function with the same name in that module.

A module may also define a subclass of `CommandWithHelp` named `Command`, to change how its
arguments are parsed.
"""


def _app(commands: Iterable[str]) -> typer.Typer:
    """Build the Typer app with only these commands, so that only their modules are imported."""
    app = typer.Typer(
        cls=GroupWithHelp,
        help="Inspect streamed LLM replies. Compare the tokens that a model generated with the "
        "deltas that a server sent, and find leaked markers and lost text.",
        epilog="Try it on a sample: streamcheck check stop-leak",
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(_root)
    for name in commands:
        module = import_module(f"{__name__}.{COMMANDS[name]}")
        app.command(cls=getattr(module, "Command", CommandWithHelp))(getattr(module, name))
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
    context.obj()  # This is the `on_command_start` that was passed to `run`.


def run(on_command_start: Callable[[], None]) -> int:
    """Run the command in `sys.argv`, and return its exit code. `__main__` reports errors."""
    # A command does not wait for the others' imports.
    commands = [name for name in sys.argv[1:2] if name in COMMANDS] or COMMANDS
    app = _app(commands)
    try:
        return app(prog_name="streamcheck", standalone_mode=False, obj=on_command_start) or 0
    except typer.TyperException as error:
        # The words left over from an unquoted header are its value, which may be a key.
        message = re.sub(
            r"(extra argument\S*) \(.*\)", r"\1: quote what has spaces", error.format_message()
        )
        raise StreamcheckError(" ".join(message.split())) from None
    except SystemExit as error:
        # Typer exits with 1 if nobody reads the help, as in `streamcheck --help | head -1`.
        if isinstance(error.__context__, BrokenPipeError):
            return 0
        raise
