"""`--trace`: a parser's state around one step, and the source lines that it ran."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.text import Text

from streamcheck.analysis.result import Replay
from streamcheck.model.wording import count, quote, shorten, visible
from streamcheck.views.console import Terminal
from streamcheck_parsers.boundary import Trace, TracedLine

_MOST_LINES = 300
_LONGEST_LINE = 200


def show_trace(out: Terminal, replay: Replay, chunk: int) -> None:
    title = Text(f"{visible(replay.parser)} at chunk {chunk}", "bold")
    if not replay.trace:
        out.say(Text.assemble(title, ": it had crashed before that step"))
        return
    steps = next(each for each in replay.steps.values() if chunk in each.chunks)
    step = steps.items[steps.chunks.index(chunk)]
    out.say(Text.assemble(title, f": IDs {list(step.token_ids)}, text {quote(step.text)}"))
    for lead, words in [*state_lines(replay.trace), *source_lines(replay.trace.lines)]:
        out.say(words, lead=lead)


def state_lines(trace: Trace) -> Iterator[tuple[Text, Text]]:
    """Yield each line as its lead and the words that hang under it."""
    before, after, _ = trace
    names = list({**before, **after})
    changed = [name for name in names if before.get(name) != after.get(name)]
    yield Text(), Text("state that changed" if changed else "no state changed", "underline")
    for name in changed:
        values = f"{before.get(name, 'unset')} → {after.get(name, 'unset')}"
        yield Text("  "), Text(visible(f"{name} = {values}"))
    if kept := [f"{name}={after[name]}" for name in names if name not in changed]:
        yield Text(), Text("state that did not", "underline")
        yield Text("  "), Text(visible(", ".join(kept)), "dim")


def source_lines(lines: Sequence[TracedLine]) -> Iterator[tuple[Text, Text]]:
    yield Text(), Text("lines that ran", "underline")
    if (hidden := len(lines) - _MOST_LINES) > 0:
        yield Text("  "), Text(f"⋮ {count(hidden, 'line')} (--format json has them)", "dim")
    place = None
    for line in lines[-_MOST_LINES:]:
        indent = " " * (2 + min(line.depth, 10))
        if place != (place := (line.path, line.function, line.depth)):
            where = f"{'/'.join(Path(line.path).parts[-2:])}, in {line.function}"
            yield Text(indent), Text(visible(where), "cyan")
        text = Text(shorten(line.text, _LONGEST_LINE))
        if line.returned is not None:
            text.append(f"  → {visible(line.returned)}", "green")
        yield Text(f"{indent}{line.number:>5}  ", "dim"), text
