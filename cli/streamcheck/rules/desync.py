from streamcheck.judge.evidence import NO_REQUEST, Evidence
from streamcheck.model.wording import count, quote
from streamcheck.rules.rule import Hit, Rule, Skip, Verdicts


def check(evidence: Evidence) -> Verdicts:
    account, request = evidence.account, evidence.request
    if not account:
        yield Skip(evidence.gap)
        return
    if not request.known:
        yield Skip(NO_REQUEST)
    for desync in evidence.desyncs:
        marker = account.text(desync.marker)
        if desync.lags:
            stop = quote(max(request.stops, key=len))
            held = count(request.hold_back, "character")
            message = f"{marker} arrived as an ID before its text: stop {stop} holds back {held}"
        else:
            tokens = len(account.generation.ids[desync.step])
            message = (
                f"{marker} shares its step with other text: {tokens} tokens came at once, as under "
                "a stream interval, speculative decoding or load"
            )
        yield Hit("note", desync.chunk, message)


RULE = Rule(
    "desync",
    "Text lags its token IDs across a marker, or one step spans a boundary.",
    """\
Always a note: the stream is legal, and a right parser copes. It is listed because most leaks and
losses start here, and their `cause_chunk` points to it.

With a stop string, vLLM holds back one character less than the longest stop, but passes the IDs on
at once. A parser that switches channel on the ID of `</think>` then does so while the reasoning's
last characters and the marker's own text are still to come. Under `--stream-interval`, speculative
decoding or load, one step can hold the text on both sides of a marker.

To avoid the lag, drop the stop string or send `include_stop_str_in_output: true`. To cure it, have
the parser go by the text.""",
    check,
)
