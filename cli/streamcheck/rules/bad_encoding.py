import re

from streamcheck.judge.evidence import Evidence
from streamcheck.model.wording import count, quote
from streamcheck.rules.rule import Hit, Rule, Verdicts
from streamcheck_parsers.reference.quoting import unquoted

_MARK = "\ufffd"
_CAUSE = "the server probably decoded a character's tokens one at a time"
_UNDECODED = {
    r"[a-z,.]Ġ[a-z]+|(?<![\w｜])▁\w+▁\w+(?![\w｜])|(?:<0x[0-9A-F]{2}>){2}": (
        "the server sends tokens as its vocabulary spells them, so its tokenizer is set up wrongly"
    ),
    r"Ã[\xa1-\xbf]|â€[™œ”“]|ðŸ.": "UTF-8 was read as another encoding, by the server or in saving",
}


def check(evidence: Evidence) -> Verdicts:
    stream, reply = evidence.stream, evidence.reply
    tracks = [*reply.tracks.items(), *(("arguments", call.arguments) for call in reply.calls)]
    if not evidence.account:
        yield from _undecoded(evidence)
    marked = [(where, track) for where, track in tracks if _MARK in track.text]
    # After bytes that are not UTF-8 the marks are of our own making, and a flaw says why.
    if not marked or RULE.name in stream.flaws:
        return
    held = _held_by_tokens(evidence)
    last = max(track.chunks[-1] for _, track in tracks if track.chunks)
    found = []
    for where, track in marked:
        # The limit may fall inside a character, and what there is of it ends the reply.
        is_cut = evidence.cut and track.chunks[-1] == last
        text = track.text.rstrip(_MARK) if is_cut else track.text
        if (at := text.find(_MARK)) >= 0:
            around = quote(text[max(at - 12, 0) : at + 8])
            found.append((track.chunk_at(at), text.count(_MARK), f"the {where}, at {around}"))
    sent = sum(number for _, number, _ in found)
    if sent <= (held or 0) or (held is None and _MARK in repr(evidence.request.body)):
        return
    chunk, _, place = min(found)
    marks = f"{count(sent, 'replacement character')} (U+FFFD)"
    if held is None:
        message = f"{marks} in {place}: {_CAUSE}, unless the model wrote it so"
        yield Hit("warning", chunk, message)
    else:
        yield Hit("error", chunk, f"{marks} in {place}, and the tokens hold {held:,}: {_CAUSE}")


def _undecoded(evidence: Evidence) -> Verdicts:
    for channel, track in evidence.reply.tracks.items():
        for pattern, cause in (
            _UNDECODED.items() if not track.text.isascii() or "<0x" in track.text else ()
        ):
            if found := next(unquoted(re.compile(pattern), track.text), None):
                message = f"the {channel} has {quote(found[0])}: {cause}"
                yield Hit("warning", track.chunk_at(found.start()), message)


def _held_by_tokens(evidence: Evidence) -> int | None:
    """Count the marks that the tokens themselves spell, if they are known."""
    stream, index = evidence.stream, evidence.reply.index
    ids = stream.ids_of(index)
    if ids and not stream.tokens.unknown(ids):
        return None if stream.excerpt else stream.tokens.decode(ids).count(_MARK)
    tokens = [token for part in stream.choices[index] for token in part.logprobs or ()]
    spelled = b"".join(token.data or b"" for token in tokens).decode(errors="replace")
    # A mark in logprobs proves nothing: some servers put one there for each part of a character.
    is_whole = bool(tokens) and len(tokens) + 1 >= (stream.completion_tokens or len(tokens) + 2)
    return 0 if is_whole and _MARK not in spelled else None


RULE = Rule(
    "bad-encoding",
    "Invalid UTF-8, or U+FFFD that the tokens do not hold.",
    """\
Many characters take several tokens. A server that decodes those one at a time sends U+FFFD, the
replacement character, or bytes that are not UTF-8, or half of a surrogate pair.

Those are errors, except that without the tokens U+FFFD is a warning, since the model may have
written it. It is healthy where the token limit fell inside a character.

Without tokens, `Ġ` or `▁` for a space, `<0xF0>` for a byte and text such as `Ã©` are warnings
too.""",
    check,
)
