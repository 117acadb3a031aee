"""Records one step for `--trace`: the parser's attributes before and after, and the lines run.

Only the parser's own code is followed, which is the code under its driver's `source_paths`.
"""

import ast
import inspect
import linecache
import reprlib
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from enum import Enum
from functools import cache
from types import FrameType
from typing import Any, NamedTuple

from streamcheck_parsers.boundary import Delta, ParserInstance, ParserRun, Step, Trace, TracedLine

_MAX_LINES = 20_000
_MAX_ATTRIBUTE_DEPTH = 4
_DATA_TYPES = (str, bytes, int, float, Enum, type(None), list, tuple, dict, set, frozenset, deque)
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 120
_SHORT.maxlevel = 3


class _Statement(NamedTuple):
    first_line: int
    text: str
    """The statement's source, joined into one line. A compound statement has only its header."""


def traced_step(
    instance: ParserInstance, step: Step, source_paths: Sequence[str], run: ParserRun
) -> Delta:
    """Parse one step and return its delta. The trace goes into `run`, even if the step raises."""
    lines: deque[TracedLine] = deque(maxlen=_MAX_LINES)
    stack: list[FrameType] = []
    paths = tuple(source_paths)
    statements_in = cache(_statements_by_line)

    def on_call(frame: FrameType, event: str, value: Any) -> Any:
        code = frame.f_code
        # A frame such as `<listcomp>` would only repeat the line that contains it.
        if not code.co_filename.startswith(paths) or code.co_name.startswith("<"):
            return None
        stack.append(frame)
        return on_event

    def on_event(frame: FrameType, event: str, value: Any) -> Any:
        code = frame.f_code
        if event in ("line", "return"):
            number, text = statements_in(code.co_filename).get(frame.f_lineno, (frame.f_lineno, ""))
            line = TracedLine(code.co_filename, number, code.co_name, len(stack) - 1, text)
            if lines and lines[-1] == line:
                lines.pop()
            returns = event == "return" and text.startswith("return")
            lines.append(line._replace(returned=_short_repr(value)) if returns else line)
        if event == "return":
            stack.pop()
        return on_event

    before = _state_of(instance.traced_object, paths)
    previous_tracer = sys.gettrace()
    sys.settrace(on_call)
    try:
        return instance.step(step)
    finally:
        sys.settrace(previous_tracer)
        run.trace = Trace(before, _state_of(instance.traced_object, paths), list(lines))


def _statements_by_line(path: str) -> dict[int, _Statement]:
    """Map each line number of a file to the statement that the line is in.

    Python reports the lines of a long statement many times over, and the trace shows it once.
    """
    linecache.checkcache(path)
    source = linecache.getlines(path)
    statements = {number: _Statement(number, line.strip()) for number, line in enumerate(source, 1)}
    for node in ast.walk(ast.parse("".join(source))):  # Inner statements come later, and so win.
        if isinstance(node, (ast.stmt, ast.ExceptHandler)):
            body = getattr(node, "body", None) or [c.pattern for c in getattr(node, "cases", ())]
            first = node.lineno
            last = max(body[0].lineno - 1, first) if body else node.end_lineno or first
            stripped = (line.strip() for line in source[first - 1 : last])
            text = " ".join(line for line in stripped if line and not line.startswith("#"))
            statements.update(dict.fromkeys(range(first, last + 1), _Statement(first, text)))
    return statements


def _short_repr(value: object) -> str:
    if hasattr(value, "model_dump"):  # A pydantic model's repr is mostly unset fields.
        return f"{type(value).__name__}({_SHORT.repr(value.model_dump(exclude_defaults=True))})"
    if isinstance(value, tuple):
        return f"({', '.join(map(_short_repr, value[:8]))})"
    return _SHORT.repr(value)


def _state_of(parser: object, source_paths: tuple[str, ...]) -> dict[str, str]:
    return dict(_attributes(parser, "", source_paths, set()))


def _attributes(
    owner: object, prefix: str, source_paths: tuple[str, ...], seen: set[int]
) -> Iterator[tuple[str, str]]:
    """Yield each attribute's dotted name and repr, descending only into the parser's classes."""
    seen.add(id(owner))
    slots = [slot for base in type(owner).__mro__ for slot in getattr(base, "__slots__", ())]
    values = {slot: getattr(owner, slot, None) for slot in slots} | getattr(owner, "__dict__", {})
    may_descend = prefix.count(".") < _MAX_ATTRIBUTE_DEPTH
    for name, value in values.items():
        if isinstance(value, _DATA_TYPES):
            yield prefix + name, value.name if isinstance(value, Enum) else _SHORT.repr(value)
        elif inspect.ismethod(value) and value.__self__ is owner:  # A state machine's state.
            yield prefix + name, value.__name__
        elif may_descend and id(value) not in seen and _class_is_defined_in(value, source_paths):
            yield from _attributes(value, f"{prefix}{name}.", source_paths, seen)


def _class_is_defined_in(value: object, source_paths: tuple[str, ...]) -> bool:
    module = sys.modules.get(type(value).__module__)
    return (getattr(module, "__file__", None) or "").startswith(source_paths)
