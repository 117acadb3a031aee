"""The reply as the client had it at some chunk, with leaked and lost text marked in place."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from rich.text import Text

from streamcheck.judge.evidence import Evidence
from streamcheck.model.reply import CHANNELS, Channel, Track
from streamcheck.model.wording import shorten, visible
from streamcheck.views.cells import FAULT
from streamcheck.views.marks import wrongly_sent

_TAIL = 1500
_MOST_CALLS = 20


class _Fault(NamedTuple):
    """A range of a channel's text that is wrong, or a place in it where text is lost."""

    end: int
    start: int
    lost: str = ""
    chunk: int = 0


class ReplySoFar:
    def __init__(self, evidence: Evidence) -> None:
        self._reply = evidence.reply
        self._faults: dict[Channel, list[_Fault]] = {channel: [] for channel in CHANNELS}
        if not (account := evidence.account):
            return
        for channel, start, end in wrongly_sent(account):
            self._faults[channel].append(_Fault(end, start))
        for channel, faults in self._faults.items():
            matches = [match for match in account.matches if match.channel == channel]
            for gap in (gap for gap in account.gaps if gap.span.channel == channel):
                before = bisect_right(matches, gap.start, key=lambda match: match.end)
                last = matches[before - 1] if before else None
                at = last.at + last.end - last.start if last else 0
                faults.append(
                    _Fault(at, at, account.text(gap), account.generation.chunk_releasing(gap.start))
                )
            faults.sort()

    def at(self, chunk: int) -> Text:
        lines = []
        for channel in CHANNELS:
            if text := _so_far(self._reply.tracks[channel], self._faults[channel], chunk):
                lines.append(Text.assemble((f"{channel}  ", "dim"), text))
        calls = self._reply.calls[: bisect_right(self._reply.calls, chunk, key=lambda c: c.chunk)]
        for call in calls[-_MOST_CALLS:]:
            name = (shorten(call.name), "bold")
            lines.append(
                Text.assemble(("call  ", "dim"), name, " ", _so_far(call.arguments, [], chunk))
            )
        return Text("\n").join(lines) or Text("nothing yet", "dim")


def _so_far(track: Track, faults: list[_Fault], chunk: int) -> Text:
    count = bisect_right(track.chunks, chunk)
    end = track.starts[count] if count < len(track.starts) else track.length
    start = max(end - _TAIL, 0)
    return Text.assemble("…" if start else "", *_marked(track.text, start, end, faults, chunk))


def _marked(
    text: str, at: int, end: int, faults: list[_Fault], chunk: int
) -> Iterator[tuple[str, str]]:
    """The brackets say without colour what the styles say with it."""
    for n in range(bisect_left(faults, at, key=lambda fault: fault.end), len(faults)):
        fault = faults[n]
        if fault.start > end or (fault.start == end and not fault.lost) or fault.chunk > chunk:
            break
        yield visible(text[at : fault.start]), ""
        if fault.lost:
            yield f"⟦lost {shorten(fault.lost, 200)}⟧", "bold red reverse"
        else:
            yield f"⟪{visible(text[max(at, fault.start) : min(fault.end, end)])}⟫", FAULT
        at = max(at, min(fault.end, end))
    yield visible(text[at:end]), ""
