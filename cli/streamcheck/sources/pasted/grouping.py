"""Groups a text's pieces into streams and replies, and gives each its request and its twin."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from msgspec.structs import replace

from streamcheck.model.arguments import is_shortened
from streamcheck.model.finding import Finding
from streamcheck.model.message import Message
from streamcheck.model.output import Output
from streamcheck.model.request import Request
from streamcheck.model.stream import Stream
from streamcheck.sources.assembling import (
    find_odd_events,
    leaving_unchecked,
    may_be_several,
    stream_of_events,
    stream_of_reply,
)
from streamcheck.sources.pasted.collecting import Piece
from streamcheck.sources.pasted.parts import join_parts
from streamcheck.sources.pasted.shortened import with_gaps_filled
from streamcheck.sources.splitting import opens_stream, split_into_streams
from streamcheck.wire import DIALECTS
from streamcheck.wire.dialects import dialect_of_reply
from streamcheck.wire.payloads import json_or_none

_LINES_TO_END_OF_EVENT = 2
_NEIGHBOURS = 4
"""A copy of a stream is looked for among this many streams on each side of it."""


class Found(NamedTuple):
    """A stream or a reply, with the pieces that it was made of."""

    stream: Stream
    pieces: Sequence[Piece]

    @property
    def lines(self) -> range:
        return range(self.pieces[0].lines.start, self.pieces[-1].lines.stop)


def group_pieces(
    pieces: Sequence[Piece], code_blocks: Sequence[range], source: str
) -> tuple[list[Found], list[Piece]]:
    """Return the streams and replies in order, and the pieces that only repeat one of them."""
    omissions = [piece.lines.start for piece in pieces if piece.kind == "omission"]
    runs, part_runs = _runs_of_events(pieces), list(join_parts(pieces))
    runs += [run for run in part_runs if run[0].kind == "delta"]
    if len(code_blocks) > 1:
        starts = [block.start for block in code_blocks]
        runs = [each for run in runs for each in _split_at_code_blocks(run, starts)]
        # Someone who shows a stream in several blocks may have left out what is between them.
        omissions = sorted([*omissions, *(start - 1 for start in starts[1:])])
    streams = [found for run in runs for found in _streams_in(run, omissions, source)]
    streams.sort(key=lambda found: found.lines.start)
    streams = list(_with_parts_put_back(streams, omissions, source))
    whole = [piece for piece in pieces if piece.kind == "reply"]
    messages = [run[0] for run in part_runs if run[0].kind == "message"]
    everything = [*streams, *(_reply(piece, source) for piece in (*whole, *messages))]
    everything.sort(key=lambda found: found.lines.start)
    kept = [found for found, after in pairwise(everything) if not _is_end_of_event(found, after)]
    kept, repeats = _without_copies(kept + everything[-1:])
    turns = [piece.lines.start for piece in pieces if piece.kind == "other turn"]
    if others := [found for found in kept if not _is_only_context(found, turns)]:
        repeats += [p for found in kept if _is_only_context(found, turns) for p in found.pieces]
        kept = others
    return _with_requests(kept, [piece for piece in pieces if piece.kind == "request"]), repeats


def _runs_of_events(pieces: Sequence[Piece]) -> list[list[Piece]]:
    """Sort the events by how they were printed, and give each run its `[DONE]` and its errors.

    An error that comes before a stream, or inside it but printed differently, most likely belongs
    to another request.
    """
    runs: dict[str, list[Piece]] = defaultdict(list)
    last_event_lines = {p.printed_as: p.lines.start for p in pieces if p.kind == "event"}
    latest: str | None = None
    for piece in pieces:
        is_own_error = piece.kind == "error" and piece.printed_as.startswith("sse")
        if piece.kind in ("event", "unknown event") or is_own_error:
            latest = piece.printed_as
            runs[latest].append(piece)
        elif piece.kind == "done":
            runs["sse" if "sse" in runs or latest is None else latest].append(piece)
        elif piece.kind == "error" and latest:
            is_after = piece.lines.start >= last_event_lines.get(latest, 0)
            if is_after or piece.printed_as == latest:
                runs[latest].append(piece)
    return list(runs.values())


def _split_at_code_blocks(run: list[Piece], starts: Sequence[int]) -> list[list[Piece]]:
    """A block that begins as a stream does is another stream, even if it has the same ID.

    People copy a stream and edit it, to show what they expected beside what they got.
    """
    runs: list[list[Piece]] = []
    for _, in_block in groupby(run, key=lambda piece: bisect_right(starts, piece.lines.start)):
        pieces = list(in_block)
        repeats_role = runs and len(runs[-1]) > 1 and opens_stream(runs[-1][1].data)
        if runs and (repeats_role or not opens_stream(pieces[0].data)):
            runs[-1] += pieces
        else:
            runs.append(pieces)
    return runs


def _decoded(run: list[Piece], source: str) -> Iterator[tuple[list[Piece], Stream | None]]:
    """Yield each stream in a run, with its pieces. Most runs are one, and need no splitting."""
    events = [(piece.data, piece.event_name) for piece in run]
    whole = None if any(piece.is_shortened for piece in run) else stream_of_events(events, source)
    if whole and not (may_be_several(whole) or any(find_odd_events(whole))):
        yield run, whole
        return
    for positions in split_into_streams(events):
        pieces = with_gaps_filled([run[position] for position in positions])
        yield pieces, stream_of_events([(piece.data, piece.event_name) for piece in pieces], source)


def _streams_in(run: list[Piece], omissions: list[int], source: str) -> Iterator[Found]:
    for pieces, stream in _decoded(run, source):
        if len(pieces) == 1 and pieces[0].printed_as != "sse" and _is_reply(pieces[0]):
            yield _reply(pieces[0], source)
            continue
        if not stream:
            continue
        first, last = pieces[0].lines.start, pieces[-1].lines.start
        has_omission = bisect_right(omissions, first) < bisect_left(omissions, last)
        if has_omission:
            stream = replace(stream, has_gap=True, is_excerpt=True)
        if pieces[0].kind == "delta":
            shows_finish = any(piece.shape.shows_finish for piece in pieces)
            stream = replace(stream, form="choices" if shows_finish else "deltas")
        yield Found(_allowing_for_losses(stream, pieces), pieces)


def _with_parts_put_back(
    streams: list[Found], omissions: list[int], source: str
) -> Iterator[Found]:
    """Join a stream with the parts between its chunks, if they are the chunks that it lacks.

    A program may print a chunk's calls in place of the chunk, and `...` may leave only a delta.
    """
    position = 0
    while position < len(streams):
        found, *following = streams[position : position + 2]
        position += 1
        parts = next((each for each in following if each.pieces[0].kind == "delta"), None)
        is_chat = (found.stream.dialect, found.stream.form) == ("chat", "chunks")
        if parts and is_chat and parts.lines.start < found.lines.stop:
            *text_of_parts, calls_of_parts = _texts(parts.stream)
            has_the_calls = calls_of_parts and not (any(text_of_parts) or _texts(found.stream)[2])
            if has_the_calls or parts.pieces[0].printed_as == "parts of sse":
                run = sorted([*found.pieces, *parts.pieces], key=lambda piece: piece.lines.start)
                position += 1
                yield from _streams_in(run, omissions, source)
                continue
        yield found


def _is_reply(piece: Piece) -> bool:
    return piece.kind == "event" and dialect_of_reply(json_or_none(piece.data)) is not None


def _reply(piece: Piece, source: str) -> Found:
    if piece.kind == "message":
        stream = stream_of_reply(piece.data, DIALECTS["chat"], source, "part of a reply")
        stream = _with_no_answer_warning(stream, piece)
    else:
        dialect = dialect_of_reply(json_or_none(piece.data)) or DIALECTS["chat"]
        stream = stream_of_reply(piece.data, dialect, source)
    return Found(_allowing_for_losses(stream, [piece]), [piece])


def _with_no_answer_warning(stream: Stream, message: Piece) -> Stream:
    """The rules wait for a finish reason, but a whole message is over even if none is shown."""
    reasoning, content, calls = _texts(stream)
    is_whole = message.shape.shows_content and not (message.lacks_text or message.is_damaged)
    has_finish = message.shape.value.get("finish_reason")
    if has_finish or not is_whole or content.strip() or calls or not reasoning.strip():
        return stream
    text = (
        "the message has reasoning and no answer or call: unless the token limit ended it, the "
        "parser missed the end of the reasoning, or a call that is inside it"
    )
    [chunk] = stream.chunks
    findings = (*chunk.findings, Finding("misrouted-text", "warning", 1, Message(text)))
    return replace(stream, chunks=[replace(chunk, findings=findings)])


def _allowing_for_losses(stream: Stream, pieces: Sequence[Piece]) -> Stream:
    """Skip the rules that would blame the server for what the person or the program left out."""
    unread = [piece.lines.start + 1 for piece in pieces if piece.is_damaged]
    if any(piece.lacks_text or piece.is_damaged for piece in pieces):
        stream = replace(stream, has_gap=True, is_excerpt=True)
    outputs = [Output(choice, sent) for choice, sent in stream.by_choice.items()]
    calls = [call for output in outputs for call in output.calls]
    if any(piece.is_shortened for piece in pieces):
        stream = replace(stream, is_excerpt=True)
        stream = leaving_unchecked(stream, "some fields were left out", "compat")
        if not all(output.finish_reason for output in outputs) and not stream.problem_chunks:
            stream = leaving_unchecked(
                stream, "the finish reason may have been left out", "aborted"
            )
        if not all(call.id for call in calls):
            stream = leaving_unchecked(
                stream, "a call's ID may have been left out", "call-identity"
            )
    has_short_id = any(call.id and call.id.endswith(("...", "…")) for call in calls)
    if has_short_id or not all(piece.shape.shows_call_ids for piece in pieces):
        stream = leaving_unchecked(stream, "the calls' IDs are not shown", "call-identity")
    broken = [call for call in calls if call.arguments.text and is_shortened(call.arguments.text)]
    if broken:
        reason = 'the arguments were shortened with "...": paste all of them'
        stream = leaving_unchecked(stream, reason, "invalid-arguments", "wrong-arguments")
        unread.append(pieces[min(broken[0].arguments.chunks[-1], len(pieces)) - 1].lines.start + 1)
    return replace(stream, unread_lines=unread)


def _is_end_of_event(found: Found, following: Found) -> bool:
    """A paste may start inside an event. What is left of that is not another stream."""
    is_next_line = following.lines.start - found.lines.stop <= _LINES_TO_END_OF_EVENT
    stream = following.stream
    starts_midway = stream.form == "chunks" and stream.is_excerpt
    is_single = len(found.pieces) == 1 and found.stream.is_streamed
    return is_single and is_next_line and starts_midway and not found.stream.has_error_event


def _texts(stream: Stream) -> tuple[str, str, str]:
    outputs = [Output(choice, sent) for choice, sent in stream.by_choice.items()]
    return (
        "".join(output.reasoning for output in outputs),
        "".join(output.content for output in outputs),
        "".join(call.name + call.arguments.text for output in outputs for call in output.calls),
    )


def _without_copies(everything: list[Found]) -> tuple[list[Found], list[Piece]]:
    """Drop what only repeats a neighbour: a chunk that was logged twice, or a client's summary."""
    if len(everything) == 1:
        return everything, []
    texts = [_texts(found.stream) for found in everything]
    dropped: set[int] = set()
    for n, found in enumerate(everything):
        for other_n in range(max(n - _NEIGHBOURS, 0), min(n + _NEIGHBOURS + 1, len(everything))):
            other = everything[other_n]
            if other_n == n or other_n in dropped:
                continue
            pairs = list(zip(texts[n], texts[other_n], strict=True))
            if found.stream.form == "part of a reply":
                is_same = all(own in ("", theirs) for own, theirs in pairs)
                is_copy = is_same and _rank(found) <= _rank(other)
            else:
                is_copy = _is_interleaved(found, other) and all(a in b for a, b in pairs)
                is_copy &= texts[n] != texts[other_n] or _rank(found) <= _rank(other)
            if is_copy:
                dropped.add(n)
                break
    kept = [found for n, found in enumerate(everything) if n not in dropped]
    return kept, [piece for n in dropped for piece in everything[n].pieces]


def _is_interleaved(one: Found, other: Found) -> bool:
    overlaps = one.lines.start <= other.lines.stop and other.lines.start <= one.lines.stop
    are_streams = one.stream.is_streamed and other.stream.is_streamed
    return overlaps and are_streams and one.pieces[0].printed_as != other.pieces[0].printed_as


def _rank(found: Found) -> tuple[bool, bool, bool, int]:
    """Of two copies, the one nearer to the wire ranks higher."""
    first = found.pieces[0]
    is_whole = first.kind not in ("delta", "message")
    return is_whole, first.printed_as == "sse", first.shape.shows_finish, len(found.pieces)


def _is_only_context(found: Found, turn_lines: Sequence[int]) -> bool:
    """Say whether this is only context: empty deltas, a vague message or an earlier turn."""
    first = found.pieces[0]
    if first.kind != "message":
        return first.kind == "delta" and not any(_texts(found.stream))
    after = bisect_left(turn_lines, found.lines.start)
    is_answered = after < len(turn_lines) and turn_lines[after] <= found.lines.stop + 1
    is_plain_turn = not (first.shape.shows_finish or first.shape.value["delta"].get("tool_calls"))
    return first.shape.is_vague or (is_answered and is_plain_turn)


def _with_requests(everything: list[Found], requests: list[Piece]) -> list[Found]:
    """A request goes with the next stream or reply, unless another request comes between them."""
    requests = [piece for piece in requests if not (piece.is_damaged or piece.is_shortened)]
    result = list(everything)
    for is_streamed in (True, False):
        own = [p for p in requests if (p.shape.value.get("stream") is True) == is_streamed]
        takers = [n for n, found in enumerate(result) if found.stream.is_streamed == is_streamed]
        starts, taken = [piece.lines.start for piece in own], 0
        for n in takers:
            stream, pieces = result[n]
            before = bisect_right(starts, result[n].lines.start)
            if before - taken == 1 or len(own) == len(takers) == 1:
                body = DIALECTS[stream.dialect].as_chat(own[taken].shape.value)
                result[n] = Found(replace(stream, request=Request(body)), pieces)
            taken = before
    return result


def with_twins(everything: list[Found]) -> list[Found]:
    """Make one of a stream and a non-streamed reply, if the text has just those two."""
    streams = [found for found in everything if found.stream.is_streamed]
    if len(everything) != 2 or len(streams) != 1 or not any(streams[0].stream.by_choice.values()):
        return everything
    [(stream, pieces)], [reply] = streams, [f for f in everything if not f.stream.is_streamed]
    twin = reply.stream
    if stream.model and twin.model and stream.model != twin.model:
        return everything
    is_whole_message = twin.form == "reply" or reply.pieces[0].shape.wrapping > 0
    stream = replace(
        stream,
        twin=twin.chunks[0] if is_whole_message else None,
        pasted_twin=twin,
        unread_lines=[*stream.unread_lines, *twin.unread_lines],
    )
    if twin.has_gap:
        stream = leaving_unchecked(stream, "the non-streamed reply is shortened", "twin-mismatch")
    return [Found(stream, sorted([*pieces, *reply.pieces], key=lambda piece: piece.lines.start))]
