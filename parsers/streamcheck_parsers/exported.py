"""Runs an exported test file in the worker, whose engine is loaded but which may have no pytest."""

import builtins
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple


class Outcome(NamedTuple):
    raised: str | None
    """The type of the exception with which the test failed. None if it passed."""
    parsed: dict[str, Any] | None
    """What the file's `parse` made of the reply. None if that raised."""


def run_exported(source: str, path: str) -> dict[str, Outcome]:
    """Return the outcome of each case, by its ID."""
    cases: list[tuple[Callable[..., None], tuple[Any, ...], str]] = []

    def parametrize(_: object, parameters: list[tuple[tuple[Any, ...], str]]) -> Any:
        return lambda test: cases.extend((test, *each) for each in parameters)

    # These are the only parts of pytest that an exported file uses.
    pytest = SimpleNamespace(
        param=lambda *values, id: (values, id), mark=SimpleNamespace(parametrize=parametrize)
    )

    def import_module(name: str, *others: Any) -> Any:
        return pytest if name == "pytest" else builtins.__import__(name, *others)

    names: dict[str, Any] = {
        "__name__": "exported",
        "__file__": path,
        "__builtins__": vars(builtins) | {"__import__": import_module},
    }
    exec(compile(source, path, "exec"), names)
    outcomes = {}
    for test, values, case_id in cases:
        raised = parsed = None
        try:
            parsed = names["parse"](**values[0])
            test(*values)
        except (Exception, SystemExit) as error:
            raised = type(error).__name__
        outcomes[case_id] = Outcome(raised, parsed)
    return outcomes
