"""What the engine hands its parser for one choice: the second of a reply's three layers."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from streamcheck.model.decoded_tokens import FilteredText
from streamcheck.model.generation import Generation
from streamcheck.model.request import Request
from streamcheck_parsers.boundary import JoinedSteps, Step


class StopMatch(NamedTuple):
    """Where a stop string matched."""

    text: str
    start: int
    """Its offset in the detokenized text."""
    token_count: int
    """How many tokens had been generated when it was complete."""


class Steps(Struct, frozen=True, dict=True):
    """A generation divided into steps, each with its `delta_token_ids` and `delta_text`.

    A step's text can lag its IDs, so each step has two positions in the generated text: how far
    its IDs reach (`generated_ends`), and how far the parser's text reaches (`parser_ends`).
    """

    generation: Generation
    request: Request
    """The request, with the schedule's stop strings and token limit."""
    skips_special_tokens: bool
    hold_back: int
    detokenized: FilteredText
    """The text that the engine's detokenizer makes of the tokens."""
    stop: StopMatch | None
    reply_end: int
    """Where the reply ends in the generated text. A stop string, a stop token or part of a
    character may follow."""
    hit_token_limit: bool
    finish_reason: str | None
    """The engine's own, which is never "tool_calls": the API server sets that afterwards."""
    chunks: Sequence[int]
    """For each step, the number of the chunk that it becomes.

    SGLang sends no chunk for a step with no delta, so its steps can share a number.
    """
    token_ends: Sequence[int]
    """For each step, how many tokens have been generated when it ends."""
    parser_text: str
    """The steps' texts joined. It is the detokenized text, unless the steps were recorded."""
    text_ends: Sequence[int]
    """For each step, where its text ends in `parser_text`."""

    @property
    def joined(self) -> JoinedSteps:
        ids, text = self.generation.token_ids, self.parser_text
        return JoinedSteps(ids, text, self.token_ends, self.text_ends, self.finish_reason)

    @cached_property
    def items(self) -> list[Step]:
        """The steps as a parser gets them. The last has the finish reason."""
        return self.joined.split()

    @cached_property
    def generated_ends(self) -> Sequence[int]:
        """For each step, where the text of its token IDs ends in the generated text."""
        return list(map([0, *self.generation.decoded.ends].__getitem__, self.token_ends))

    @cached_property
    def parser_ends(self) -> Sequence[int]:
        """For each step, how far into the generated text the parser has got."""
        ends = zip(self.detokenized.full_offsets(self.text_ends), self.generated_ends, strict=True)
        # An offset moves past any skipped token that follows it, even one not yet generated.
        return [end if end < generated else generated for end, generated in ends]

    def with_recorded_texts(self, texts: Sequence[str]) -> "Steps":
        """Return these steps with the texts that a real engine gave them."""
        text, ends = "".join(texts), list(accumulate(map(len, texts)))
        if (text, ends) == (self.parser_text[: ends[-1]], self.text_ends):
            return self
        return replace(self, parser_text=text, text_ends=ends)

    def merged(self) -> "Steps":
        """Return all of these steps as one, which is how a reply is parsed when not streamed."""
        return replace(
            self,
            chunks=self.chunks[-1:],
            token_ends=self.token_ends[-1:],
            text_ends=self.text_ends[-1:],
        )

    def by_chunk(self) -> dict[int, Step]:
        """Return each chunk's step. Steps that share a chunk are joined."""
        joined: dict[int, Step] = {}
        for chunk, step in zip(self.chunks, self.items, strict=True):
            if before := joined.get(chunk):
                ids, text = before.token_ids + step.token_ids, before.text + step.text
                step = Step(ids, text, step.finish_reason)
            joined[chunk] = step
        return joined

    def step_of_chunk(self, chunk: int) -> int | None:
        """Return the step that became this chunk: the last, if several share its number."""
        step = bisect_right(self.chunks, chunk) - 1
        return step if step >= 0 and self.chunks[step] == chunk else None

    def token_count(self, step: int) -> int:
        return self.token_ends[step] - (self.token_ends[step - 1] if step else 0)

    def parser_start(self, step: int) -> int:
        """Return the offset in the generated text at which this step's text starts."""
        return self.parser_ends[step - 1] if step else 0

    def step_with_token_at(self, offset: int) -> int:
        """Return the step that has the token ID for this character of the generated text."""
        return min(bisect_right(self.generated_ends, offset), len(self.chunks) - 1)

    def step_with_text_at(self, offset: int) -> int:
        """Return the step whose text has this character of the generated text."""
        return min(bisect_right(self.parser_ends, offset), len(self.chunks) - 1)

    def chunk_with_text_at(self, offset: int) -> int:
        """Return the chunk whose step gave the parser this character of the generated text."""
        return self.chunks[self.step_with_text_at(offset)]

    def held_back(self, chunk: int) -> str:
        """Return the text that had been generated by this chunk, but not given to the parser."""
        step = bisect_right(self.chunks, chunk) - 1
        if step < 0:
            return ""
        end = min(self.generated_ends[step], self.reply_end)
        return self.generation.text[self.parser_ends[step] : end]

    def generated_by(self, chunk: int) -> int:
        """Return how much text had been generated when this chunk was sent."""
        done = bisect_right(self.chunks, chunk)
        if done == len(self.chunks):
            return len(self.generation.text)
        return self.generated_ends[max(done - 1, 0)]
