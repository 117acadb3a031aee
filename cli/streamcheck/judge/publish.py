"""Turns an analysis into the report that scripts and the Python API get."""

from streamcheck.judge.analysis import Analysis, Replayed
from streamcheck.judge.report import Replay, ReplayedStep, Report
from streamcheck.wire.chat import encode_delta


def publish(analysis: Analysis) -> Report:
    server = analysis.server
    return Report(
        source=server.stream.source,
        server_parser=analysis.setup.name,
        server_parser_inferred=analysis.inferred_from is not None,
        choices=server.choices,
        findings=server.findings,
        skipped=server.skipped,
        replays=[_replay(column) for column in analysis.replays],
    )


def _replay(column: Replayed) -> Replay:
    steps = [
        ReplayedStep(
            part.chunk,
            part.choice,
            list(part.token_ids or ()),
            column.steps[part.chunk, part.choice].text,
            encode_delta(part.delta),
        )
        for chunk in column.stream.chunks
        for part in chunk.parts
    ]
    return Replay(column.name, column.choices, column.findings, column.skipped, steps)
