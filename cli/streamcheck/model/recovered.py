"""All that is known about the generated tokens of an input, for all of its choices."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec import Struct

from streamcheck.model.generation import Generation, TokenOrigin
from streamcheck.model.message import Message
from streamcheck.model.schedule import Schedule
from streamcheck.model.tokens import Prompt, TokenTable
from streamcheck_parsers.boundary import Token


class RecoveredChoice(NamedTuple):
    generation: Generation
    schedule: Schedule
    """The step sizes that the stream shows: one step for each chunk with tokens or a finish."""
    chunks: Sequence[int]
    """The chunk of each of those steps. If the sizes were inferred, steps can share a chunk."""

    def ids_by_chunk(self) -> dict[int, tuple[int, ...]]:
        ids = self.generation.token_ids
        ends = dict(zip(self.chunks, self.schedule.step_ends(len(ids)), strict=True))
        ranges = pairwise([0, *ends.values()])
        return {n: ids[start:end] for n, (start, end) in zip(ends, ranges, strict=True)}

    def token_by_token(self) -> "RecoveredChoice":
        """Return it with a step for each token. The steps stay in the chunks that had them."""
        steps = [
            (min(len(ids), 1), chunk)
            for chunk, ids in self.ids_by_chunk().items()
            for _ in range(max(len(ids), 1))
        ]
        sizes, chunks = zip(*steps, strict=True)
        return RecoveredChoice(self.generation, Schedule(sizes=sizes), chunks)


class RecoveredTokens(Struct, frozen=True):
    choices: Mapping[int, RecoveredChoice]
    """A choice with neither tokens nor a finish reason is left out."""
    table: TokenTable
    prompt: Prompt
    origin: TokenOrigin
    problem: Message | None = None
    """Why the output cannot be compared with these tokens, and how to get better ones."""

    @property
    def generations(self) -> list[Generation]:
        return [choice.generation for choice in self.choices.values()]

    @property
    def count(self) -> int:
        """How many tokens there are in all the choices."""
        return sum(len(generation.token_ids) for generation in self.generations)

    @property
    def distinct(self) -> list[Token]:
        """Each token that a choice has, once for that choice. An unknown one has no bytes."""
        return [token for each in self.generations for token in each.decoded.by_id.values()]

    @property
    def text(self) -> str:
        """The text of all the choices, one after the other. It is for finding markers in."""
        return "".join(generation.text for generation in self.generations)

    @property
    def are_complete(self) -> bool:
        return all(generation.missing_tokens == 0 for generation in self.generations)
