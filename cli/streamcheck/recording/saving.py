"""Saves simulated steps as a recording of their own, so that a what-if can be opened again."""

from collections.abc import Mapping
from pathlib import Path

from streamcheck.errors import StreamcheckError
from streamcheck.model.credentials import mask_credentials
from streamcheck.model.model_family import ModelFamily
from streamcheck.model.steps import Steps
from streamcheck.recording.records import End, Prompt, RequestBody, StepRecord, new_header
from streamcheck.recording.writer import Writer


def save_steps(
    path: Path,
    steps: Mapping[int, Steps],
    model: str | None,
    what_if: str,
    model_family: ModelFamily | None = None,
) -> None:
    """Write each choice's steps. An existing file is left alone."""
    if not steps:
        raise StreamcheckError("there are no steps to save: the stream has no token IDs with text")
    records = []
    for choice, each in steps.items():
        for chunk, (ids, text, finish_reason) in zip(each.chunks, each.items, strict=True):
            stop_reason = each.generation.stop_reason if finish_reason else None
            records.append((chunk, StepRecord(0, ids, text, choice, finish_reason, stop_reason)))
    # Several steps can share a chunk. The sort is stable, so they keep their order.
    records.sort(key=lambda each: (each[0], each[1].choice))
    first = next(iter(steps.values()))
    request, table = first.request, first.generation.table
    with Writer(path) as writer:
        writer.write(new_header(model=model, what_if=what_if or "nothing changed"))
        if request.known or request.body:
            writer.write(RequestBody(mask_credentials(request.body)))
        writer.write(Prompt(list(first.generation.prompt.ids), first.skips_special_tokens))
        writer.write_tokens(table.source or "", table.by_id.values())
        writer.write_family(model_family)
        writer.write(*(record for _, record in records))
        writer.write(End("client", 0, "saved"))
