"""The rule for text and calls that the model did not generate, or that were sent twice."""

from itertools import pairwise

from streamcheck.diff.calls import call_at
from streamcheck.model.message import message
from streamcheck.model.output import Output, StreamedText
from streamcheck.rules.evidence import Evidence
from streamcheck.rules.marker_search import own_markup_pattern
from streamcheck.rules.rule import Results, Rule

_SEARCH_DISTANCE = 1000
"""How far around extra text the generated text is searched for an original."""
_FEWEST_DISTINCT_LETTERS = 4
_FEWEST_WORDS = 3
"""Shorter text than these two limits may be repeated by chance."""


def check(evidence: Evidence) -> Results:
    diff = evidence.diff
    if not diff:
        yield RULE.skipped(evidence.no_diff_reason)
        yield from _repeats(evidence.output)
        return
    markup, generated = own_markup_pattern(evidence), diff.steps.generation.text
    for channel, start, end, near in diff.extra_text:
        sent = evidence.output.channels[channel]
        text = sent.text[start:end]
        words = text.strip()
        if words and not markup.sub("", text).strip():
            continue  # It is only markers, which `marker-leak` reports.
        nearby = max(near - len(text) - _SEARCH_DISTANCE, 0), near + _SEARCH_DISTANCE
        if len(words) < 2 or (original := generated.find(words, *nearby)) < 0:
            problem = "is not in the tokens"
        elif call_at(original, diff.expected.calls):
            problem = "is part of a call"
        else:
            problem = "was sent twice"
        yield RULE.error(
            sent.chunk_at(start),
            message(f'{channel} "$text" {problem}', text=text),
            channel=channel,
            place=f"the {channel}",
            cause_chunk=diff.cause_of_extra_text(near, sent.chunk_at(start)),
        )
    # After a malformed call, the server may have found a call that the reference parser missed.
    if all(call.well_formed for call in diff.expected.calls):
        for call in diff.extra_calls:
            extra = message("the call to $name is one more than the model made", name=call.name)
            yield RULE.error(call.chunk, extra)


def _repeats(output: Output) -> Results:
    """Find the two kinds of repetition that can be recognised without the tokens."""
    for channel, sent in output.channels.items():
        if start := _start_of_cumulative_delta(sent):
            text = (
                f'a delta repeats all the {channel} so far, "$text": '
                "the server sends its whole buffer instead of only the new text"
            )
            repeat = message(text, text=sent.text[:start])
            yield RULE.warning(sent.chunk_at(start), repeat, channel=channel)
    reasoning = output.reasoning.strip()
    if len(reasoning.split()) >= _FEWEST_WORDS and (at := output.content.find(reasoning)) >= 0:
        text = (
            'the content repeats all the reasoning, "$text": a parser that never sees the '
            "reasoning end may send it again at the finish"
        )
        chunk = output.channels["content"].chunk_at(at)
        yield RULE.warning(chunk, message(text, text=reasoning), channel="content")


def _start_of_cumulative_delta(sent: StreamedText) -> int | None:
    """Find a delta that starts with all the text before it.

    A model may really write one word twice. So the repeat counts only if the deltas keep growing
    in that way, or if the text is too varied to be repeated by chance.
    """
    text = sent.text
    for start, end in pairwise([*sent.starts[1:], len(text)]):
        if end >= 2 * start and text.startswith(text[:start], start):
            before, grows = text[:start], end > 2 * start
            happens_again = text.startswith(text[start:end], end)
            is_varied = len(set(filter(str.isalnum, before))) >= _FEWEST_DISTINCT_LETTERS
            if grows and happens_again and before.isalnum():
                return start
            if is_varied and (grows or not happens_again):
                return start
    return None


RULE = Rule(
    "extra-text",
    "Text or a tool call was sent twice, or was never generated.",
    """\
It is an error when a delta has text that the tokens do not have, or has it a second time. This
happens when a parser sends its buffer again after a marker, or sends a call that the reasoning only
drafted. Added whitespace next to a marker is not reported.

If the tokens are not known, it is a warning when a delta repeats all the text before it, or when
the content repeats all the reasoning.""",
    check,
    symptom="the reply has text twice, or text that was not generated",
    needs_whole_stream=True,
)
