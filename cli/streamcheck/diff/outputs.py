"""Compares two outputs with each other: a parser's with the server's, or with another parser's."""

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import combinations, islice, zip_longest
from typing import NamedTuple

from streamcheck.model.arguments import json_object
from streamcheck.model.generation import TokenOrigin
from streamcheck.model.output import Output, StreamedText
from streamcheck.model.steps import Steps
from streamcheck.model.wording import common_prefix_length
from streamcheck_parsers.boundary import Delta

Outputs = Mapping[int, Output]
"""One sender's output for each choice."""


class Position(NamedTuple):
    chunk: int
    choice: int


class Comparison(NamedTuple):
    same_deltas: bool
    """Both have the same deltas and, if the steps are known exactly, in the same chunks."""
    divergence: Position | None
    """The first chunk at which they diverge. None if both give the same reply in the end."""


def compare_with_server(server: Outputs, parser: Outputs, steps: Mapping[int, Steps]) -> Comparison:
    """Compare a replayed parser's output with the server's. `steps` are those that it got."""
    if any(each.generation.origin is TokenOrigin.FINAL_IDS for each in steps.values()):
        same_deltas = _deltas_in_order(server) == _deltas_in_order(parser)
    else:
        with_tokens = {
            Position(chunk, choice)
            for choice, each in steps.items()
            for chunk, step in zip(each.chunks, each.items, strict=True)
            if step.token_ids
        }
        same_deltas = _deltas(server, with_tokens) == _deltas(parser, with_tokens)
    return Comparison(same_deltas, first_divergence([server, parser]))


def first_divergence(senders: Sequence[Outputs]) -> Position | None:
    """Return the first chunk at which any two senders diverge."""
    positions = (
        Position(chunk, choice)
        for one, other in combinations(senders, 2)
        for choice in one.keys() & other.keys()
        for chunk in divergent_chunks(one[choice], other[choice])
    )
    return min(positions, default=None)


def divergent_chunks(one: Output, other: Output) -> Iterator[int]:
    """Yield, for each channel and call, the chunk in which either output stops matching the other.

    Text is compared as it accumulates and without its whitespace. So buffering and trimmed
    whitespace do not count as divergence.
    """
    pairs = [(one.channels[channel], other.channels[channel]) for channel in one.channels]
    for calls in zip_longest(one.calls, other.calls):
        if None in calls or calls[0].name != calls[1].name:
            yield min(call.chunk for call in calls if call)
        elif not _is_same_json(calls[0].arguments.text, calls[1].arguments.text):
            pairs.append((calls[0].arguments, calls[1].arguments))
    for pair in pairs:
        same = common_prefix_length(*("".join(sent.text.split()) for sent in pair))
        for sent in pair:
            yield from _chunk_of_character(sent, same)


def _is_same_json(one: str, other: str) -> bool:
    """A character may be escaped in one and not in the other. A repr tells `true` from 1."""
    value = json_object(one)
    return value is not None and repr(value) == repr(json_object(other))


def _chunk_of_character(sent: StreamedText, index: int) -> Iterator[int]:
    """Yield the chunk of the character at this index, if any. Whitespace is not counted."""
    for found in islice(re.finditer(r"\S", sent.text), index, index + 1):
        yield sent.chunk_at(found.start())


def _deltas_in_order(outputs: Outputs) -> dict[int, list[object]]:
    """Return each choice's deltas without their chunks, for a server such as SGLang.

    It sends the reasoning, the content and each call of one step in a chunk of its own.
    """
    return {
        choice: [
            output.channels["reasoning"].fragments,
            output.channels["content"].fragments,
            [call._replace(id=None) for sent in output.deltas for call in sent.delta.tool_calls],
        ]
        for choice, output in outputs.items()
    }


def _deltas(outputs: Outputs, with_tokens: Container[Position]) -> dict[Position, Delta]:
    """Return the deltas to compare, without their call IDs, which are random.

    Inferred tokens leave some chunks with none, such as one with only the newline after `<think>`.
    No parser can reproduce such a chunk, so it is compared only if it has content.
    """
    return {
        Position(sent.chunk, choice): sent.delta._replace(
            tool_calls=tuple(call._replace(id=None) for call in sent.delta.tool_calls)
        )
        for choice, output in outputs.items()
        for sent in output.deltas
        if sent.delta.content or (any(sent.delta) and (sent.chunk, choice) in with_tokens)
    }
