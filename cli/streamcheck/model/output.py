"""What a server or a parser sent the client for one choice: the last of a reply's three layers."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, groupby
from typing import NamedTuple

from msgspec import Struct, field

from streamcheck.model.finding import Channel
from streamcheck.model.stream import ChunkChoice
from streamcheck_parsers.boundary import CallDelta, Crash

_REPETITION_DETECTED = "repetition_detected"
"""vLLM sends this as the `stop_reason`, where it otherwise names the stop string."""


class StreamedText(Struct, frozen=True, dict=True):
    """Text that arrived in fragments, with the chunk that each fragment came in."""

    fragments: Sequence[str]
    chunks: Sequence[int]

    @cached_property
    def text(self) -> str:
        return "".join(self.fragments)

    @cached_property
    def starts(self) -> list[int]:
        """The offset of each fragment in `text`."""
        return [0, *accumulate(map(len, self.fragments))][:-1]

    def chunk_at(self, offset: int) -> int:
        return self.chunks[bisect_right(self.starts, offset) - 1]

    def fragment_at(self, offset: int) -> tuple[int, int]:
        """Return the range of the fragment that holds this offset."""
        index = bisect_right(self.starts, offset) - 1
        return self.starts[index], self.starts[index] + len(self.fragments[index])


class SentCall(Struct, frozen=True, eq=False):
    """A tool call as the client assembles it from its deltas."""

    chunk: int
    """The chunk of its first delta."""
    id: str | None
    name: str
    name_chunk: int
    """The chunk that completed its name, or 0 if it has no name."""
    arguments: StreamedText


class ChannelRun(NamedTuple):
    """A range of one channel's text that was sent with no text of the other channel in between."""

    channel: Channel
    start: int
    end: int


class ParserCrash(NamedTuple):
    chunk: int
    details: Crash


class _Columns(NamedTuple):
    reasoning: StreamedText
    content: StreamedText
    with_calls: Sequence[ChunkChoice]


class Output(Struct, frozen=True, dict=True):
    """The deltas of one choice, and the reply that a client assembles from them."""

    choice: int
    deltas: Sequence[ChunkChoice] = ()
    crash: ParserCrash | None = None
    """The exception that ended a replayed parser's deltas."""
    reports_error: bool = False
    """A replayed parser makes its server answer with an error, as it could not read a call."""

    @cached_property
    def channels(self) -> Mapping[Channel, StreamedText]:
        return {"reasoning": self._columns.reasoning, "content": self._columns.content}

    @property
    def reasoning(self) -> str:
        return self.channels["reasoning"].text

    @property
    def content(self) -> str:
        return self.channels["content"].text

    @cached_property
    def calls(self) -> Sequence[SentCall]:
        started: list[_OpenCall] = []
        by_index: dict[int | None, _OpenCall] = {}
        for sent in self._columns.with_calls:
            for delta in sent.delta.tool_calls:
                call = by_index.get(delta.index)
                if call is None or (delta.name and call.is_ended_by(delta)):
                    call = by_index[delta.index] = _OpenCall(sent.chunk)
                    started.append(call)
                call.add(delta, sent.chunk)
        return [call.assembled() for call in started]

    @cached_property
    def runs(self) -> Sequence[ChannelRun]:
        """The reasoning and the content, in the order in which they were sent."""
        runs = []
        ends = dict.fromkeys(self.channels, 0)
        for channel, fragments in groupby(self._fragments(), key=lambda fragment: fragment[0]):
            start = ends[channel]
            ends[channel] += sum(len(text) for _, text in fragments)
            runs.append(ChannelRun(channel, start, ends[channel]))
        return runs

    @property
    def finish_reason(self) -> str | None:
        return self._finish.finish_reason if self._finish else None

    @property
    def stop_reason(self) -> str | int | None:
        return self._finish.stop_reason if self._finish else None

    @property
    def native_finish_reason(self) -> str | None:
        """The finish reason in the sender's own word."""
        return (self._finish and self._finish.native_finish_reason) or self.finish_reason

    @property
    def stop_string(self) -> str | None:
        """The stop string that ended the reply, if the sender named it."""
        stopped = self.finish_reason in ("stop", "tool_calls") and not self.ended_in_repetition
        return self.stop_reason if stopped and isinstance(self.stop_reason, str) else None

    @property
    def ended_in_repetition(self) -> bool:
        """Whether vLLM ended the reply because the model kept repeating itself."""
        return self.finish_reason == "repetition" or self.stop_reason == _REPETITION_DETECTED

    @property
    def is_refusal(self) -> bool:
        """Whether the model declined to answer, or a filter ended its reply."""
        is_filtered = self.finish_reason == "content_filter"
        return is_filtered or any(sent.is_refusal for sent in self.deltas)

    @property
    def is_empty(self) -> bool:
        """Whether the client got nothing but whitespace."""
        return not (self.content.strip() or self.reasoning.strip() or self.calls)

    @property
    def last_chunk(self) -> int:
        """The chunk of the finish reason or, if there is none, the last chunk."""
        if self._finish:
            return self._finish.chunk
        return self.deltas[-1].chunk if self.deltas else 0

    @property
    def last_chunk_with_text(self) -> int:
        """The last chunk that has reasoning, content or arguments, or 0 if none has."""
        fields = [*self.channels.values(), *(call.arguments for call in self.calls)]
        return max((sent.chunks[-1] for sent in fields if sent.chunks), default=0)

    @property
    def texts(self) -> list[str]:
        """The reasoning, the content, and each call's name and arguments."""
        in_calls = (text for call in self.calls for text in (call.name, call.arguments.text))
        return [self.reasoning, self.content, *in_calls]

    @property
    def finished(self) -> bool:
        """Whether the reply ran to its end, so that anything still missing will never come."""
        return self.finish_reason not in (None, "abort", "error")

    @cached_property
    def _columns(self) -> _Columns:
        """A long stream does not fit in the processor's cache, so it is read in one pass."""
        reasoning, reasoning_chunks, content, content_chunks, with_calls = [], [], [], [], []
        for sent in self.deltas:
            thought, text, calls = sent.delta
            if thought:
                reasoning.append(thought)
                reasoning_chunks.append(sent.chunk)
            if text:
                content.append(text)
                content_chunks.append(sent.chunk)
            if calls:
                with_calls.append(sent)
        texts = StreamedText(reasoning, reasoning_chunks), StreamedText(content, content_chunks)
        return _Columns(*texts, with_calls)

    @cached_property
    def _finish(self) -> ChunkChoice | None:
        return next((sent for sent in reversed(self.deltas) if sent.finish_reason), None)

    def _fragments(self) -> Iterator[tuple[Channel, str]]:
        for sent in self.deltas:
            if sent.delta.reasoning:
                yield "reasoning", sent.delta.reasoning
            if sent.delta.content:
                yield "content", sent.delta.content


class _OpenCall(Struct):
    """A tool call whose deltas are still being collected."""

    chunk: int
    id: str | None = None
    name: str = ""
    name_chunk: int = 0
    fragments: list[str] = field(default_factory=list)
    chunks: list[int] = field(default_factory=list)

    def is_ended_by(self, delta: CallDelta) -> bool:
        """Say whether a delta with a name and this call's index starts another call.

        Some servers give every call the same index, or none. A new ID then marks a new call.
        Without IDs, it starts where this call's arguments are closed and new ones may open.
        """
        if delta.id or self.id:
            return bool(delta.id) and self.id not in (None, delta.id)
        closed = bool(self.fragments) and self.fragments[-1].rstrip().endswith("}")
        return closed and delta.arguments[:1] in ("", "{")

    def add(self, delta: CallDelta, chunk: int) -> None:
        self.id = self.id or delta.id
        if delta.name and delta.name != self.name:
            self.name, self.name_chunk = self.name + delta.name, chunk
        if delta.arguments:
            self.fragments.append(delta.arguments)
            self.chunks.append(chunk)

    def assembled(self) -> SentCall:
        arguments = StreamedText(self.fragments, self.chunks)
        return SentCall(self.chunk, self.id, self.name, self.name_chunk, arguments)
