"""The JSON inside an event: its limits, its repair, and the fields that dialects have in common."""

import json
import re
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Any

import msgspec

from streamcheck.errors import StreamcheckError
from streamcheck.model.finding import Finding
from streamcheck.model.message import Message, message
from streamcheck.model.stream import Chunk
from streamcheck_parsers.boundary import Token

MAX_EVENT_BYTES = 64 << 20
MAX_DEPTH = 200
NO_ID = ""
"""The ID of a call in a format that has none. An ID that should be there and is not is None."""

_NOT_BRACKETS = bytes(set(range(256)) - set(b'[]{}"'))
_STEPS = dict(zip(b"[{]}", (1, 1, -1, -1), strict=True))
_STRING = re.compile(rb'"[^"]*"?')
_SURROGATE = re.compile("[\ud800-\udfff]")
_SLICE = 1 << 16


def check_limits(data: bytes) -> None:
    if len(data) > MAX_EVENT_BYTES:
        raise too_large()
    check_depth(data)


def check_depth(data: bytes) -> None:
    if data.count(b"[") + data.count(b"{") <= MAX_DEPTH:
        return
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_BRACKETS)
    brackets = _STRING.sub(b"", marks.replace(b'""', b""))
    depth = 0
    for start in range(0, len(brackets), _SLICE):
        steps = map(_STEPS.__getitem__, brackets[start : start + _SLICE])
        depths = list(accumulate(steps, initial=depth))
        if max(depths) > MAX_DEPTH:
            raise too_deep()
        depth = depths[-1]


def too_large() -> StreamcheckError:
    return StreamcheckError(f"an event is larger than the limit of {MAX_EVENT_BYTES >> 20} MiB")


def too_deep() -> StreamcheckError:
    return StreamcheckError(f"JSON is nested deeper than the limit of {MAX_DEPTH} levels")


def value_of(data: bytes) -> Any:
    """Return what a lenient client makes of the JSON, or None."""
    try:
        return json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def leniently(
    decode: Callable[[bytes], Chunk], data: bytes, number: int, at: float | None
) -> Chunk:
    """Decode what only some clients can, and say so. What none can is an unreadable chunk."""
    try:
        return decode(data)
    except (ValueError, RecursionError) as error:
        unreadable = Chunk(number, at=at, unreadable=str(error), raw=data)
    if (value := value_of(data)) is None:
        return unreadable
    text, halves = _SURROGATE.subn("\ufffd", json.dumps(value, ensure_ascii=False))
    try:
        chunk = decode(msgspec.json.encode(json.loads(text)))
    except (ValueError, RecursionError):
        return unreadable
    findings = *chunk.findings, _why_not_strict(data, halves, number)
    return msgspec.structs.replace(chunk, raw=data, findings=findings)


def _why_not_strict(data: bytes, halves: int, number: int) -> Finding:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        text = (
            "the event is not UTF-8 (bytes $bytes): the server split a character in two, or "
            "the stream was saved in another encoding"
        )
        found = data[error.start : error.end].hex(" ")
        return Finding("bad-encoding", "error", number, message(text, bytes=found))
    if halves:
        text = "the event has half of a surrogate pair: the server split a character in two"
        return Finding("bad-encoding", "error", number, Message(text))
    text = "the event has NaN or Infinity, which strict JSON readers refuse"
    return Finding("compat", "note", number, Message(text))


def error_message(body: bytes) -> str:
    """Find the words in an error body, in the shapes that servers use."""
    return " ".join((error_words(value_of(body)) or body.decode(errors="replace")).split())


def error_words(value: object) -> str | None:
    match value:
        case (
            {"error": {"message": str(words)}}
            | {"error": str(words)}
            | {"message": str(words)}
            | {"detail": str(words)}
            | {"choices": [{"error": {"message": str(words)}}, *_]}
            | {"response": {"error": {"message": str(words)}}}
        ):
            return _SURROGATE.sub("\ufffd", words)
    return None


def text_of(value: object) -> str:
    """Read text that is given as a string or as a list of typed parts."""
    match value:
        case str(text) | {"text": str(text)} | {"refusal": str(text)}:
            return text
        case [*parts]:
            return "".join(map(text_of, parts))
    return ""


def arguments_text(arguments: object) -> str:
    if arguments is None or isinstance(arguments, str):
        return arguments or ""
    return json.dumps(arguments, ensure_ascii=False)


class Logprob(msgspec.Struct, gc=False):
    token: str | None = None
    id: int = -1
    utf8: list[int] | None = msgspec.field(default=None, name="bytes")


def logprob_tokens(entries: Iterable[Logprob]) -> tuple[Token, ...]:
    return tuple(map(_token, entries))


def _token(entry: Logprob) -> Token:
    text = entry.token or ""
    data = None if entry.utf8 is None else bytes(entry.utf8)
    if text.startswith("token_id:") and text[9:].isdecimal():  # vLLM's return_tokens_as_token_ids
        return Token(int(text[9:]), None if data == text.encode() else data)
    if data is None and text.startswith("bytes:\\x"):  # Part of a character, in text completions.
        data = bytes.fromhex(text[6:].replace("\\x", ""))
    return Token(entry.id, text.encode() if data is None else data)
