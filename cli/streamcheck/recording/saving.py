"""Saves an analysis's steps as a recording of their own."""

from pathlib import Path

from streamcheck.errors import StreamcheckError
from streamcheck.judge.analysis import Analysis
from streamcheck.model.keys import without_key_fields
from streamcheck.recording.records import End, Prompt, RequestBody, StepRecord, new_header
from streamcheck.recording.writer import Writer


def save_steps(analysis: Analysis, path: Path) -> None:
    """It holds no deltas, since no server has seen a what-if. An existing file is left alone."""
    stream = analysis.stepped.stream
    generations = {i: e.generation for i, e in analysis.stepped.evidence.items() if e.generation}
    if not generations:
        raise StreamcheckError("there are no steps to save: the stream has no token IDs with text")
    records = {}
    for index, generation in generations.items():
        stop_reason = stream.choices[index][-1].stop_reason
        for chunk, (ids, text, finish) in zip(generation.chunks, generation.steps, strict=True):
            records[chunk, index] = StepRecord(
                0, ids, text, index, finish, stop_reason if finish else None
            )
    with Writer(path) as writer:
        writer.write(new_header(model=stream.model, what_if=analysis.what_if or "nothing changed"))
        if stream.request.known or stream.request.body:
            writer.write(RequestBody(without_key_fields(stream.request.body)))
        writer.write(
            Prompt(list(stream.prompt_ids), next(iter(generations.values())).skips_special)
        )
        writer.write_tokens(stream.tokens.source or "", stream.tokens.by_id.values())
        for key in sorted(records):
            writer.write(records[key])
        writer.write(End("client", 0, "saved"))
