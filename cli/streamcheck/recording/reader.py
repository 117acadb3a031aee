"""Reads a recording's bytes. It opens no file, and it runs nothing that the file names."""

import io
import re
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import BinaryIO, NamedTuple, cast, get_args

import msgspec
from msgspec.structs import replace

from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import RecordedStep, StepRecording
from streamcheck.model.model_family import ModelFamily
from streamcheck.model.request import Request
from streamcheck.model.stream import Chunk, Ending, ResponseHead, Stream
from streamcheck.model.tokens import TokenTable
from streamcheck.recording import records
from streamcheck.wire import DIALECTS, Reader, error_message
from streamcheck.wire.dialects import dialect_of_reply
from streamcheck.wire.forgetting import forget_events
from streamcheck.wire.payloads import enforce_depth_limit, json_or_none
from streamcheck.wire.replies import NOT_STREAMED, as_only_chunk
from streamcheck_parsers.boundary import Step, Token

# A first line such as `{"type":"streamcheck","format":1,…`, with its keys in any order.
_HEADER_LINE = re.compile(rb'\s*\{[^\n]*?"type"\s*:\s*"streamcheck"')
_NON_WHITESPACE = re.compile(rb"\S")
# Every release names its record types with small letters and underscores.
_VALID_RECORD_TYPE = re.compile(r"[a-z_]+")
_KNOWN_RECORD_TYPES = {each.__struct_config__.tag for each in get_args(records.AnyRecord)}
_DECODER: msgspec.json.Decoder[records.AnyRecord] = msgspec.json.Decoder(records.AnyRecord)
_BATCH_BYTES = 1 << 16


class _TypeAndFormat(msgspec.Struct):
    """The fields that can be read from a line of any format version. Only a header has `format`."""

    type: str
    format: int = 0


class _WireBatch(NamedTuple):
    """The bytes and the arrival times of consecutive `wire` records."""

    reads: list[bytes]
    times: list[float]


def is_recording(data: bytes) -> bool:
    return bool(_HEADER_LINE.match(data[:4096]))


def read_recording(
    data: bytes | BinaryIO, source: str, *, keeps_events: bool = True
) -> Stream | StepRecording:
    """Return the stream or the steps that a recording holds.

    A truncated last line is ignored, since the recording process may have been killed. Any other
    damage raises StreamcheckError. Without `keeps_events`, most chunks have no `raw`.
    """
    file = io.BytesIO(data) if isinstance(data, bytes) else data
    header = records.Header(records.FORMAT, "chat")
    reader, table, request = Reader(), TokenTable(), Request(known=False)
    chunks: list[Chunk] = []
    steps: list[RecordedStep] = []
    rendered_prompt_ids: Sequence[int] = ()
    added_fields: Sequence[str] = ()
    model_family = prompt = twin = http = whole_body = ending = duration = last_read_at = None
    for record in _decode_records(file):
        match record:
            case _WireBatch(reads, times):
                chunks += (added := reader.feed_all(reads, times))
                if not keeps_events:
                    forget_events(chunks, len(added))
                last_read_at = times[-1]
            case records.StepRecord():
                steps.append(recorded_step(len(steps) + 1, record))
            case records.Prompt():
                prompt = record
            case records.Header():
                if record.dialect not in DIALECTS:
                    raise StreamcheckError(
                        f"its dialect {record.dialect!r} needs a newer release of streamcheck"
                    )
                header, reader = record, Reader(record.dialect, keeps_events=keeps_events)
            case records.RequestBody():
                enforce_depth_limit(msgspec.json.encode(record.body))
                clients_body = {k: v for k, v in record.body.items() if k not in record.added}
                request = Request(DIALECTS[header.dialect].as_chat(clients_body))
                added_fields = record.added
            case records.Tokens():
                table.source = record.source
                table.add(Token(t.id, t.data, t.added, t.special) for t in record.tokens)
            case records.Rendered():
                rendered_prompt_ids = record.token_ids
            case records.FamilyRecord():
                model_family = recorded_family(record)
            case records.Twin():
                twin = DIALECTS[header.dialect].decode_reply(record.data)
            case records.Response():
                http = ResponseHead(record.status, record.content_type)
            case records.Reply() | records.Refusal():
                whole_body = record
            case records.End():
                ending, duration = Ending(record.by, record.detail), record.at
    if prompt or steps:
        return StepRecording(
            source,
            steps,
            request,
            table,
            prompt_ids=prompt.token_ids if prompt else (),
            skips_special_tokens=prompt.skip_special_tokens if prompt else True,
            model=header.model,
            engine_version=header.server_version,
            ending=ending,
            saved_what_if=header.what_if,
            model_family=model_family,
        )
    chunks += reader.finish(last_read_at)
    stream = Stream(
        source,
        chunks,
        request,
        table,
        dialect=reader.dialect.name,
        sent_done=reader.sent_done,
        twin=twin,
        model_family=model_family,
        is_recording=True,
        recorded_by=header.command or ("proxy" if added_fields else None),
        added_fields=added_fields,
        url=header.url,
        created=header.created,
        http=http,
        ending=ending,
        duration=duration,
        server_version=header.server_version,
        server_parser=header.server_parser,
        rendered_prompt_ids=rendered_prompt_ids,
        ignored_lines=reader.ignored_lines,
    )
    match whole_body:
        case records.Refusal(status=status, data=body):
            error = Chunk(1, raw=body, error=error_message(body))
            return replace(stream, chunks=[error], form="error", http=http or ResponseHead(status))
        case records.Reply(at=at, data=body):
            return _with_reply(stream, body, at)
    return stream


def lacks_reply(data: bytes) -> bool:
    """Say whether this records a request that got an HTTP error, or no answer at all."""
    if not is_recording(data) or b'"type":"wire"' in data:
        return False
    loaded = read_recording(data, "")
    if not isinstance(loaded, Stream) or not (loaded.ending or loaded.error_status):
        return False
    return not any(chunk.choices for chunk in loaded.chunks)


def response_records(
    data: bytes,
) -> Iterator[records.Response | records.Wire | records.Reply | records.Refusal]:
    """Yield the head of a recording's response, and its body as it was read."""
    for record in _decode_line_by_line(data, 0, starts_file=True, ends_file=True):
        if isinstance(record, records.Response | records.Wire | records.Reply | records.Refusal):
            yield record


def _with_reply(stream: Stream, body: bytes, at: float) -> Stream:
    """A gateway may answer in another dialect than its route's, so the body decides."""
    dialect = dialect_of_reply(json_or_none(body)) or DIALECTS[stream.dialect]
    was_cut_off = not stream.ending or stream.ending.by != "server"
    chunk = replace(as_only_chunk(dialect.decode_reply(body)), at=at, raw=body)
    # Half of a JSON body is unreadable, but the fault is that of whoever cut it off.
    chunks = [] if chunk.unreadable and was_cut_off else [chunk]
    return replace(
        stream, chunks=chunks, dialect=dialect.name, form="reply", unchecked=NOT_STREAMED
    )


def recorded_family(record: records.FamilyRecord) -> ModelFamily | None:
    from streamcheck.families.storing import from_stored

    enforce_depth_limit(msgspec.json.encode(record.definition))
    family = from_stored(record.definition)
    return ModelFamily(family, record.given) if family else None


def recorded_step(number: int, record: records.StepRecord) -> RecordedStep:
    step = Step(record.token_ids, record.text, record.finish_reason)
    return RecordedStep(number, record.choice, step, record.stop_reason, record.at)


def _decode_records(file: BinaryIO) -> Iterator[records.AnyRecord | _WireBatch]:
    """Yield the records, decoding about 64 KiB of lines at a time.

    One msgspec call for a batch saves the Python calls and checks for each of its lines. A batch is
    decoded again line by line if that call fails, to skip an unknown record or name the damaged
    line. So is a batch with a header, whose format version and position must be checked.
    """
    line_count, is_first = 0, True
    for batch, following in pairwise(chain(_batches_of_lines(file), [None])):
        assert batch
        try:
            decoded = _DECODER.decode_lines(batch)
        except (ValueError, RecursionError):
            decoded = []
        types = set(map(type, decoded))
        if not decoded or records.Header in types:
            decoded = list(
                _decode_line_by_line(
                    batch, line_count, starts_file=is_first, ends_file=following is None
                )
            )
        line_count += len(batch) - len(batch.replace(b"\n", b""))  # `count` is four times slower.
        is_first = False
        # No other record depends on its position among the `wire` records, so those can be yielded
        # together, for `Reader.feed_all`.
        if types == {records.Wire}:
            yield _wire_batch(cast(list[records.Wire], decoded))
            continue
        wire_records = [record for record in decoded if type(record) is records.Wire]
        yield from (record for record in decoded if type(record) is not records.Wire)
        if wire_records:
            yield _wire_batch(wire_records)


def _batches_of_lines(file: BinaryIO) -> Iterator[bytes]:
    """A blank piece is joined to the one before it, so that the last batch has the last line."""
    batch: list[bytes] = []
    while piece := file.read(_BATCH_BYTES) + file.readline():
        if batch and _NON_WHITESPACE.search(piece):
            yield b"".join(batch)
            batch = []
        batch.append(piece)
    if batch:
        yield b"".join(batch)


def _wire_batch(wire_records: list[records.Wire]) -> _WireBatch:
    # Nearly every record has `text`, and reading it directly saves a call of the `data` property.
    reads = [wire.text.encode() if wire.text else wire.data for wire in wire_records]
    if not all(reads):
        for wire in wire_records:
            if wire.text is None and wire.base64 is None:
                raise StreamcheckError(
                    f"the recording is damaged: the wire record at {wire.at} s has no bytes"
                )
    return _WireBatch(reads, [wire.at for wire in wire_records])


def _decode_line_by_line(
    batch: bytes, lines_before: int, *, starts_file: bool, ends_file: bool
) -> Iterator[records.AnyRecord]:
    lines = batch.rstrip().splitlines()
    is_first_record = starts_file
    for number, line in enumerate(lines, lines_before + 1):
        if not line.strip():
            continue
        try:
            if is_first_record:
                _check_format_version(line)
            record = _decode_line(line)
        except (ValueError, RecursionError) as error:
            is_truncated = "truncated" in str(error) or not line.rstrip().endswith(b"}")
            is_last_line = ends_file and number == lines_before + len(lines)
            if is_truncated and is_last_line and not is_first_record:
                return
            raise StreamcheckError(f"line {number} of the recording is damaged: {error}") from error
        if isinstance(record, records.Header) and not is_first_record:
            raise StreamcheckError(
                f"a second recording starts at line {number}: put each in its own file"
            )
        is_first_record = False
        if record:
            yield record


def _check_format_version(header_line: bytes) -> None:
    version = msgspec.json.decode(header_line, type=_TypeAndFormat).format
    if version > records.FORMAT:
        raise StreamcheckError(
            f"the recording has format {version}, and this release reads up to {records.FORMAT}: "
            "upgrade streamcheck"
        )


def _decode_line(line: bytes) -> records.AnyRecord | None:
    """Return the line's record, or None if its type is one that a later release may have added."""
    try:
        return _DECODER.decode(line)
    except msgspec.ValidationError:
        record_type = msgspec.json.decode(line, type=_TypeAndFormat).type
        if record_type in _KNOWN_RECORD_TYPES or not _VALID_RECORD_TYPE.fullmatch(record_type):
            raise
        return None
