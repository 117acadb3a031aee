from operator import sub

from streamcheck.judge.evidence import Evidence
from streamcheck.model.wording import count
from streamcheck.rules.rule import Hit, Rule, Skip, Verdicts

_SECONDS = 5
_TIMES_THE_USUAL = 10
_BURST = 20
"""So many chunks do not arrive together by chance."""


def check(evidence: Evidence) -> Verdicts:
    stream = evidence.stream
    if not stream.is_first(evidence.reply.index) or not stream.chunks:
        return
    if stream.chunks[0].at is None:
        yield Skip("no times: record the stream with capture or proxy")
        return
    times = [chunk.at or 0 for chunk in stream.chunks]
    gaps = list(map(sub, times, [0, *times]))
    longest = max(gaps)
    if longest < _SECONDS:
        return
    least = max(_SECONDS, _TIMES_THE_USUAL * sorted(gaps)[(len(gaps) - 1) // 2])
    stalls = sum(gap >= least for gap in gaps)
    if not stalls:
        return
    place = gaps.index(longest)
    if len(times) - place >= _BURST and times[-1] - times[place] < longest / 1000:
        cause = "all the rest came at once, so a proxy is probably buffering the stream"
    elif not any(any(part.delta) for chunk in stream.chunks[:place] for part in chunk.parts):
        cause = "the request was queued, the prompt is long, or the reasoning is hidden"
    else:
        cause = "the server was busy, or its parser held text back"
    others = f", and {count(stalls - 1, 'shorter stall')} besides" if stalls > 1 else ""
    message = f"nothing came for {longest:,.1f} s before this chunk{others}: {cause}"
    yield Hit("note", stream.chunks[place].number, message)


RULE = Rule(
    "stall",
    "A long gap between chunks.",
    f"""\
A note on the longest gap, if it is at least {_SECONDS} seconds and {_TIMES_THE_USUAL} times the \
usual one. Clients and
proxies time out on such gaps. Only a recording has the times.""",
    check,
    server_only=True,
)
