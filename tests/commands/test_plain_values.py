"""Skipping typer's validation must not change what a command is called with."""

from functools import wraps
from importlib import import_module

import pytest
import typer

from streamcheck.commands import COMMANDS, _app, help_pages

_REQUIRED = {
    "check": "a b",
    "report": "a -o b",
    "sweep": "-p a",
    "learn": "a",
    "serve": "a",
    "proxy": "--url a -o b",
}
_TYPED = [
    "check a --format JSON --fail-on note --jobs 2 --ignore x --ignore y --tokenizer= --all",
    "replay a -p x -p y --stop= --step-timeout 2 --max-tokens 3",
    "sweep -p a --export out.py --seed 0",
]


def _arguments_of(line, monkeypatch):
    name, received = line.split()[0], {}
    module = import_module(f"streamcheck.commands.{COMMANDS[name]}")

    @wraps(getattr(module, name))
    def command(**arguments):
        received.update({k: v for k, v in arguments.items() if k != "context"})

    with monkeypatch.context() as patch:
        patch.setattr(module, name, command)
        _app([name])(line.split(), standalone_mode=False, obj=lambda: None)
    return received


@pytest.mark.parametrize("line", [*(f"{n} {_REQUIRED.get(n, '')}" for n in COMMANDS), *_TYPED])
def test_a_command_gets_the_values_that_typer_would_give(line, monkeypatch):
    skipped = _arguments_of(line, monkeypatch)
    monkeypatch.setattr(help_pages, "skip_needless_validation", lambda *_: None)
    validated = _arguments_of(line, monkeypatch)
    assert skipped == validated
    # A choice is equal to its text, so the types count too. An int may stand for a float.
    assert all(type(v) in (type(validated[name]), int) for name, v in skipped.items())
    assert validated or line.startswith("samples")


@pytest.mark.parametrize("line", ["check", "check a --jobs 0", "replay --step-timeout 0"])
def test_a_missing_or_bad_value_is_still_refused(line, monkeypatch):
    with pytest.raises(typer.TyperException):
        _arguments_of(line, monkeypatch)
