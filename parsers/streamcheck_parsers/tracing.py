"""Records one step for `--trace`: the parser's attributes before and after, and the lines run.

Only the parser's own code is followed, which is the code under its driver's `source_paths`.
"""

import ast
import inspect
import linecache
import re
import reprlib
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from enum import Enum
from functools import cache, lru_cache
from itertools import count
from types import FrameType
from typing import Any, NamedTuple

from streamcheck_parsers.boundary import Delta, ParserInstance, ParserRun, Step, Trace, TracedLine

_MAX_LINES = 20_000
_MAX_ATTRIBUTE_DEPTH = 4
_DATA_TYPES = (str, bytes, int, float, Enum, type(None), list, tuple, dict, set, frozenset, deque)
_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 120
_SHORT.maxlevel = 3
_MOST_ITEMS = 200
_MAY_CHANGE_STATE = re.compile(
    r"""(\.\w+|\])(:[^=]+)?\s*(,[^=(]+)?[-+|&]?=(?!=)   # An attribute or an item is assigned,
    | \.(append|extend|insert|add|update|setdefault|pop|remove|discard|clear)\w*\(   # or mutated.
    | ^del\b""",
    re.VERBOSE,
)
UNSET = "unset"
"""It stands for the repr of an attribute that the parser does not have."""


class _Statement(NamedTuple):
    first_line: int
    text: str
    """The statement's source, joined into one line. A compound statement has only its header."""


def traced_step(
    instance: ParserInstance,
    step: Step,
    source_paths: Sequence[str],
    run: ParserRun,
    with_changes: bool,
) -> Delta:
    """Parse one step and return its delta. The trace goes into `run`, even if the step raises."""
    tracer = _Tracer(instance.traced_object, tuple(source_paths), with_changes)
    before = tracer.state
    previous_tracer = sys.gettrace()
    sys.settrace(tracer.on_call)
    try:
        return instance.step(step)
    finally:
        sys.settrace(previous_tracer)
        run.trace = Trace(before, _state_of(tracer.parser, tracer.paths), list(tracer.lines))


class _Tracer:
    def __init__(self, parser: object, paths: tuple[str, ...], with_changes: bool) -> None:
        self.parser, self.paths = parser, paths
        self._with_changes = with_changes
        self.state = _state_of(parser, paths)
        self.lines: deque[TracedLine] = deque(maxlen=_MAX_LINES)
        self._calls = count()
        self._stack: list[tuple[int, TracedLine | None]] = []
        """For each open call, its number and the statement that it is running."""
        self._statements_in = cache(_statements_in_file)

    def on_call(self, frame: FrameType, event: str, value: Any) -> Any:
        code = frame.f_code
        # A frame such as `<listcomp>` would only repeat the line that contains it.
        if not code.co_filename.startswith(self.paths) or code.co_name.startswith("<"):
            return None
        self._stack.append((next(self._calls), None))
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, value: Any) -> Any:
        if event not in ("line", "return"):
            return self._on_event
        (call, running), code = self._stack[-1], frame.f_code
        statements = self._statements_in(code.co_filename)
        number, text = statements.get(frame.f_lineno, (frame.f_lineno, ""))
        depth = len(self._stack) - 1
        line = TracedLine(code.co_filename, number, code.co_name, depth, text, call=call)
        if running and (running != line or event == "return"):
            self._note_changes(running)
        if event == "return" and text.startswith("return"):
            self._add(line._replace(returned=_short_repr(value)))
        elif running != line:
            self._add(line)
        self._stack[-1] = call, line
        if event == "return":
            self._stack.pop()
        return self._on_event

    def _note_changes(self, finished: TracedLine) -> None:
        """Reading the state is slow, so it is read only after a statement that may change it."""
        if not (self._with_changes and _MAY_CHANGE_STATE.search(finished.text)):
            return
        old, self.state = self.state, _state_of(self.parser, self.paths)
        values = ((n, old.get(n, UNSET), self.state.get(n, UNSET)) for n in {**old, **self.state})
        if changed := tuple(each for each in values if each[1] != each[2]):
            self._add(finished._replace(changed=changed))

    def _add(self, line: TracedLine) -> None:
        """A statement comes again after the calls that it made. If it made none, it stays one."""
        last = self.lines[-1] if self.lines else None
        if last and (last.call, last.number) == (line.call, line.number):
            self.lines[-1] = line._replace(changed=last.changed + line.changed)
        else:
            self.lines.append(line)


def _statements_in_file(path: str) -> dict[int, _Statement]:
    linecache.checkcache(path)
    return _statements_by_line(tuple(linecache.getlines(path)))


@lru_cache(maxsize=64)
def _statements_by_line(source: tuple[str, ...]) -> dict[int, _Statement]:
    """Map each line number of a file to the statement that the line is in.

    Python reports the lines of a long statement many times over, and the trace shows it once.
    """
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
            yield prefix + name, _state_repr(value)
        elif inspect.ismethod(value) and value.__self__ is owner:  # A state machine's state.
            yield prefix + name, value.__name__
        elif may_descend and id(value) not in seen and _class_is_defined_in(value, source_paths):
            yield from _attributes(value, f"{prefix}{name}.", source_paths, seen)


def _state_repr(value: object) -> str:
    """A parser's lists grow at the end, so that is the part to show."""
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, list) and len(value) > _SHORT.maxlist:
        return f"[…, {_SHORT.repr(value[-3:])[1:]} ({len(value)} items)"
    if isinstance(value, (dict, set, frozenset)) and len(value) > _MOST_ITEMS:
        return f"{{…}} ({len(value)} items)"
    return _SHORT.repr(value)


def _class_is_defined_in(value: object, source_paths: tuple[str, ...]) -> bool:
    module = sys.modules.get(type(value).__module__)
    return (getattr(module, "__file__", None) or "").startswith(source_paths)
