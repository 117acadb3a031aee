"""Proposes simpler replies in place of one that shows a fault.

Every proposal has less in it, or has the plain name, key or value in place of another. A plain one
is never changed back, so shrinking ends. It also ends at the same reply for the same cause, which
is how the faults of different replies are seen to be one.
"""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from streamcheck.model.intended import IntendedCall, IntendedReply
from streamcheck.sources.generated.catalogue import (
    PLAIN_CALL,
    PLAIN_KEY,
    PLAIN_NAME,
    PLAIN_TEXT,
    PLAIN_THOUGHT,
    PLAIN_VALUE,
    SECOND_CALL,
)

_PLAIN_REPLIES = (
    IntendedReply(content=PLAIN_TEXT),
    IntendedReply(PLAIN_THOUGHT, PLAIN_TEXT),
    IntendedReply(calls=(PLAIN_CALL,)),
    IntendedReply(calls=(PLAIN_CALL, SECOND_CALL)),
)
_LONGEST_SHRUNK_BY_CHARACTER = 4


def simpler_replies(reply: IntendedReply) -> Iterator[IntendedReply]:
    """Yield the boldest proposals first. Not every format can express them all."""
    for plain in _PLAIN_REPLIES:
        if plain == reply:
            return
        has_same_parts = bool(plain.calls) == bool(reply.calls) and (
            reply.reasoning is not None or plain.reasoning is None
        )
        if has_same_parts and len(plain.calls) <= len(reply.calls) and not reply.defect:
            yield plain
    calls = reply.calls
    if calls[1:]:
        yield from (replace(reply, calls=(call,)) for call in calls[:3])
        if calls[2:]:
            yield from (replace(reply, calls=calls[:n] + calls[n + 1 :]) for n in range(3))
    elif calls and (reply.content or reply.reasoning):
        yield replace(reply, calls=(), content=reply.content or PLAIN_TEXT, after="", request=None)
    for field, nothing in (("style", None), ("request", None), ("reasoning", None), ("after", "")):
        if getattr(reply, field) != nothing:
            yield replace(reply, **{field: nothing})
    if calls and reply.content:
        yield replace(reply, content="")
    if reply.defect:  # Its words are what the client's reply is searched for.
        return
    is_json = reply.request in ("json-object", "json-schema")
    for field in ("reasoning", "content", "after"):
        if (text := getattr(reply, field)) and not (is_json and field == "content"):
            shorter = _simpler_strings(text, PLAIN_THOUGHT if field == "reasoning" else PLAIN_TEXT)
            yield from (replace(reply, **{field: each}) for each in shorter)
    for n, call in enumerate(calls):
        for each in _simpler_calls(call, SECOND_CALL if n else PLAIN_CALL):
            if _fits_one_schema(changed := (*calls[:n], each, *calls[n + 1 :])):
                yield replace(reply, calls=changed)


def _fits_one_schema(calls: tuple[IntendedCall, ...]) -> bool:
    """Calls to one tool share its schema, so an argument must have one type in all of them."""
    seen: dict[tuple[str, str], tuple[object, object]] = {}
    for call in calls:
        for key, value in call.arguments.items():
            kind = value if isinstance(value, list | dict) else type(value), call.schemas.get(key)
            if seen.setdefault((call.name, key), kind) != kind:
                return False
    return True


def _simpler_calls(call: IntendedCall, plain: IntendedCall) -> Iterator[IntendedCall]:
    if call == plain:
        return
    yield plain
    arguments, schemas = call.arguments, call.schemas

    def with_only(keys: list[str]) -> IntendedCall:
        kept = {key: schemas[key] for key in keys if key in schemas}
        return IntendedCall(call.name, {key: arguments[key] for key in keys}, kept)

    if len(arguments) > 1:
        yield from (with_only([key]) for key in arguments)
    if len(arguments) > 2:
        yield from (with_only([each for each in arguments if each != key]) for key in arguments)
    if call.name != PLAIN_NAME:
        yield replace(call, name=PLAIN_NAME)
    for key, value in arguments.items():
        if PLAIN_KEY not in arguments:
            yield IntendedCall(call.name, _renamed(arguments, key), _renamed(schemas, key))
        if key in schemas:
            yield replace(call, schemas={k: each for k, each in schemas.items() if k != key})
        else:
            for simpler in _simpler_values(value):
                yield replace(call, arguments=arguments | {key: simpler})


def _renamed(mapping: dict[str, Any], key: str) -> dict[str, Any]:
    return {PLAIN_KEY if each == key else each: value for each, value in mapping.items()}


def _simpler_values(value: Any) -> Iterator[Any]:
    if isinstance(value, str):
        yield from _simpler_strings(value, PLAIN_VALUE)
        return
    yield PLAIN_VALUE
    if isinstance(value, list):
        yield from value
        if len(value) > 1:
            yield from ([each] for each in value)
        for n, item in enumerate(value):
            yield from ([*value[:n], each, *value[n + 1 :]] for each in _simpler_values(item))
    elif isinstance(value, dict):
        yield from value.values()
        if len(value) > 1:
            yield from ({key: each} for key, each in value.items())
        for key, item in value.items():
            yield from (value | {key: each} for each in _simpler_values(item))
    elif type(value) in (int, float) and value != 1:
        yield from [1, -1] if value < 0 and value != -1 else [1]


def _simpler_strings(text: str, plain: str) -> Iterator[str]:
    """Whitespace at an end is a difficulty of its own, so no proposal brings that in."""
    if text == plain:
        return
    yield plain
    half, quarter = len(text) // 2, max(len(text) // 4, 1)
    shorter = [text[:half], text[half:], text[quarter:], text[:-quarter]]
    shorter += [text.partition("\n")[2], text.rpartition("\n")[0]]
    if len(text) <= _LONGEST_SHRUNK_BY_CHARACTER:
        shorter += [text[:n] + text[n + 1 :] for n in range(len(text))]
    if text == text.strip():
        shorter = [each.strip() for each in shorter]
    yield from (each for each in dict.fromkeys(shorter) if each.strip() and each != text)
