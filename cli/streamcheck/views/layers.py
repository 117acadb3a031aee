"""Lines up the tokens, steps and deltas of an analysis by row. `table.py` draws the result."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from streamcheck.analysis.result import Analysis, Replay
from streamcheck.model.inputs import StepRecording
from streamcheck.model.stream import Chunk, ChunkChoice
from streamcheck.model.tokens import TokenTable
from streamcheck.rules.running import CheckResult
from streamcheck.views.highlights import Highlights, RowKey

SERVER = "server"


class Row(NamedTuple):
    chunk: int
    choice: int | None
    """None for a chunk that has no choices, such as the one with the usage."""
    at: float | None = None
    """Seconds since the request was sent."""
    event: Chunk | None = None
    """What the server sent. It is None if the row is a step that no server sent."""


class DeltaColumn(Struct, frozen=True):
    """The deltas of the server, or of one replayed parser."""

    result: CheckResult
    deltas: Mapping[RowKey, ChunkChoice]
    highlights: Highlights
    replay: Replay | None = None
    """None for the server."""

    @property
    def name(self) -> str:
        return self.replay.parser_name if self.replay else SERVER


class Layers(Struct, frozen=True):
    rows: Sequence[Row]
    choices: Sequence[int]
    table: TokenTable
    token_ids: Mapping[RowKey, Sequence[int]]
    step_texts: Mapping[RowKey, str]
    step_highlights: Highlights
    columns: Sequence[DeltaColumn]

    @property
    def server(self) -> DeltaColumn | None:
        """The server's column, unless no server sent these steps."""
        return next((column for column in self.columns if not column.replay), None)


def layers_of(analysis: Analysis) -> Layers:
    loaded, stream = analysis.loaded, analysis.stream
    step_texts = {
        (chunk, choice): step.text
        for choice, steps in analysis.steps.items()
        for chunk, step in zip(steps.chunks, steps.items, strict=True)
    }
    columns = [
        _column(replay.result, (o.deltas for o in replay.result.outputs.values()), replay)
        for replay in analysis.replays
        if not replay.not_replayed
    ]
    if stream and not analysis.has_what_if:
        columns.insert(0, _column(analysis.result, stream.by_choice.values()))
        rows = list(_rows_of_chunks(stream.chunks))
    elif isinstance(loaded, StepRecording) and not analysis.has_what_if:
        rows = [Row(each.number, each.choice, each.at) for each in loaded.steps]
        # The recorded texts are known even if the tokens are not.
        step_texts = {(each.number, each.choice): each.step.text for each in loaded.steps}
    else:
        rows = [Row(*key) for key in sorted(step_texts)]
    step_result = analysis.step_result
    return Layers(
        rows=rows,
        choices=analysis.choices,
        table=analysis.tokens.table,
        token_ids={
            (chunk, choice): ids
            for choice in analysis.choices
            for chunk, ids in analysis.ids_by_chunk(choice).items()
        },
        step_texts=step_texts,
        step_highlights=Highlights(step_result) if step_result else columns[0].highlights,
        columns=columns,
    )


def _rows_of_chunks(chunks: Iterable[Chunk]) -> Iterator[Row]:
    for chunk in chunks:
        for sent in chunk.choices:
            yield Row(chunk.number, sent.choice, chunk.at, chunk)
        if not chunk.choices:
            yield Row(chunk.number, None, chunk.at, chunk)


def _column(
    result: CheckResult, choices: Iterable[Sequence[ChunkChoice]], replay: Replay | None = None
) -> DeltaColumn:
    deltas = {(sent.chunk, sent.choice): sent for choice in choices for sent in choice}
    return DeltaColumn(result, deltas, Highlights(result), replay)
