from streamcheck.judge.evidence import Evidence
from streamcheck.model.wording import quote, shorten
from streamcheck.rules.rule import Hit, Rule, Skip, Verdicts
from streamcheck.rules.sightings import pattern_of, special_tokens

_NEARBY = 1000


def check(evidence: Evidence) -> Verdicts:
    account = evidence.account
    if not account:
        yield Skip(evidence.gap)
        return
    markers = pattern_of({*evidence.setup.markers, *special_tokens(evidence)})
    for channel, at, end, near in account.extras:
        track = evidence.reply.tracks[channel]
        text = track.text[at:end]
        if text.strip() and not markers.sub("", text).strip():
            continue  # That is a marker-leak.
        earlier = account.generation.text[max(near - len(text) - _NEARBY, 0) : near + _NEARBY]
        how = (
            "was sent twice"
            if len(text.strip()) > 1 and text.strip() in earlier
            else "is not in the tokens"
        )
        message = f"{channel} {quote(text)} {how}"
        yield Hit("error", track.chunk_at(at), message, evidence.cause(near, near), at=near)
    # A call that the model garbled may have swallowed the next, for us but not for the server.
    if all(call.well_formed for call in account.truth.calls):
        for call in account.invented:
            message = f"the call to {shorten(call.name)} is one more than the model made"
            yield Hit("error", call.chunk, message)


RULE = Rule(
    "extra-text",
    "Text or a call was repeated or invented.",
    """\
An error when a delta holds text that the tokens do not, or holds it a second time. A parser that
sends its buffer again after a marker does this. So does one that sends a call which the reasoning
only drafted.

Added whitespace beside a marker is healthy.""",
    check,
)
