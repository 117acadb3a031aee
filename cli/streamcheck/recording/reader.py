"""Reads a recording's bytes into a stream. It does no I/O and runs nothing that the file names."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, get_args

import msgspec

from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import RecordedStep, StepRecording
from streamcheck.model.request import Request
from streamcheck.model.stream import Chunk, Ending, Stream
from streamcheck.model.tokens import TokenTable
from streamcheck.recording import records
from streamcheck.wire import DIALECTS, Reader
from streamcheck.wire.payloads import check_depth
from streamcheck_parsers.boundary import Step, Token

_HEADER = re.compile(rb'\s*\{[^\n]*?"type"\s*:\s*"streamcheck"')
_DECODER: msgspec.json.Decoder[records.AnyRecord] = msgspec.json.Decoder(records.AnyRecord)
_WORD = re.compile(rb"\S")
_BATCH = 1 << 16
_KIND = re.compile(r"[a-z_]+")
_KINDS = {kind.__struct_config__.tag for kind in get_args(records.AnyRecord)}


class _Outline(msgspec.Struct):
    """What every line has in every format."""

    type: str
    format: int = 0


class _Reads(NamedTuple):
    """Wire records that follow one another."""

    reads: list[bytes]
    times: list[float]


def is_recording(data: bytes) -> bool:
    return bool(_HEADER.match(data[:4096]))


def read_recording(data: bytes, source: str) -> Stream | StepRecording:
    """Return the stream or the steps that a recording holds. A truncated last line is ignored."""
    header = records.Header(records.FORMAT, "chat")
    wire, table, request = Reader(), TokenTable(), Request(known=False)
    chunks: list[Chunk] = []
    steps: list[RecordedStep] = []
    rendered_prompt_ids: Sequence[int] = ()
    prompt = twin = ending = last_read_at = None
    for record in _records(data):
        match record:
            case _Reads(reads, times):
                chunks += wire.feed_all(reads, times)
                last_read_at = times[-1]
            case records.StepRecord():
                steps.append(recorded_step(len(steps) + 1, record))
            case records.Prompt():
                prompt = record
            case records.Header():
                if record.dialect not in DIALECTS:
                    raise StreamcheckError(f"its dialect {record.dialect!r} needs a newer release")
                header, wire = record, Reader(record.dialect)
            case records.RequestBody():
                check_depth(msgspec.json.encode(record.body))
                request = Request(DIALECTS[header.dialect].as_chat(record.body))
            case records.Tokens():
                table.source = record.source
                table.add(Token(t.id, t.data, t.added, t.special) for t in record.tokens)
            case records.Rendered():
                rendered_prompt_ids = record.token_ids
            case records.Twin():
                twin = DIALECTS[header.dialect].decode_reply(record.data)
            case records.End():
                ending = Ending(record.by, record.detail)
    if prompt or steps:
        return StepRecording(
            source,
            steps,
            request,
            table,
            prompt_ids=prompt.token_ids if prompt else (),
            skips_special_tokens=not prompt or prompt.skip_special_tokens,
            model=header.model,
            engine_version=header.server_version,
            ending=ending,
            saved_what_if=header.what_if,
        )
    chunks += wire.finish(last_read_at)
    return Stream(
        source,
        chunks,
        request,
        table,
        dialect=wire.dialect.name,
        sent_done=wire.sent_done,
        twin=twin,
        is_recording=True,
        ending=ending,
        server_version=header.server_version,
        server_parser=header.server_parser,
        rendered_prompt_ids=rendered_prompt_ids,
        ignored_lines=wire.strays,
    )


def recorded_step(number: int, record: records.StepRecord) -> RecordedStep:
    step = Step(record.token_ids, record.text, record.finish_reason)
    return RecordedStep(number, record.choice, step, record.stop_reason, record.at)


def _records(data: bytes) -> Iterator[records.AnyRecord | _Reads]:
    """Decode many lines at once, and go line by line only where that fails or finds a header."""
    at = lines = counted = 0
    while at < len(data):
        stop = data.find(b"\n", at + _BATCH) + 1 or len(data)
        batch = data[at:stop]
        try:
            found = _DECODER.decode_lines(batch)
        except (ValueError, RecursionError):
            found = []
        if not found or records.Header in map(type, found):
            lines, counted = lines + data.count(b"\n", counted, at), at
            is_last = not _WORD.search(data, stop)
            found = list(_line_by_line(batch, lines, is_first=not at, is_last=is_last))
        # The order matters only among the reads, so those are handed over together.
        wires = [record for record in found if isinstance(record, records.Wire)]
        yield from (record for record in found if not isinstance(record, records.Wire))
        if wires:
            yield _reads(wires)
        at = stop


def _reads(wires: list[records.Wire]) -> _Reads:
    reads = [wire.text.encode() if wire.text else wire.data for wire in wires]
    for wire in () if all(reads) else wires:
        if wire.text is None and wire.base64 is None:
            raise StreamcheckError(f"the recording is damaged: no bytes at {wire.at} s")
    return _Reads(reads, [wire.at for wire in wires])


def _line_by_line(
    batch: bytes, before: int, *, is_first: bool, is_last: bool
) -> Iterator[records.AnyRecord]:
    lines = batch.rstrip().splitlines()
    for number, line in enumerate(lines, before + 1):
        if not line.strip():
            continue
        try:
            record = _decode(line, first=is_first)
        except (ValueError, RecursionError) as error:
            is_cut = "truncated" in str(error) or not line.rstrip().endswith(b"}")
            if is_cut and is_last and number == before + len(lines) and not is_first:
                return
            raise StreamcheckError(f"line {number} of the recording is damaged: {error}") from error
        if isinstance(record, records.Header) and not is_first:
            raise StreamcheckError(f"a second recording starts at line {number}: keep one a file")
        is_first = False
        if record:
            yield record


def _decode(line: bytes, *, first: bool) -> records.AnyRecord | None:
    if first and (found := msgspec.json.decode(line, type=_Outline).format) > records.FORMAT:
        raise StreamcheckError(
            f"the recording has format {found}, and this release reads up to {records.FORMAT}: "
            "upgrade streamcheck"
        )
    try:
        return _DECODER.decode(line)
    except msgspec.ValidationError:
        kind = msgspec.json.decode(line, type=_Outline).type
        if kind in _KINDS or not _KIND.fullmatch(kind):  # No later release would write that.
            raise
        return None
