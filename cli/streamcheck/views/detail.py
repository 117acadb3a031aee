"""All that is known about one chunk."""

from collections.abc import Iterator, Mapping

from rich.text import Text

from streamcheck.judge.replaying import Replayed
from streamcheck.model.stream import Chunk
from streamcheck.model.wording import count, shorten, visible
from streamcheck.views.cells import delta_cell, fragment, tokens_cell
from streamcheck.views.marks import RowKey
from streamcheck.views.table import Sender, Table, chunk_note
from streamcheck.views.trace import source_lines, state_lines
from streamcheck_parsers.boundary import Trace

_LONGEST = 2000
_MOST_TOKENS = 64


def _labelled(label: str, words: Text) -> Text:
    return Text.assemble((f"{label:11} ", "dim"), words)


def chunk_detail(
    table: Table, chunk: Chunk, key: RowKey, traces: Mapping[int, Trace], *, with_lines: bool
) -> Text:
    """`traces` has those that have come so far, by the sender's place in the table."""
    lines = [*_step(table, key)]
    for sender in table.senders:
        label = "server sent" if sender is table.base else visible(sender.column.name)
        lines.append(_labelled(label, _delta(sender, chunk, key)))
    for place, sender in enumerate(table.senders):
        crashes = (
            e.crash
            for e in sender.column.evidence.values()
            if (e.crash_chunk, e.reply.index) == key
        )
        for crash in filter(None, crashes):
            lines += [Text(visible(line), "red") for line in crash.traceback.splitlines()]
        if trace := traces.get(place):
            lines.append(Text(visible(sender.column.name), "bold"))
            shown = source_lines(trace.lines) if with_lines else state_lines(trace)
            lines += [Text.assemble("  ", lead, words) for lead, words in shown]
    if chunk.raw:
        lines.append(
            _labelled("event", Text(shorten(chunk.raw.decode(errors="replace"), _LONGEST)))
        )
    return Text("\n").join(lines)


def _step(table: Table, key: RowKey) -> Iterator[Text]:
    column, part = table.base.column, table.base.parts.get(key)
    ids, tokens = (part.token_ids or ()) if part else (), column.stream.tokens
    cell = tokens_cell(ids[:_MOST_TOKENS], tokens, len(str(max(ids, default=0))))
    for n, line in enumerate(cell):
        token = tokens[ids[n]]
        data = (token.data or b"")[:32].hex(" ") + (" special" if token.special else "")
        yield _labelled("" if n else "tokens", Text.assemble(line, "  ", (data, "dim")))
    if len(ids) > _MOST_TOKENS:
        yield _labelled("", Text(f"and {count(len(ids) - _MOST_TOKENS, 'more token')}", "dim"))
    if key in table.steps and (generation := column.evidence[key[1]].generation):
        yield _labelled("parser got", fragment(table.steps[key][:_LONGEST]))
        yield _labelled("held back", fragment(generation.held_back(key[0])[:_LONGEST]))


def _delta(sender: Sender, chunk: Chunk, key: RowKey) -> Text:
    part = sender.parts.get(key)
    if part:
        cell = delta_cell(part, sender.marks.sent.get(key))
    else:
        cell = [] if isinstance(sender.column, Replayed) else chunk_note(chunk)
    text = Text(" ").join(cell)
    text.truncate(_LONGEST, overflow="ellipsis")
    return text
