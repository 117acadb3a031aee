"""Lines up the tokens, steps and deltas of an analysis by row. `table.py` draws the result."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from streamcheck.analysis.result import Analysis, Replay
from streamcheck.model.inputs import StepRecording
from streamcheck.model.steps import Steps
from streamcheck.model.stream import Chunk, ChunkChoice
from streamcheck.model.tokens import TokenTable
from streamcheck.rules.running import CheckResult
from streamcheck.views.highlights import Highlights, RowKey
from streamcheck_parsers.boundary import Delta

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
    own_step_texts: Mapping[RowKey, str] | None = None
    """The texts that this parser got, if they are not those that the first parser got."""

    @property
    def name(self) -> str:
        return self.replay.parser_name if self.replay else SERVER


class Layers(Struct, frozen=True):
    rows: Sequence[Row]
    choices: Sequence[int]
    table: TokenTable
    token_ids: Mapping[RowKey, Sequence[int]]
    step_texts: Mapping[RowKey, str]
    """What the first replayed parser got or, with none, what the server's parser got."""
    step_highlights: Highlights
    columns: Sequence[DeltaColumn]

    @property
    def server(self) -> DeltaColumn | None:
        """The server's column, unless no server sent these steps."""
        return next((column for column in self.columns if not column.replay), None)


def layers_of(analysis: Analysis) -> Layers:
    loaded, stream = analysis.loaded, analysis.stream
    step_texts = _texts_by_row(analysis.steps)
    replays = [replay for replay in analysis.replays if not replay.not_replayed]
    replayed_texts = [_texts_by_row(replay.steps) for replay in replays]
    columns = [
        _replay_column(replay, texts if texts != replayed_texts[0] else None)
        for replay, texts in zip(replays, replayed_texts, strict=True)
    ]
    step_highlights = Highlights(analysis.step_result) if analysis.step_result else None
    if replays and replayed_texts[0] != step_texts:
        step_texts, step_highlights = replayed_texts[0], columns[0].highlights

    if stream and not analysis.has_what_if:
        deltas = {(s.chunk, s.choice): s for sent in stream.by_choice.values() for s in sent}
        columns.insert(0, DeltaColumn(analysis.result, deltas, Highlights(analysis.result)))
        rows = list(_rows_of_chunks(stream.chunks))
    elif isinstance(loaded, StepRecording) and not analysis.has_what_if:
        rows = [Row(each.number, each.choice, each.at) for each in loaded.steps]
        if not replays:  # The recorded texts are known even if the tokens are not.
            step_texts = {(each.number, each.choice): each.step.text for each in loaded.steps}
    else:
        rows = [Row(*key) for key in sorted(set(step_texts).union(*replayed_texts))]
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
        step_highlights=step_highlights or columns[0].highlights,
        columns=columns,
    )


def _rows_of_chunks(chunks: Iterable[Chunk]) -> Iterator[Row]:
    for chunk in chunks:
        for sent in chunk.choices:
            yield Row(chunk.number, sent.choice, chunk.at, chunk)
        if not chunk.choices:
            yield Row(chunk.number, None, chunk.at, chunk)


def _texts_by_row(steps: Mapping[int, Steps]) -> dict[RowKey, str]:
    return {
        (chunk, choice): step.text
        for choice, each in steps.items()
        for chunk, step in each.by_chunk().items()
    }


def _replay_column(replay: Replay, own_step_texts: Mapping[RowKey, str] | None) -> DeltaColumn:
    """Steps that share a chunk share its row, and so their deltas are joined."""
    deltas: dict[RowKey, ChunkChoice] = {}
    for output in replay.result.outputs.values():
        for sent in output.deltas:
            if before := deltas.get((sent.chunk, sent.choice)):
                reasoning, content, calls = before.delta
                joined = Delta(
                    reasoning + sent.delta.reasoning,
                    content + sent.delta.content,
                    calls + sent.delta.tool_calls,
                )
                sent = replace(sent, delta=joined)
            deltas[sent.chunk, sent.choice] = sent
    return DeltaColumn(replay.result, deltas, Highlights(replay.result), replay, own_step_texts)
