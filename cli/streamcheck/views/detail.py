"""Shows everything that is known about one chunk, for the debugger."""

from collections.abc import Iterator, Mapping

from rich.text import Text

from streamcheck.model.steps import Steps
from streamcheck.model.wording import count, shorten, visible
from streamcheck.views.cells import delta_cell, render_stream_text, tokens_cell
from streamcheck.views.highlights import RowKey
from streamcheck.views.layers import DeltaColumn, Layers, Row
from streamcheck.views.table import chunk_note
from streamcheck.views.trace import source_lines, state_lines
from streamcheck_parsers.boundary import Trace

_LONGEST_TEXT = 2000
_MOST_TOKENS = 64


def chunk_detail(
    layers: Layers,
    steps: Steps | None,
    row: Row,
    key: RowKey,
    traces: Mapping[int, Trace],
    *,
    show_source_lines: bool,
) -> Text:
    """Return the text of the debugger's chunk pane.

    `traces` has the parsers' traces that are ready, by the index of each parser's column. With
    `show_source_lines`, a trace shows the lines that ran in place of the parser's state.
    """
    lines = [*_step_lines(layers, steps, key)]
    for column in layers.columns:
        if texts := column.own_step_texts:
            text = render_stream_text(texts.get(key, "")[:_LONGEST_TEXT])
            lines.append(_labelled("parser got", text))
        label = visible(column.name) if column.replay else "server sent"
        lines.append(_labelled(label, _delta(column, row, key)))
    for index, column in enumerate(layers.columns):
        output = column.result.outputs.get(key[1])
        if output and output.crash and output.crash.chunk == row.chunk:
            traceback = output.crash.details.traceback
            lines += [Text(visible(line), "red") for line in traceback.splitlines()]
        if trace := traces.get(index):
            lines.append(Text(visible(column.name), "bold"))
            shown = source_lines(trace.lines) if show_source_lines else state_lines(trace)
            lines += [Text.assemble("  ", prefix, text) for prefix, text in shown]
    if row.event and row.event.raw:
        raw = shorten(row.event.raw.decode(errors="replace"), _LONGEST_TEXT)
        lines.append(_labelled("event", Text(raw)))
    return Text("\n").join(lines)


def _labelled(label: str, value: Text) -> Text:
    return Text.assemble((f"{label:11} ", "dim"), value)


def _step_lines(layers: Layers, steps: Steps | None, key: RowKey) -> Iterator[Text]:
    ids = layers.token_ids.get(key, ())
    cell = tokens_cell(ids[:_MOST_TOKENS], layers.table, len(str(max(ids, default=0))))
    for n, line in enumerate(cell):
        token = layers.table[ids[n]]
        data = (token.data or b"")[:32].hex(" ") + (" special" if token.special else "")
        yield _labelled("" if n else "tokens", Text.assemble(line, "  ", (data, "dim")))
    if len(ids) > _MOST_TOKENS:
        yield _labelled("", Text(f"and {count(len(ids) - _MOST_TOKENS, 'more token')}", "dim"))
    if key in layers.step_texts:
        yield _labelled("parser got", render_stream_text(layers.step_texts[key][:_LONGEST_TEXT]))
        if steps:
            yield _labelled(
                "held back", render_stream_text(steps.held_back(key[0])[:_LONGEST_TEXT])
            )


def _delta(column: DeltaColumn, row: Row, key: RowKey) -> Text:
    if sent := column.deltas.get(key):
        cell = delta_cell(sent, column.highlights.wrongly_sent.get(key))
    else:
        cell = chunk_note(row.event) if row.event and not column.replay else []
    text = Text(" ").join(cell)
    text.truncate(_LONGEST_TEXT, overflow="ellipsis")
    return text
