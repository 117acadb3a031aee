"""Prints results for `--format json`, as one JSON object on each line."""

import json

import msgspec

from streamcheck.views.console import Terminal


def show_json(out: Terminal, value: object) -> None:
    """The output is ASCII, so that stream text cannot control a terminal or split the line."""
    try:
        print(json.dumps(msgspec.to_builtins(value)), file=out.file, flush=True)
    except BrokenPipeError:
        out.on_broken_pipe()
