"""Turns an analysis into the report that scripts and the Python API get."""

from streamcheck.judge.analysis import Analysis
from streamcheck.judge.findings import Column
from streamcheck.judge.replaying import Replayed
from streamcheck.judge.report import Choice, Replay, ReplayedStep, Report, as_choice
from streamcheck.wire.chat import encode_delta


def publish(analysis: Analysis) -> Report:
    server, (family, why) = analysis.server, analysis.detected
    tokens, has_ids = server.stream.tokens, bool(server.stream.output_ids)
    return Report(
        source=server.stream.source,
        server_parser=analysis.setup.name,
        server_parser_inferred=analysis.inferred_from is not None,
        choices=_choices(server),
        findings=server.findings,
        skipped=server.skipped,
        replays=[_replay(column) for column in analysis.replays],
        parsers_part_at=analysis.parting.chunk if analysis.parting else None,
        dialect=server.stream.dialect,
        lines_passed_over=server.stream.lines_passed_over,
        family=family.name if family else None,
        family_from=why,
        token_ids=("inferred" if tokens.inferred else "recorded") if has_ids else None,
    )


def _choices(column: Column) -> list[Choice]:
    return [as_choice(evidence.reply) for evidence in column.evidence.values()]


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
        if (part.chunk, part.choice) in column.steps
    ]
    trace = None
    if column.trace:
        before, after, lines = column.trace
        trace = {"before": before, "after": after, "lines": [line._asdict() for line in lines]}
    return Replay(
        parser=column.name,
        choices=_choices(column),
        findings=column.findings,
        skipped=column.skipped,
        steps=steps,
        tokenizer=column.tokenizer,
        reproduces_server=column.likeness.same_deltas if column.likeness else None,
        trace=trace,
    )
