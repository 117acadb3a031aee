"""The rule that points out the steps that are hard for a parser."""

from streamcheck.model.message import message
from streamcheck.model.wording import count
from streamcheck.rules.evidence import NO_REQUEST, Evidence, Sender
from streamcheck.rules.rule import Results, Rule


def check(evidence: Evidence) -> Results:
    diff, request = evidence.diff, evidence.request
    if not diff:
        yield RULE.skipped(evidence.no_diff_reason)
        return
    if not request.known:
        yield RULE.skipped(NO_REQUEST)
    stop = max(request.stop_strings, key=len, default="")
    for desync in diff.desyncs:
        if not desync.text_lags:
            text = (
                f"$marker shares its step with other text: {diff.steps.token_count(desync.step)} "
                "tokens came at once, as under a stream interval, speculative decoding or load"
            )
        elif diff.steps.hold_back:
            held = count(diff.steps.hold_back, "character")
            text = f'$marker arrived as an ID before its text: stop "$stop" holds back {held}'
        else:
            text = "$marker arrived as an ID before its text"
        yield RULE.note(desync.chunk, message(text, marker=diff.text(desync.marker), stop=stop))


RULE = Rule(
    "desync",
    "A marker's text reaches the parser after its token ID, or shares a step with other text.",
    """\
This is always a note: the steps are legal, and a correct parser copes with them. It is listed
because most leaks and losses start at such a step, and their `cause_chunk` points to it.

With a stop string, vLLM holds back one character less than the longest stop string, but passes the
token IDs on at once. A parser that switches channel on the ID of `</think>` then switches while the
last characters of the reasoning, and the marker's own text, are still to come. Under
`--stream-interval`, speculative decoding or load, one step can hold the text on both sides of a
marker. SGLang holds no characters back, but a stop string makes its tokens share a step too.

To avoid the lag, remove the stop string or send `include_stop_str_in_output: true`. To fix the
parser, make it switch on the text and not on the ID.""",
    check,
    senders=(Sender.SERVER, Sender.PARSER),
)
