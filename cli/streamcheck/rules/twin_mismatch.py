"""The rule that compares a stream with its twin: the non-streamed reply to the same request."""

from collections.abc import Iterator, Sequence

from streamcheck.model.arguments import json_object
from streamcheck.model.finding import Finding
from streamcheck.model.message import Message, message
from streamcheck.model.output import Output
from streamcheck.model.stream import Stream
from streamcheck.model.wording import common_prefix_length
from streamcheck.rules.evidence import NOT_FINISHED, Evidence, Sender
from streamcheck.rules.rule import Results, Rule
from streamcheck.rules.wrong_arguments import first_difference

NO_TWIN = Message("there is no non-streamed reply to compare with: capture with --twin")
_SHORTEST_TELLING_PREFIX = 8
"""One sample may be "1" and another "12"."""


def check(evidence: Evidence) -> Results:
    stream, output = evidence.stream, evidence.output
    if not stream:  # Where a parser's twin is run, `compare_parsed` takes the place of this.
        yield RULE.skipped("the parser's non-streaming path was not run, or it has none")
        return
    chunk = stream.twin
    deltas = [sent for sent in chunk.choices if sent.choice == output.choice] if chunk else []
    if chunk and (failure := chunk.error or chunk.unreadable):
        yield RULE.skipped(message("the non-streamed request failed: $why", 120, why=failure))
    elif not deltas:
        yield RULE.skipped(NO_TWIN)
    elif stream.has_gap or (stream.is_excerpt and stream.form == "chunks"):
        yield RULE.skipped("this is an excerpt")
    elif not output.finished:
        yield RULE.skipped(NOT_FINISHED)
    elif not _is_same_generation(stream, evidence.token_ids, deltas[0].token_ids):
        yield RULE.skipped(
            "the model may have generated another reply the second time: "
            "capture with --temperature 0"
        )
        if not (evidence.is_incomplete or output.is_refusal or stream.request.stop_strings):
            yield from _truncated_inside_word(output, Output(output.choice, deltas))
    else:
        twin = Output(output.choice, deltas)
        yield from _compare_text(output, twin)
        yield from _compare_calls_and_finish(output, twin)


def compare_parsed(output: Output, twin: Output) -> Iterator[Finding]:
    """Compare what one parser makes of the same tokens with streaming and without.

    A parser may trim whitespace next to a marker, and its two paths need not agree on that.
    """
    differing = [
        channel
        for channel, sent in output.channels.items()
        if "".join(sent.text.split()) != "".join(twin.channels[channel].text.split())
    ]
    yield from (each for each in _compare_text(output, twin) if each.channel in differing)
    yield from _compare_calls(output, twin)


def _is_same_generation(stream: Stream, ids: Sequence[int], twin_ids: Sequence[int] | None) -> bool:
    if not (ids and twin_ids):
        return stream.request.body.get("temperature") == 0
    # A server that drops chunks drops their IDs, so the stream's may be a subsequence.
    has_dropped_ids = len(ids) < (stream.completion_tokens or 0) == len(twin_ids)
    remaining = iter(twin_ids)
    return ids == twin_ids or (has_dropped_ids and all(each in remaining for each in ids))


def _truncated_inside_word(output: Output, twin: Output) -> Results:
    """Another sample may well be shorter, but it does not agree up to the middle of a word."""
    for channel, sent in output.channels.items():
        streamed, whole = sent.text.strip(), twin.channels[channel].text.strip()
        end = len(streamed)
        is_prefix = _SHORTEST_TELLING_PREFIX <= end < len(whole) and whole.startswith(streamed)
        if is_prefix and whole[end - 1 : end + 1].isalnum():
            text = (
                f'the {channel} ends inside a word, at "$streamed", where the non-streamed reply '
                'goes on with "$rest": the end was probably buffered and never sent'
            )
            quoted = message(text, streamed=streamed[-20:], rest=whole[end : end + 20])
            yield RULE.warning(sent.chunks[-1], quoted, channel=channel)


def _compare_text(output: Output, twin: Output) -> Iterator[Finding]:
    for channel, sent in output.channels.items():
        streamed, whole = sent.text.strip(), twin.channels[channel].text.strip()
        if streamed.split() != whole.split():
            at = common_prefix_length(streamed, whole)
            offset = min(sent.text.index(streamed) + at, len(sent.text) - 1)
            around = slice(max(at - 10, 0), at + 20)
            text = f'the {channel} has "$streamed" where the non-streamed reply has "$whole"'
            yield RULE.warning(
                sent.chunk_at(offset) if streamed else output.last_chunk,
                message(text, streamed=streamed[around], whole=whole[around]),
                channel=channel,
                place=f"the {channel}",
            )


def _compare_calls(output: Output, twin: Output) -> Iterator[Finding]:
    if first_difference(_parsed_calls(output), _parsed_calls(twin)):
        calls = ", ".join(f"{c.name}({c.arguments.text})" for c in twin.calls) or Message("none")
        text = message("the non-streamed reply has other calls: $calls", 120, calls=calls)
        yield RULE.warning(output.calls[0].chunk if output.calls else output.last_chunk, text)


def _compare_calls_and_finish(output: Output, twin: Output) -> Results:
    if found := list(_compare_calls(output, twin)):
        yield from found
    elif twin.finish_reason and twin.finish_reason != output.finish_reason:
        text = message(
            'the stream finishes with "$streamed", and the non-streamed reply with "$whole"',
            streamed=output.finish_reason or "",
            whole=twin.finish_reason,
        )
        yield RULE.warning(output.last_chunk, text)


def _parsed_calls(output: Output) -> list[list[object]]:
    texts = [(call.name, call.arguments.text or "{}") for call in output.calls]
    return [[name, text if (value := json_object(text)) is None else value] for name, text in texts]


RULE = Rule(
    "twin-mismatch",
    "The non-streamed reply to the same request differs from the stream.",
    """\
It is a warning. `capture --twin` sends the request a second time without streaming, and that reply,
the twin, takes another path through the server's parsers. Either of the two can be the wrong one.

Their text, calls and finish reasons are compared, ignoring the amount of whitespace between words.
That is done only if they have the same token IDs or, where there are no IDs, if the temperature is
0. At any temperature, it is reported if the stream's text is the start of the twin's, and ends
inside a word. For a saved stream, paste the twin into the same file, or put it beside that as
`NAME.twin.json`.

`replay` and `sweep` get the twin from the parser's own non-streaming path, and judge it by the
other rules too. Those findings start with "without streaming". In a sweep the difference is a
fault, unless the stream has an error of its own.""",
    check,
    symptom="the stream differs from the non-streamed reply",
    senders=(Sender.SERVER, Sender.PARSER),
)
