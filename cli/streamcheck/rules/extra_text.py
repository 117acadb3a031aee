from itertools import pairwise

from streamcheck.judge.evidence import Evidence
from streamcheck.model.reply import Track
from streamcheck.model.wording import quote, shorten
from streamcheck.rules.rule import Hit, Rule, Skip, Verdicts
from streamcheck.rules.sightings import pattern_of, special_tokens

_NEARBY = 1000
_TELLING_LETTERS = 4
_TELLING_WORDS = 3


def check(evidence: Evidence) -> Verdicts:
    account = evidence.account
    if not account:
        yield Skip(evidence.gap)
        yield from _restated(evidence)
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
        yield Hit(
            "error", track.chunk_at(at), message, evidence.cause(near, near), place=f"the {channel}"
        )
    # A call that the model garbled may have swallowed the next, for us but not for the server.
    if all(call.well_formed for call in account.truth.calls):
        for call in account.invented:
            message = f"the call to {shorten(call.name)} is one more than the model made"
            yield Hit("error", call.chunk, message)


def _restated(evidence: Evidence) -> Verdicts:
    reply = evidence.reply
    for channel, track in reply.tracks.items():
        if start := _restating(track):
            message = f"a delta restates the {channel} so far, {quote(track.text[:start])}"
            cause = "the server sends its whole buffer where it should send what is new"
            yield Hit("warning", track.chunk_at(start), f"{message}: {cause}")
    thought = reply.reasoning.strip()
    if len(thought.split()) >= _TELLING_WORDS and (at := reply.content.find(thought)) >= 0:
        message = f"the content repeats all the reasoning, {quote(thought)}"
        cause = "a parser that sees no end of the reasoning may send it again at the finish"
        yield Hit("warning", reply.tracks["content"].chunk_at(at), f"{message}: {cause}")


def _restating(track: Track) -> int | None:
    """Find a delta that starts with all the text before it. A model may write one word twice."""
    text, edges = track.text, [*track.starts, track.length]
    for n, (start, end) in enumerate(pairwise(edges)):
        if n and end >= 2 * start and text.startswith(text[:start], start):
            before, again = text[:start], text.startswith(text[start:end], end)
            grows = end > 2 * start
            is_telling = len(set(filter(str.isalnum, before))) >= _TELLING_LETTERS
            if (grows and again and before.isalnum()) or (is_telling and (grows or not again)):
                return start
    return None


RULE = Rule(
    "extra-text",
    "Text or a call was repeated or invented.",
    """\
An error when a delta holds text that the tokens do not, or holds it a second time. A parser that
sends its buffer again after a marker does this. So does one that sends a call which the reasoning
only drafted.

Added whitespace beside a marker is healthy.

Without tokens, a warning when a delta restates all the text before it, or the content repeats all
the reasoning.""",
    check,
)
