"""One choice's deltas put together, as a client would, keeping the chunk of every character."""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Literal, NamedTuple

from streamcheck.model.stream import Part
from streamcheck_parsers.boundary import CallDelta

Channel = Literal["reasoning", "content"]
CHANNELS: tuple[Channel, ...] = ("reasoning", "content")


class Track:
    """Text that arrived in fragments. Read `text` and `starts` only after the last `add`."""

    def __init__(self) -> None:
        self.chunks: list[int] = []
        self.length = 0
        self._fragments: list[str] = []

    def add(self, text: str, chunk: int) -> None:
        self.chunks.append(chunk)
        self._fragments.append(text)
        self.length += len(text)

    @cached_property
    def text(self) -> str:
        return "".join(self._fragments)

    @cached_property
    def starts(self) -> list[int]:
        return [0, *accumulate(map(len, self._fragments))][:-1]

    def ends_with(self, end: str) -> bool:
        return bool(self._fragments) and self._fragments[-1].rstrip().endswith(end)

    def chunk_at(self, offset: int) -> int:
        return self.chunks[bisect_right(self.starts, offset) - 1]

    def fragment_at(self, offset: int) -> tuple[int, int]:
        index = bisect_right(self.starts, offset) - 1
        return self.starts[index], self.starts[index] + len(self._fragments[index])


@dataclass
class SentCall:
    chunk: int
    id: str | None = None
    name: str = ""
    name_chunk: int = 0
    arguments: Track = field(default_factory=Track)

    def is_followed_by(self, delta: CallDelta) -> bool:
        """Some servers give every call the same index, or none, so look for other signs."""
        if delta.id or self.id:
            return bool(delta.id) and self.id not in (None, delta.id)
        return delta.arguments[:1] in "{" and self.arguments.ends_with("}")


class Turn(NamedTuple):
    """A stretch of one channel's text during which the other channel was silent."""

    channel: Channel
    start: int
    end: int


class Reply:
    def __init__(self, index: int, parts: Iterable[Part]) -> None:
        self.index = index
        self.tracks: dict[Channel, Track] = {channel: Track() for channel in CHANNELS}
        self.turns: list[Turn] = []
        self.calls: list[SentCall] = []
        self.finish_reason: str | None = None
        self.stop_reason: str | int | None = None
        self.last_chunk = 0
        """The chunk of the finish, or the last one that there is."""
        self._calls_by_index: dict[int | None, SentCall] = {}
        self._speaking: Channel | None = None
        self._turn_start = 0
        add_reasoning, add_content = (self.tracks[channel].add for channel in CHANNELS)
        for part in parts:
            chunk, (reasoning, content, calls) = part.chunk, part.delta
            if reasoning:
                if self._speaking != "reasoning":
                    self._start_turn("reasoning")
                add_reasoning(reasoning, chunk)
            if content:
                if self._speaking != "content":
                    self._start_turn("content")
                add_content(content, chunk)
            for call in calls:
                self._add_call(call, chunk)
            if part.finish_reason:
                self.finish_reason, self.stop_reason = part.finish_reason, part.stop_reason
                self.last_chunk = chunk
            elif not self.finish_reason:
                self.last_chunk = chunk
        self._end_turn()

    @property
    def reasoning(self) -> str:
        return self.tracks["reasoning"].text

    @property
    def content(self) -> str:
        return self.tracks["content"].text

    @property
    def finished(self) -> bool:
        """The reply ran to its end, so whatever is missing will never come."""
        return self.finish_reason not in (None, "abort", "error")

    def _start_turn(self, channel: Channel) -> None:
        self._end_turn()
        self._speaking, self._turn_start = channel, self.tracks[channel].length

    def _end_turn(self) -> None:
        if channel := self._speaking:
            self.turns.append(Turn(channel, self._turn_start, self.tracks[channel].length))

    def _add_call(self, delta: CallDelta, chunk: int) -> None:
        call = self._calls_by_index.get(delta.index)
        if call is None or (delta.name and call.is_followed_by(delta)):
            call = self._calls_by_index[delta.index] = SentCall(chunk)
            self.calls.append(call)
        call.id = call.id or delta.id
        if delta.name and delta.name != call.name:
            call.name, call.name_chunk = call.name + delta.name, chunk
        if delta.arguments:
            call.arguments.add(delta.arguments, chunk)
