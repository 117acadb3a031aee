"""Handles the JSON inside an event: its limits, its repair, and the fields that dialects share."""

import json
import re
from collections.abc import Callable, Iterable
from functools import lru_cache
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
"""The ID of a tool call whose API gives it none. If an ID is required but missing, it is None."""

EMPTY_ROLE = Message('the role is "", which clients that validate it refuse')

_ALL_BUT_BRACKETS_AND_QUOTES = bytes(set(range(256)) - set(b'[]{}"'))
_DEPTH_CHANGE = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_BRACKETS_PER_BATCH = 1 << 16
# A string with no escaped quote in it, such as `"[{"`. A truncated one has no closing quote.
_STRING = re.compile(rb'"[^"]*"?')
# Half of a UTF-16 surrogate pair, which is what `"\ud83e"` alone decodes to.
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def enforce_size_and_depth_limits(data: bytes) -> None:
    """Raise StreamcheckError if an event's JSON is too large or too deeply nested."""
    if len(data) > MAX_EVENT_BYTES:
        raise event_too_large_error()
    enforce_depth_limit(data)


def enforce_depth_limit(data: bytes) -> None:
    """Raise StreamcheckError if JSON is nested too deeply for recursive code to handle safely.

    The JSON is not parsed. It is reduced to the brackets outside its strings, and they are counted.
    """
    if data.count(b"[") + data.count(b"{") <= MAX_DEPTH:
        return
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    brackets_and_quotes = unescaped.translate(None, _ALL_BUT_BRACKETS_AND_QUOTES)
    # Most strings are empty by now, and `replace` removes those faster than the regex does.
    brackets = _STRING.sub(b"", brackets_and_quotes.replace(b'""', b""))
    depth = 0
    for start in range(0, len(brackets), _BRACKETS_PER_BATCH):
        changes = map(_DEPTH_CHANGE.__getitem__, brackets[start : start + _BRACKETS_PER_BATCH])
        depths = list(accumulate(changes, initial=depth))
        if max(depths) > MAX_DEPTH:
            raise nested_too_deeply_error()
        depth = depths[-1]


def event_too_large_error() -> StreamcheckError:
    return StreamcheckError(f"an event is larger than the limit of {MAX_EVENT_BYTES >> 20} MiB")


def nested_too_deeply_error() -> StreamcheckError:
    return StreamcheckError(f"JSON is nested deeper than the limit of {MAX_DEPTH} levels")


def json_or_none(data: bytes) -> Any:
    """Parse JSON, accepting invalid UTF-8, lone surrogates and NaN. Return None if that fails."""
    try:
        return json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def decode_with_repair(
    decode: Callable[[bytes], Chunk], data: bytes, number: int, at: float | None
) -> Chunk:
    """Return `decode(data)`, and if that fails, repair the JSON and try again.

    Some clients accept invalid UTF-8, lone surrogates and NaN, while strict ones do not. The repair
    replaces the first two with U+FFFD and the last with null, and the chunk gets a finding that
    says what was wrong. If the repair does not help, the result is an `unreadable` chunk.
    """
    try:
        return decode(data)
    except (ValueError, RecursionError) as error:
        unreadable = Chunk(number, at=at, unreadable=str(error), raw=data)
    if (value := json_or_none(data)) is None:
        return unreadable
    text, surrogate_count = _LONE_SURROGATE.subn("\ufffd", json.dumps(value, ensure_ascii=False))
    try:
        chunk = decode(msgspec.json.encode(json.loads(text)))  # msgspec writes NaN as null.
    except (ValueError, RecursionError):
        return unreadable
    finding = _repair_finding(data, number, had_lone_surrogate=surrogate_count > 0)
    return msgspec.structs.replace(chunk, raw=data, findings=(*chunk.findings, finding))


def _repair_finding(data: bytes, number: int, *, had_lone_surrogate: bool) -> Finding:
    """Return the finding that says why this event's JSON had to be repaired."""
    try:
        data.decode()
    except UnicodeDecodeError as error:
        text = (
            "the event is not UTF-8 (bytes $bytes): the server split a character in two, or "
            "the stream was saved in another encoding"
        )
        invalid = data[error.start : error.end].hex(" ")
        return Finding("bad-encoding", "error", number, message(text, bytes=invalid))
    if had_lone_surrogate:
        text = "the event has half of a surrogate pair: the server split a character in two"
        return Finding("bad-encoding", "error", number, Message(text))
    text = "the event has NaN or Infinity, which strict JSON readers refuse"
    return Finding("compat", "note", number, Message(text))


def error_message(body: bytes) -> str:
    """Return the message of a server's error on one line, or the body if its shape is unknown."""
    return " ".join(_error_text(body).split())


def full_error_message(body: bytes) -> str:
    """Return the message with its line breaks, and with the output that Groq puts beside it."""
    match json_or_none(body):
        case {"error": {"failed_generation": str(output)}} | {"failed_generation": str(output)}:
            return "failed_generation: " + _LONE_SURROGATE.sub("\ufffd", output)
    return _error_text(body)


def _error_text(body: bytes) -> str:
    return _error_message_field(json_or_none(body)) or body.decode(errors="replace")


def is_bare_error(data: bytes) -> bool:
    """Say whether an event that has none of its dialect's fields is an error in some other shape.

    A gateway or a web framework that fails in mid-stream often sends its usual error body.
    """
    event = json_or_none(data)
    if not (isinstance(event, dict) and _error_message_field(event)):
        return False
    # A keep-alive may have a message too, so something else must show that it is a failure.
    codes = (event.get(name) for name in ("code", "status_code", "error_code"))
    has_code = any(code and str(code) not in ("0", "200") for code in codes)
    has_error_type = "error" in str(event.get("type")).lower()
    return has_code or has_error_type or bool(event.keys() & {"detail", "errors", "error_message"})


def _error_message_field(value: object) -> str | None:
    match value:
        case (
            {"error": {"message": str(text)}}
            | {"error": str(text)}
            | {"x_groq": {"error": str(text)}}
            | {"base_resp": {"status_msg": str(text)}}
            | {"message": str(text)}
            | {"detail": str(text)}
            | {"error_message": str(text)}
            | {"errors": [{"message": str(text)}, *_]}
            | {"choices": [{"error": {"message": str(text)} | str(text)}, *_]}
            | {"response": {"error": {"message": str(text)}}}
        ):
            return _LONE_SURROGATE.sub("\ufffd", text)
    return None


def text_of(value: object) -> str:
    """Return the text of a string, or of content parts such as `[{"type": …, "text": "Hi"}]`."""
    match value:
        case str(text) | {"text": str(text)} | {"refusal": str(text)}:
            return text
        case [*parts]:
            return "".join(map(text_of, parts))
    return ""


def has_refusal(parts: object) -> bool:
    """Say whether a list of content parts has one such as `{"type": "refusal", "refusal": …}`."""
    return isinstance(parts, list) and any(isinstance(p, dict) and p.get("refusal") for p in parts)


def arguments_text(arguments: object) -> str:
    """Return a tool call's arguments as JSON text, whether they came as text or as an object."""
    if arguments is None or isinstance(arguments, str):
        return arguments or ""
    return json.dumps(arguments, ensure_ascii=False)


class Logprob(msgspec.Struct, gc=False, frozen=True):
    """One entry of a `logprobs` list. Only the token is read, and not its probability."""

    token: str | None = None
    id: int = -1
    utf8: tuple[int, ...] | None = msgspec.field(default=None, name="bytes")


def logprob_tokens(entries: Iterable[Logprob]) -> tuple[Token, ...]:
    return _shared_tokens(*entries)


@lru_cache(maxsize=1 << 14)
def _shared_tokens(*entries: Logprob) -> tuple[Token, ...]:
    """Most tokens recur, and their chunks then share one tuple, which saves memory."""
    return tuple(map(_logprob_token, entries))


def _logprob_token(entry: Logprob) -> Token:
    text = entry.token or ""
    data = None if entry.utf8 is None else bytes(entry.utf8)
    # With vLLM's `return_tokens_as_token_ids` the text is like "token_id:7". The bytes may then be
    # those of that placeholder, and not the token's.
    if text.startswith("token_id:") and text[9:].isdecimal():
        return Token(int(text[9:]), None if data == text.encode() else data)
    # Text completions write an incomplete UTF-8 character like "bytes:\xe6\x97".
    if data is None and text.startswith("bytes:\\x"):
        data = bytes.fromhex(text[6:].replace("\\x", ""))
    return Token(entry.id, text.encode() if data is None else data)
