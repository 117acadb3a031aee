"""The rule for characters that were damaged in decoding."""

import re

from streamcheck.model.cause import Cause
from streamcheck.model.message import message
from streamcheck.model.output import StreamedText
from streamcheck.model.wording import count
from streamcheck.rules.evidence import Evidence
from streamcheck.rules.rule import Results, Rule
from streamcheck_parsers.reference.markdown_code import matches_outside_code

_REPLACEMENT = "\ufffd"
_CAUSE = "the server probably decoded a character's tokens one at a time"
_CAUSE_BY_PATTERN = {
    r"[a-z,.]Ġ[a-z]+|(?<![\w｜])▁\w+▁\w+(?![\w｜])|(?:<0x[0-9A-F]{2}>){2}": (
        "the server sends raw vocabulary entries instead of decoding them, "
        "so its tokenizer is configured wrongly"
    ),
    r"Ã[\xa1-\xbf]|â€[™œ”“]|ðŸ.": (
        "UTF-8 was read as another encoding, by the server or when the stream was saved"
    ),
}


def check(evidence: Evidence) -> Results:
    if not evidence.diff:
        yield from _wrongly_decoded(evidence)
    # If an event was not UTF-8, we put the U+FFFD there ourselves, and the decoder reports it.
    if not (evidence.stream and evidence.stream.decoder_findings(RULE.name)):
        yield from _replacement_characters(evidence)


def _wrongly_decoded(evidence: Evidence) -> Results:
    for channel, sent in evidence.output.channels.items():
        if sent.text.isascii() and "<0x" not in sent.text:
            continue
        for pattern, cause in _CAUSE_BY_PATTERN.items():
            if found := next(matches_outside_code(re.compile(pattern), sent.text), None):
                text = message(f'the {channel} has "$text": {cause}', text=found[0])
                yield RULE.warning(sent.chunk_at(found.start()), text, channel=channel)


def _replacement_characters(evidence: Evidence) -> Results:
    output = evidence.output
    fields: list[tuple[str, StreamedText]] = [*output.channels.items()]
    fields += [("arguments", call.arguments) for call in output.calls]
    last_chunk = output.last_chunk_with_text
    firsts, total = [], 0
    for name, sent in fields:
        text = sent.text
        # The token limit may fall inside a character, whose start then ends the reply.
        if evidence.hit_token_limit and sent.chunks and sent.chunks[-1] == last_chunk:
            text = text.rstrip(_REPLACEMENT)
        if (at := text.find(_REPLACEMENT)) >= 0:
            firsts.append((sent.chunk_at(at), name, text[max(at - 12, 0) : at + 8]))
            total += text.count(_REPLACEMENT)
    if not total:
        return
    generated = _count_in_tokens(evidence)
    chunk, name, around = min(firsts)
    found = f'{count(total, "replacement character")} (U+FFFD), the first in the {name} at "$text"'
    if generated is None and _REPLACEMENT not in repr(evidence.request.body):
        text = f"{found}: {_CAUSE}, unless the model itself generated U+FFFD"
        yield RULE.warning(chunk, message(text, text=around))
    elif generated is not None and total > generated:
        text = f"{found}, while the tokens have {generated:,}: {_CAUSE}"
        yield RULE.error(chunk, message(text, text=around))


def _count_in_tokens(evidence: Evidence) -> int | None:
    """Count the U+FFFD in the generated text, or return None if that text is not known."""
    ids, table = evidence.token_ids, evidence.table
    if ids and not table.unknown(ids):
        return None if evidence.is_excerpt else table.decode(ids).count(_REPLACEMENT)
    logprobs = [token for sent in evidence.output.deltas for token in sent.logprobs or ()]
    usage = evidence.stream.completion_tokens if evidence.stream else None
    if not (logprobs and usage and len(logprobs) >= usage - 1):  # The stop token may have none.
        return None
    # U+FFFD in logprobs proves nothing, as some servers put it there for each part of a character.
    text = b"".join(token.data or b"" for token in logprobs).decode(errors="replace")
    return None if _REPLACEMENT in text else 0


RULE = Rule(
    "bad-encoding",
    "An event is not valid UTF-8, or the text has a U+FFFD that the tokens do not have.",
    """\
Many characters take several tokens. A server that decodes those tokens one at a time sends U+FFFD
(the replacement character), or bytes that are not UTF-8, or half of a surrogate pair.

Each of these is an error. If the tokens are not known, U+FFFD is only a warning, since the model
may have generated it. It is not reported where the token limit fell inside a character.

If the tokens are not known, these are warnings too: `Ġ` or `▁` in place of a space, `<0xF0>` in
place of a byte, and text such as `Ã©`.""",
    check,
    symptom="characters are garbled",
    cause=Cause.DECODING,
)
