"""Shows a parser's trace of one step: its state before and after, and the source lines it ran."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rich.text import Text

from streamcheck.analysis.result import Replay
from streamcheck.model.wording import count, quote, shorten, visible
from streamcheck.views.console import Terminal
from streamcheck_parsers.boundary import Trace, TracedLine

_MOST_LINES = 300
_LONGEST_LINE = 200
_DEEPEST_INDENT = 10


class PrefixedLine(NamedTuple):
    prefix: Text
    """An indent or a line number. It is kept apart so that wrapped text can align after it."""
    text: Text


def show_trace(out: Terminal, replay: Replay, chunk: int) -> None:
    title = Text(f"{visible(replay.parser_name)} at chunk {chunk}", "bold")
    if not replay.trace:
        out.paragraph(Text.assemble(title, ": the parser crashed before this step"))
        return
    steps = next(each for each in replay.steps.values() if chunk in each.chunks)
    step = steps.items[steps.step_of_chunk(chunk) or 0]
    out.paragraph(Text.assemble(title, f": IDs {list(step.token_ids)}, text {quote(step.text)}"))
    for prefix, text in [*state_lines(replay.trace), *source_lines(replay.trace.lines)]:
        out.paragraph(text, prefix=prefix)


def state_lines(trace: Trace) -> Iterator[PrefixedLine]:
    """Yield a line for each attribute of the parser that changed, then one for all the others."""
    before, after, _ = trace
    names = list({**before, **after})
    changed = [name for name in names if before.get(name) != after.get(name)]
    yield _heading("state that changed" if changed else "no state changed")
    for name in changed:
        values = f"{before.get(name, 'unset')} → {after.get(name, 'unset')}"
        yield PrefixedLine(Text("  "), Text(visible(f"{name} = {values}")))
    if unchanged := [f"{name}={after[name]}" for name in names if name not in changed]:
        yield _heading("state that did not change")
        yield PrefixedLine(Text("  "), Text(visible(", ".join(unchanged)), "dim"))


def source_lines(lines: Sequence[TracedLine]) -> Iterator[PrefixedLine]:
    """Yield the last lines that ran, indented by call depth, under the names of their functions."""
    yield _heading("lines that ran")
    if (hidden := len(lines) - _MOST_LINES) > 0:
        note = f"⋮ {count(hidden, 'earlier line')} (--format json has them)"
        yield PrefixedLine(Text("  "), Text(note, "dim"))
    previous_frame = None
    for line in lines[-_MOST_LINES:]:
        indent = " " * (2 + min(line.depth, _DEEPEST_INDENT))
        frame = line.path, line.function, line.depth
        if frame != previous_frame:
            previous_frame = frame
            location = f"{'/'.join(Path(line.path).parts[-2:])}, in {line.function}"
            yield PrefixedLine(Text(indent), Text(visible(location), "cyan"))
        text = Text(shorten(line.text, _LONGEST_LINE))
        if line.returned is not None:
            text.append(f"  → {visible(line.returned)}", "green")
        yield PrefixedLine(Text(f"{indent}{line.number:>5}  ", "dim"), text)


def _heading(title: str) -> PrefixedLine:
    return PrefixedLine(Text(), Text(title, "underline"))
