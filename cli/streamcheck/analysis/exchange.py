"""The facts of one request and its reply: who answered, when, how fast and with how many tokens."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from streamcheck.detect.server import detect_server
from streamcheck.model.inputs import LoadedInput, StepRecording
from streamcheck.model.stream import Stream

_CHUNKS_READ_AT_EACH_END = 4
"""Every dialect has the response's ID in its first chunks, and the usage in its first or last."""


class Exchange(Struct, frozen=True):
    """Each field is None if the input does not show it."""

    model: str | None = None
    server: str | None = None
    """The server's name, followed by its version if that is known."""
    url: str | None = None
    time: datetime | None = None
    response_id: str | None = None
    usage: dict[str, int] | None = None
    """The token counts under the names of chat completions, whatever the dialect."""
    time_to_first_token: float | None = None
    duration: float | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None


class _Envelope(Struct, gc=False):
    """What the events of all dialects say about the response as a whole."""

    id: str | int | None = None
    created: float | str | None = None
    created_at: float | str | None = None
    usage: _Usage | None = None
    prompt_eval_count: int | None = None
    eval_count: int | None = None
    message: "_Envelope | str | None" = None
    """Messages wraps it in this field, and Responses in `response`."""
    response: "_Envelope | str | None" = None


_decode_envelope = msgspec.json.Decoder(_Envelope).decode


def exchange_of(loaded: LoadedInput) -> Exchange:
    requested = loaded.request.body.get("model")
    model = loaded.model or (requested if isinstance(requested, str) else None)
    if isinstance(loaded, StepRecording) and loaded.steps and not loaded.saved_what_if:
        first, last = loaded.steps[0], loaded.steps[-1]
        return Exchange(model, time_to_first_token=first.at, duration=last.at)
    if not isinstance(loaded, Stream):
        return Exchange(model)
    envelopes, server = list(_envelopes(loaded)), detect_server(loaded)
    times = [loaded.created, *(each.created or each.created_at for each in envelopes)]
    return Exchange(
        model,
        server=" ".join(filter(None, (server.name, server.version))) or None,
        url=loaded.url,
        time=next(filter(None, map(_as_time, times)), None),
        response_id=next((str(each.id) for each in envelopes if each.id), None),
        usage=_usage(envelopes),
        time_to_first_token=_time_to_first_token(loaded),
        duration=loaded.duration or (loaded.chunks[-1].at if loaded.chunks else None),
    )


def _envelopes(stream: Stream) -> Iterator[_Envelope]:
    chunks, number = stream.chunks, _CHUNKS_READ_AT_EACH_END
    for chunk in [*chunks[:number], *chunks[max(number, len(chunks) - number) :]]:
        with suppress(ValueError):  # The rules report an event that cannot be read.
            outer = _decode_envelope(chunk.raw)
            inner = outer.response or outer.message
            yield from (outer, inner) if isinstance(inner, _Envelope) else (outer,)


def _as_time(value: float | str | None) -> datetime | None:
    """Read an ISO 8601 time, or a number of seconds since 1970. Some servers send 0 for none."""
    with suppress(ValueError, OverflowError, OSError):
        if isinstance(value, str):
            return datetime.fromisoformat(value).astimezone(UTC)
        if value:
            return datetime.fromtimestamp(value, UTC)
    return None


def _usage(envelopes: list[_Envelope]) -> dict[str, int] | None:
    """A later count replaces an earlier one, as some servers send a running total."""
    counts: dict[str, int] = {}
    for each in envelopes:
        usage = each.usage or _Usage()
        # Messages counts the cached part of the prompt apart from the rest.
        cached = (usage.cache_creation_input_tokens or 0) + (usage.cache_read_input_tokens or 0)
        prompt = usage.prompt_tokens or each.prompt_eval_count or (usage.input_tokens or 0) + cached
        if prompt:
            counts["prompt_tokens"] = prompt
        if completion := usage.completion_tokens or usage.output_tokens or each.eval_count:
            counts["completion_tokens"] = completion
    return counts | {"total_tokens": sum(counts.values())} if counts else None


def _time_to_first_token(stream: Stream) -> float | None:
    """This is the wait for text or a call. A server may send the role before it has any token."""
    for chunk in stream.chunks if stream.is_streamed else ():
        deltas = (sent.delta for sent in chunk.choices)
        if any(delta.reasoning or delta.content or delta.tool_calls for delta in deltas):
            return chunk.at
    return None
