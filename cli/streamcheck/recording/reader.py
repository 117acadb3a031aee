"""Reads a recording's bytes into a stream. It does no I/O and runs nothing that the file names."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple, get_args

import msgspec

from streamcheck.errors import StreamcheckError
from streamcheck.model.request import Request
from streamcheck.model.stream import Chunk, Ending, Local, Part, Stream
from streamcheck.recording import records
from streamcheck.wire import DIALECTS, Reader
from streamcheck.wire.payloads import check_depth
from streamcheck_parsers.boundary import Delta, Token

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


def read_recording(data: bytes, source: str) -> Stream:
    stream = Stream(source, [], Request(known=False), recorded=True)
    wire, dialect = Reader(), DIALECTS["chat"]
    at = None
    origin: tuple[str | None, str | None] = None, None
    for record in _records(data):
        match record:
            case _Reads(reads, times):
                stream.chunks += wire.feed_all(reads, times)
                at = times[-1]
            case records.StepRecord():
                stream.chunks.append(step_chunk(len(stream.chunks) + 1, record))
            case records.Prompt():
                stream.local = Local(record.token_ids, record.skip_special_tokens, *origin)
            case records.Header():
                origin = record.model, record.what_if
                if record.dialect not in DIALECTS:
                    raise StreamcheckError(f"its dialect {record.dialect!r} needs a newer release")
                wire, dialect = Reader(record.dialect), DIALECTS[record.dialect]
                stream.server_version = record.server_version
                stream.server_parser = record.server_parser
            case records.RequestBody():
                check_depth(msgspec.json.encode(record.body))
                stream.request = Request(dialect.as_chat(record.body))
            case records.Tokens():
                stream.tokens.source = record.source
                stream.tokens.add(Token(t.id, t.data, t.added, t.special) for t in record.tokens)
            case records.Rendered():
                stream.rendered_ids = record.token_ids
            case records.Twin():
                stream.twin = dialect.decode_reply(record.data)
            case records.End():
                stream.ending = Ending(record.by, record.detail)
    stream.chunks += wire.finish(at)
    stream.lines_passed_over = wire.strays
    stream.dialect, stream.sent_done = wire.dialect.name, wire.sent_done
    return stream


def step_chunk(number: int, step: records.StepRecord) -> Chunk:
    """An engine has no parser of its own, so a step's text is its content."""
    delta = Delta(content=step.text)
    part = Part(number, step.choice, delta, step.token_ids, step.finish_reason, step.stop_reason)
    return Chunk(number, (part,), step.at)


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
        for run in [list(run) for _, run in groupby(found, type)]:
            yield from [_reads(run)] if isinstance(run[0], records.Wire) else run
        at = stop


def _reads(wires: list[Any]) -> _Reads:
    reads = [wire.data for wire in wires]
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
