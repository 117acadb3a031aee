"""The rule for a long wait between two chunks."""

from operator import sub

from streamcheck.model.inputs import StepRecording
from streamcheck.model.steps import Steps
from streamcheck.model.stream import Stream
from streamcheck.model.wording import count
from streamcheck.rules.evidence import Evidence
from streamcheck.rules.rule import Results, Rule

_SHORTEST_STALL_SECONDS = 5
_TIMES_THE_MEDIAN = 10
_CHUNKS_IN_BURST = 20
"""This many chunks do not arrive at the same moment by chance."""
_FEWEST_HELD_STEPS = 5


def check(evidence: Evidence) -> Results:
    source = evidence.loaded
    if not source and evidence.steps:
        yield from _held_until_finish(evidence, evidence.steps)
    if not (source and evidence.is_first_choice):
        return
    arrivals = source.chunks if isinstance(source, Stream) else source.steps
    if not arrivals:
        return
    if arrivals[0].at is None:
        yield RULE.skipped("the chunks have no times: record the stream with capture or proxy")
        return
    times = [arrival.at or 0 for arrival in arrivals]
    longest = max(map(sub, times, [0, *times]))
    if longest < _SHORTEST_STALL_SECONDS:
        return
    waits = list(map(sub, times, [0, *times]))
    median = sorted(waits)[(len(waits) - 1) // 2]
    threshold = max(_SHORTEST_STALL_SECONDS, _TIMES_THE_MEDIAN * median)
    stalls = sum(wait >= threshold for wait in waits)
    if not stalls:
        return
    index = waits.index(longest)
    if len(times) - index >= _CHUNKS_IN_BURST and times[-1] - times[index] < longest / 1000:
        cause = "all the rest came at once, so a proxy is probably buffering the stream"
    elif not _has_text_in_first(source, index):
        cause = "the request was queued, the prompt is long, or the reasoning is hidden"
    else:
        cause = "the server was busy, or its parser was buffering text"
    others = f", and there were also {count(stalls - 1, 'shorter stall')}" if stalls > 1 else ""
    text = f"nothing came for {longest:,.1f} s before this chunk{others}: {cause}"
    yield RULE.note(arrivals[index].number, text)


def _held_until_finish(evidence: Evidence, steps: Steps) -> Results:
    """A replayed parser has no times, but it may send nothing for most of the reply's steps."""
    output = evidence.output
    text = output.reasoning + output.content
    if output.crash or any(any(sent.delta) for sent in output.deltas[:-1]):
        return
    # Many parsers send a call only when it is whole, and JSON could be a call until it ends.
    if text.lstrip().startswith(("{", "[")) or evidence.request.is_set("stream_reasoning", False):
        return
    pieces = [step.text.strip() for step in steps.items[:-1]]
    held = sum(piece in text for piece in pieces if any(map(str.isalpha, piece)))
    if held >= _FEWEST_HELD_STEPS:
        yield RULE.warning(
            output.last_chunk,
            f"the parser sent nothing for {len(pieces):,} steps, and then the whole reply at the "
            "finish: the client sees no streaming",
        )


def _has_text_in_first(source: Stream | StepRecording, chunk_count: int) -> bool:
    if isinstance(source, StepRecording):
        return any(recorded.step.text for recorded in source.steps[:chunk_count])
    return any(any(sent.delta) for chunk in source.chunks[:chunk_count] for sent in chunk.choices)


RULE = Rule(
    "stall",
    "There was a long wait for a chunk, or a parser held the whole reply back.",
    f"""\
Clients and proxies time out on long waits. The longest wait gets a note if it is at least
{_SHORTEST_STALL_SECONDS} seconds and {_TIMES_THE_MEDIAN} times the median wait. Only a recording \
has the times that this needs.

For a replayed parser, it is a warning if nothing is sent before the last step although the reply
has text. A reply that is only tool calls or JSON may be held until it is whole.""",
    check,
)
