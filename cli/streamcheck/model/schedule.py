"""How an engine divides a generation into steps."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

from msgspec import Struct

from streamcheck.errors import StreamcheckError
from streamcheck.model.message import Message, message
from streamcheck.model.request import Request
from streamcheck.model.wording import count, quote, shorten


class StepEdit(NamedTuple):
    """A step that was split or merged by hand, in the debugger."""

    choice: int
    token_count: int
    ends_step: bool
    """True adds a step boundary after that many tokens, and False removes the one there."""


class Schedule(Struct, frozen=True, cache_hash=True):
    """The step sizes, the stop strings and the token limit under which tokens reach a parser.

    One type serves for the steps of a recorded stream, for a what-if from the command line or the
    debugger, and for each case of a sweep. A field that is None leaves that setting as it was.
    """

    sizes: tuple[int, ...] | None = None
    """How many tokens each of the first steps has. Any later step has one."""
    interval: int | None = None
    """In place of `sizes`, vLLM's `--stream-interval`: one token, then this many in each step."""
    edits: tuple[StepEdit, ...] = ()
    stop: tuple[str, ...] | None = None
    """Stop strings that replace the request's. They decide the hold-back."""
    max_tokens: int | None = None

    @property
    def changes_step_sizes(self) -> bool:
        return bool(self.interval or self.edits) or self.sizes is not None

    @property
    def hold_back(self) -> int:
        """How many characters this schedule's own stop strings hold back."""
        return hold_back_for(self.stop or ())

    def step_ends(self, token_count: int, choice: int = 0) -> list[int]:
        """Return, for each step, how many tokens have been generated when it ends."""
        if self.sizes is None:
            ends = list(range(1, token_count, self.interval or 1))
        else:
            ends = list(accumulate(self.sizes))
            ends += range(sum(self.sizes) + 1, token_count)
            del ends[bisect_right(ends, token_count) :]
        if self.edits:
            edited = set(ends) - {0}
            for edit in self.edits:
                if edit.choice == choice:
                    (edited.add if edit.ends_step else edited.discard)(edit.token_count)
            ends = sorted(end for end in edited if end < token_count)
        return ends if ends[-1:] == [token_count] else [*ends, token_count]

    def applied_to(self, request: Request) -> Request:
        """Return the request that would bring this schedule's stop strings and limit about."""
        if self.stop is not None:
            request = request.with_fields(stop=[stop for stop in self.stop if stop])
        if self.max_tokens:
            request = request.with_fields(max_completion_tokens=None, max_tokens=self.max_tokens)
        return request

    def describe(self) -> Message:
        """List what it changes, as in: stream interval 4, stop "STOP"."""
        settings = [f"stream interval {self.interval}"] if self.interval else []
        stops = {f"stop{n}": stop for n, stop in enumerate(self.stop or ()) if stop}
        if self.stop is not None:
            settings += [f'stop "${name}"' for name in stops] or ["no stop string"]
        if self.sizes is not None:
            settings.append(f"steps {shorten(format_sizes(self.sizes))}")
        if self.max_tokens:
            settings.append(f"truncated after {count(self.max_tokens, 'token')}")
        if self.edits:
            settings.append(f"{count(len(self.edits), 'step')} merged or split")
        return message(", ".join(settings), **stops)


UNCHANGED = Schedule()
"""As a what-if, it leaves the steps as they were recorded."""


def hold_back_for(stop_strings: Sequence[str]) -> int:
    """Return how many characters vLLM keeps from its parser until the reply finishes.

    The end of the text could be the start of a stop string, which must not be sent. So vLLM holds
    back one character less than the longest stop string, whatever the text is.
    """
    return max([1, *map(len, stop_strings)]) - 1


def parse_sizes(text: str) -> tuple[int, ...]:
    """Read step sizes such as `1x13,2`: thirteen steps of one token, then one step of two."""
    sizes: list[int] = []
    for word in text.replace(" ", "").split(","):
        found = re.fullmatch(r"([1-9][0-9]{0,6})(?:x([1-9][0-9]{0,5}))?", word)
        if not found:
            raise StreamcheckError(f"--steps takes sizes such as 1x13,2,5, not {quote(text)}")
        sizes += [int(found[1])] * int(found[2] or 1)
    return tuple(sizes)


def format_sizes(sizes: Sequence[int]) -> str:
    """Write sizes as `parse_sizes` reads them. Steps of one token at the end are implied."""
    runs = [(size, len(list(run))) for size, run in groupby(sizes)]
    if len(runs) > 1 and runs[-1][0] == 1:
        runs.pop()
    return ",".join(f"{size}x{times}" if times > 1 else str(size) for size, times in runs)
