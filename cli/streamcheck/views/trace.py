"""Shows a parser's trace of one step: the state that changed, and the calls or lines that ran."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from rich.text import Text

from streamcheck.analysis.result import Replay
from streamcheck.model.wording import common_prefix_length, count, quote, shorten, visible
from streamcheck.views.console import Terminal
from streamcheck_parsers.boundary import Trace, TracedLine
from streamcheck_parsers.tracing import UNSET

_MOST_LINES = 300
_LONGEST_LINE = 200
_DEEPEST_INDENT = 10
_MOST_LINES_IN_SHORT_TRACE = 30
_LONGEST_VALUE = 100
_LONGEST_STATE = 30
_SHARED_CHARACTERS = 12
_TEXT_IN_REPR = re.compile(r"""(^|[\[(= ])['"][^'",)\]]""")


class PrefixedLine(NamedTuple):
    prefix: Text
    """An indent or a line number. It is kept apart so that wrapped text can align after it."""
    text: Text


def show_trace(out: Terminal, replay: Replay, chunk: int, *, every_line: bool) -> None:
    """A short trace always has every line. In a long one, the calls stand for their lines."""
    title = Text(f"{visible(replay.parser_name)} at chunk {chunk}", "bold")
    if not replay.trace:
        has_crashed = any(output.crash for output in replay.result.outputs.values())
        why = "the parser crashed before this step" if has_crashed else "only Python can be traced"
        out.paragraph(Text.assemble(title, f": {why}"))
        return
    steps = next(each for each in replay.steps.values() if chunk in each.chunks)
    step = steps.items[steps.step_of_chunk(chunk) or 0]
    out.paragraph(Text.assemble(title, f": IDs {list(step.token_ids)}, text {quote(step.text)}"))
    lines = replay.trace.lines
    is_tree = not every_line and len(lines) > _MOST_LINES_IN_SHORT_TRACE
    shown = call_tree(lines) if is_tree else source_lines(lines)
    for prefix, text in [*changed_state_lines(replay.trace), *shown]:
        out.paragraph(text, prefix=prefix)
    if is_tree:
        files = ", ".join(dict.fromkeys(Path(line.path).name for line in lines))
        out.paragraph(f"--trace-in FILE shows every line that ran in one of {files}.", "dim")


def changed_state_lines(trace: Trace) -> Iterator[PrefixedLine]:
    before, after, _ = trace
    changed = [name for name in {**before, **after} if before.get(name) != after.get(name)]
    yield _heading("state that changed" if changed else "no state changed")
    for name in changed:
        change = _change(name, before.get(name, UNSET), after.get(name, UNSET))
        yield PrefixedLine(Text("  "), Text(change))


def _change(name: str, before: str, after: str) -> str:
    """Of two long values, leave out the start that they share."""
    same = common_prefix_length(before, after) - _SHARED_CHARACTERS
    if same > _SHARED_CHARACTERS:
        before, after = f"…{before[same:]}", f"…{after[same:]}"
    return visible(f"{name} = {before} → {after}")


@dataclass
class _Call:
    """One call of one of the parser's functions."""

    last: TracedLine
    events: "list[_Call | TracedLine]" = field(default_factory=list)
    """The calls that it made and its statements that changed the state, in order."""

    @cached_property
    def matters(self) -> bool:
        """A call that changes nothing and gives no text is only a test, or a look-up."""
        if any(isinstance(each, TracedLine) or each.matters for each in self.events):
            return True
        return bool(_TEXT_IN_REPR.search(self.last.returned or ""))


def call_tree(lines: Sequence[TracedLine]) -> Iterator[PrefixedLine]:
    """Yield the calls that changed the state or returned text, each above those that it made."""
    roots: list[_Call | TracedLine] = []
    stack: list[_Call] = []
    for line in lines:
        while stack and stack[-1].last.call != line.call and stack[-1].last.depth >= line.depth:
            stack.pop()
        if not stack or stack[-1].last.call != line.call:
            (stack[-1].events if stack else roots).append(call := _Call(line))
            stack.append(call)
        stack[-1].last = line
        if line.changed:
            stack[-1].events.append(line)
    yield _heading("calls that changed the state or returned text")
    yield from islice(tree := _tree_lines(roots, 0), _MOST_LINES)
    if hidden := sum(1 for _ in tree):
        note = f"⋮ {count(hidden, 'more line')} (--format json has them)"
        yield PrefixedLine(Text("  "), Text(note, "dim"))


def _tree_lines(events: Sequence[_Call | TracedLine], depth: int) -> Iterator[PrefixedLine]:
    indent = Text("  " + "│ " * min(depth, _DEEPEST_INDENT), "dim")
    for event in events:
        if isinstance(event, TracedLine):
            for name, before, after in event.changed:
                change = _change(name.rpartition(".")[2], _brief(before), _brief(after))
                yield PrefixedLine(indent, Text.assemble((f"{event.number}: ", "dim"), change))
        elif event.matters or not depth:
            last = event.last
            location = f" {Path(last.path).name}:{last.number}"
            text = Text.assemble((visible(last.function), "cyan"), (visible(location), "dim"))
            if last.returned is not None:
                text.append(f" → {shorten(last.returned, _LONGEST_VALUE)}", "green")
            yield PrefixedLine(indent, text)
            yield from _tree_lines(event.events, depth + 1)


def _brief(value: str) -> str:
    return value if len(value) <= _LONGEST_STATE else f"…{value[-_LONGEST_STATE:]}"


def state_lines(trace: Trace) -> Iterator[PrefixedLine]:
    """Yield a line for each attribute of the parser that changed, then one for all the others."""
    before, after, _ = trace
    yield from changed_state_lines(trace)
    if unchanged := [f"{n}={value}" for n, value in after.items() if before.get(n) == value]:
        yield _heading("state that did not change")
        yield PrefixedLine(Text("  "), Text(visible(", ".join(unchanged)), "dim"))


def source_lines(lines: Sequence[TracedLine]) -> Iterator[PrefixedLine]:
    """Yield the last lines that ran, indented by call depth, under the names of their functions."""
    yield _heading("lines that ran" if lines else "no line ran")
    if (hidden := len(lines) - _MOST_LINES) > 0:
        note = f"⋮ {count(hidden, 'earlier line')} (--format json has them)"
        yield PrefixedLine(Text("  "), Text(note, "dim"))
    previous_call = None
    for line in lines[-_MOST_LINES:]:
        indent = " " * (2 + min(line.depth, _DEEPEST_INDENT))
        if line.call != previous_call:
            previous_call = line.call
            location = f"{'/'.join(Path(line.path).parts[-2:])}, in {line.function}"
            yield PrefixedLine(Text(indent), Text(visible(location), "cyan"))
        text = Text(shorten(line.text, _LONGEST_LINE))
        if line.returned is not None:
            text.append(f"  → {visible(line.returned)}", "green")
        for change in line.changed:
            text.append(f"  # {_change(*change)}", "yellow")
        yield PrefixedLine(Text(f"{indent}{line.number:>5}  ", "dim"), text)


def _heading(title: str) -> PrefixedLine:
    return PrefixedLine(Text(), Text(title, "underline"))
