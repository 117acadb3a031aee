"""Watches one step: the parser's plain attributes before and after, and the lines it ran."""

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
from typing import Any

from streamcheck_parsers.boundary import Delta, ParserInstance, ParserRun, Step, Trace, TracedLine

_MOST_LINES = 20_000
_DEEPEST = 4
_PLAIN = (str, bytes, int, float, Enum, type(None), list, tuple, dict, set, frozenset, deque)
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 120
_SHORT.maxlevel = 3


def traced_step(
    session: ParserInstance, step: Step, sources: Sequence[str], run: ParserRun
) -> Delta:
    """Take the step, and leave its trace in `run` even if it raises."""
    lines: deque[TracedLine] = deque(maxlen=_MOST_LINES)
    frames: list[FrameType] = []
    roots = tuple(sources)
    statements = cache(_statements)

    def enter(frame: FrameType, event: str, value: Any) -> Any:
        code = frame.f_code
        # A comprehension's frame would only repeat the line that holds it.
        if not code.co_filename.startswith(roots) or code.co_name.startswith("<"):
            return None
        frames.append(frame)
        return inside

    def inside(frame: FrameType, event: str, value: Any) -> Any:
        code = frame.f_code
        if event in ("line", "return"):
            number, text = statements(code.co_filename).get(frame.f_lineno, (frame.f_lineno, ""))
            line = TracedLine(code.co_filename, number, code.co_name, len(frames) - 1, text)
            if lines and lines[-1] == line:
                lines.pop()
            returns = event == "return" and text.startswith("return")
            lines.append(line._replace(returned=_shown(value)) if returns else line)
        if event == "return":
            frames.pop()
        return inside

    before = state_of(session.subject, roots)
    previous = sys.gettrace()
    sys.settrace(enter)
    try:
        return session.step(step)
    finally:
        sys.settrace(previous)
        run.trace = Trace(before, state_of(session.subject, roots), list(lines))


def _statements(path: str) -> dict[int, tuple[int, str]]:
    """Map each line to its statement, on one line: Python visits a long one in many small hops."""
    linecache.checkcache(path)
    source = linecache.getlines(path)
    found = {}
    for node in ast.walk(ast.parse("".join(source))):  # Outer statements come first.
        if isinstance(node, (ast.stmt, ast.ExceptHandler)):
            inner = getattr(node, "body", None) or [c.pattern for c in getattr(node, "cases", ())]
            last = (
                max(inner[0].lineno - 1, node.lineno) if inner else node.end_lineno or node.lineno
            )
            words = (line.strip() for line in source[node.lineno - 1 : last])
            text = " ".join(word for word in words if word and not word.startswith("#"))
            found.update(dict.fromkeys(range(node.lineno, last + 1), (node.lineno, text)))
    return {n: found.get(n, (n, line.strip())) for n, line in enumerate(source, 1)}


def _shown(value: object) -> str:
    if hasattr(value, "model_dump"):  # A pydantic model's repr is mostly unset fields.
        return f"{type(value).__name__}({_SHORT.repr(value.model_dump(exclude_defaults=True))})"
    if isinstance(value, tuple):
        return f"({', '.join(map(_shown, value[:8]))})"
    return _SHORT.repr(value)


def state_of(subject: object, roots: tuple[str, ...]) -> dict[str, str]:
    return dict(_attributes(subject, "", roots, set()))


def _attributes(
    owner: object, path: str, roots: tuple[str, ...], seen: set[int]
) -> Iterator[tuple[str, str]]:
    """Go down through the objects of the parser's own classes, and no others."""
    seen.add(id(owner))
    slots = [slot for kind in type(owner).__mro__ for slot in getattr(kind, "__slots__", ())]
    values = {slot: getattr(owner, slot, None) for slot in slots} | getattr(owner, "__dict__", {})
    for name, value in values.items():
        if isinstance(value, _PLAIN):
            yield path + name, value.name if isinstance(value, Enum) else _SHORT.repr(value)
        elif inspect.ismethod(value) and value.__self__ is owner:
            yield path + name, value.__name__
        elif id(value) not in seen and path.count(".") < _DEEPEST and _is_from(value, roots):
            yield from _attributes(value, f"{path}{name}.", roots, seen)


def _is_from(value: object, roots: tuple[str, ...]) -> bool:
    module = sys.modules.get(type(value).__module__)
    return (getattr(module, "__file__", None) or "").startswith(roots)
