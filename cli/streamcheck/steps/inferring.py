"""Works out the steps of a stream that sent all its token IDs at the end, as SGLang does.

SGLang sends a chunk for each thing that its parsers return. So a step may give several chunks, or
none, and the chunks alone do not show the steps. The deltas of plain text do show how many tokens a
step usually has, which is enough to tell three cases apart:

- One token: the default. Every token is a step, also those that gave no chunk.
- The same larger number each time: a stream interval.
- Varying numbers, as under speculative decoding. Each chunk is then taken for one step.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from streamcheck.model.generation import Generation
from streamcheck.model.recovered import RecoveredChoice, RecoveredTokens
from streamcheck.model.request import Request
from streamcheck.model.schedule import Schedule
from streamcheck.model.steps import Steps
from streamcheck.model.stream import ChunkChoice
from streamcheck.steps.simulate import simulate
from streamcheck.steps.step_model import StepModel

_LONGEST_INTERVAL = 64


class _TextDelta(NamedTuple):
    """Where a delta of reasoning or content is in the generation."""

    start: int
    end: int
    tokens: range
    """The positions of its tokens. A token that ends inside a character can be in two deltas."""


def with_inferred_steps(
    tokens: RecoveredTokens,
    sent: Mapping[int, Sequence[ChunkChoice]],
    request: Request,
    model: StepModel,
) -> RecoveredTokens:
    """Replace each choice's schedule, which has a step for each chunk, with its likely steps."""
    choices = {n: _infer(each, sent[n], request, model) for n, each in tokens.choices.items()}
    return replace(tokens, choices=choices)


def _infer(
    by_chunk: RecoveredChoice, sent: Sequence[ChunkChoice], request: Request, model: StepModel
) -> RecoveredChoice:
    generation = by_chunk.generation
    chunk_ends = by_chunk.schedule.step_ends(len(generation.token_ids))
    deltas = list(
        _text_deltas(generation, dict(zip(by_chunk.chunks, chunk_ends, strict=True)), sent)
    )

    def steps_under(schedule: Schedule) -> Steps:
        return simulate(generation, schedule, request, model)

    # The first token goes alone under any interval, so it says nothing about the others.
    sizes = Counter(len(delta.tokens) for delta in deltas if delta.tokens.start)
    if not sizes or sizes[1] * 2 > sizes.total():
        inside_deltas = {
            count
            for delta in deltas
            for count in delta.tokens[1:]
            if not generation.decoded.splits_character(count)
        }
        single = steps_under(Schedule()).token_ends
        ends = [end for end in single[:-1] if end not in inside_deltas] + [single[-1]]
    else:
        intervals = range(2, min(max(sizes) * 2, _LONGEST_INTERVAL) + 1)
        regular = (steps_under(Schedule(interval=each)) for each in intervals)
        ends = list(next((each.token_ends for each in regular if _fits(each, deltas)), ()))
        if not ends:
            return by_chunk
    # A step takes the chunk of its first token, so no chunk has text from a later step.
    chunks = [by_chunk.chunks[bisect_right(chunk_ends[:-1], start)] for start in (0, *ends[:-1])]
    step_sizes = tuple(end - start for start, end in pairwise([0, *ends]))
    return RecoveredChoice(generation, Schedule(sizes=step_sizes), chunks)


def _text_deltas(
    generation: Generation, chunk_ends: Mapping[int, int], sent: Sequence[ChunkChoice]
) -> Iterator[_TextDelta]:
    """Find each delta of reasoning or content among the tokens that its chunk has reached."""
    text, offsets, done = generation.text, generation.decoded.ends, 0
    for entry in sent:
        piece, count = entry.delta.reasoning or entry.delta.content, chunk_ends.get(entry.chunk)
        if piece and count and (start := text.rfind(piece, done, offsets[count - 1])) >= 0:
            done = start + len(piece)
            tokens = range(bisect_right(offsets, start), bisect_left(offsets, done) + 1)
            yield _TextDelta(start, done, tokens)


def _fits(steps: Steps, deltas: Sequence[_TextDelta]) -> bool:
    """Say whether these steps could give these deltas.

    No delta may span two steps, and each must end with its step or where a marker follows.
    """
    ids, table = steps.generation.token_ids, steps.generation.table
    step_ends = list(steps.detokenized.full_offsets(steps.text_ends))
    for delta in deltas:
        step_end = step_ends[bisect_right(step_ends, delta.start, hi=len(step_ends) - 1)]
        next_ids = ids[delta.tokens.stop : delta.tokens.stop + 1]
        is_before_marker = delta.end < step_end and any(table[each].added for each in next_ids)
        if delta.end != step_end and not is_before_marker:
            return False
    return True
