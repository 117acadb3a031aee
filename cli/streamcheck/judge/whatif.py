"""Steps the same tokens as a server with another stream interval or stop string would have."""

from collections.abc import Sequence
from dataclasses import replace

from streamcheck.judge.generation import rebuild, stepping_parts
from streamcheck.model.request import Request
from streamcheck.model.stream import Chunk, Part, Stream
from streamcheck.model.wording import quote
from streamcheck_parsers.boundary import Delta


def restepped(stream: Stream, interval: int | None, stops: Sequence[str] | None) -> Stream:
    """Return the stream's tokens in their new chunks. No server sent those, so none has a delta."""
    request = stream.request
    if stops is not None:
        request = request.replacing(stop=list(stops))
    choices = [stepping_parts(parts) for parts in stream.choices.values()]
    choices = [parts for parts in choices if parts]
    first = min(parts[0].chunk for parts in choices)
    new_parts = []
    for rank, parts in enumerate(choices):
        if stops is not None:
            parts = _stopped(parts, stream, request)
        if interval:
            parts = _regrouped(parts, interval, first + rank, len(choices))
        new_parts += [part._replace(delta=Delta()) for part in parts]
    new_parts.sort(key=lambda part: part.chunk)
    chunks = [Chunk(part.chunk, (part,)) for part in new_parts]
    chunks[0] = chunks[0]._replace(model=stream.model, prompt_ids=stream.prompt_ids)
    return replace(stream, chunks=chunks, request=request, twin=None, local=None)


def describe(interval: int | None, stops: Sequence[str] | None) -> str:
    settings = [f"stream interval {interval}"] if interval else []
    if stops is not None:
        settings += [f"stop {quote(stop)}" for stop in stops if stop] or ["no stop string"]
    return ", ".join(settings)


def _stopped(parts: list[Part], stream: Stream, request: Request) -> list[Part]:
    """End the parts at the token that completes one of the request's stop strings."""
    if isinstance(parts[-1].stop_reason, str):
        parts = [*parts[:-1], parts[-1]._replace(stop_reason=None)]
    skip_special = not request.is_set("skip_special_tokens", False)
    stop = rebuild(parts, stream.tokens, request, skip_special=skip_special).stop
    if not stop:
        return parts
    kept, left = [], stop.token_count
    for part in parts:
        ids = (part.token_ids or ())[:left]
        kept.append(part._replace(token_ids=ids))
        if not (left := left - len(ids)):
            break
    return [*kept[:-1], kept[-1]._replace(finish_reason="stop", stop_reason=stop.text)]


def _regrouped(parts: list[Part], interval: int, first_chunk: int, stride: int) -> list[Part]:
    """The first token goes alone, and the last step takes what is left."""
    ids = tuple(token_id for part in parts for token_id in part.token_ids or ())
    groups = [ids[:1], *(ids[at : at + interval] for at in range(1, len(ids), interval))]
    last = parts[-1]
    regrouped = [
        Part(first_chunk + n * stride, last.choice, Delta(), group)
        for n, group in enumerate(groups)
    ]
    ending = regrouped[-1]._replace(finish_reason=last.finish_reason, stop_reason=last.stop_reason)
    return [*regrouped[:-1], ending]
