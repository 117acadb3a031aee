"""`--format json`: one object a line."""

import json

import msgspec

from streamcheck.views.console import Terminal


def show_json(out: Terminal, value: object) -> None:
    """It is all ASCII, so that no character of a stream can act on a terminal or split the line."""
    try:
        print(json.dumps(msgspec.to_builtins(value)), file=out.file, flush=True)
    except BrokenPipeError:
        out.on_broken_pipe()
