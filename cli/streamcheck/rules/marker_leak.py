import re
from itertools import groupby

from streamcheck.judge.account import Account
from streamcheck.judge.evidence import Evidence
from streamcheck.judge.report import Severity
from streamcheck.judge.truth import Role
from streamcheck.model.wording import quote, shorten
from streamcheck.rules.rule import Hit, Rule, Verdicts
from streamcheck.rules.sightings import all_markers, families, pattern_of, sightings, special_tokens

_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"?', re.DOTALL)
_TELLING = 4
"""A shorter fragment of a marker can be ordinary text."""


def check(evidence: Evidence) -> Verdicts:
    if evidence.account:
        yield from _against_tokens(evidence, evidence.account)
    else:
        yield from _whole_markers(evidence)
        yield from _fragments(evidence)
    yield from _in_calls(evidence)


def _describe(leaked: str, marker: str) -> str:
    if leaked == marker:
        return shorten(marker)
    part = "head" if marker.startswith(leaked) else "tail" if marker.endswith(leaked) else "middle"
    return f"{quote(leaked)}, the {part} of {shorten(marker)},"


def _against_tokens(evidence: Evidence, account: Account) -> Verdicts:
    tracks = evidence.reply.tracks
    # The markup of a call that the model cut or garbled has nowhere better to go.
    garbled = [call for call in account.undelivered if not call.well_formed]
    sent = account.sent(Role.MARKER, Role.STRAY, Role.SPECIAL)
    for (span, channel), group in groupby(sent, key=lambda match: (match.span, match.channel)):
        matches = list(group)
        what = _describe("".join(map(account.text, matches)), account.text(span))
        chunk = tracks[channel].chunk_at(matches[0].at)
        frames_garbled = any(call.start <= span.start < call.end for call in garbled)
        if span.role is Role.MARKER and not frames_garbled:
            cause = evidence.cause(span.start, span.end)
            yield Hit("error", chunk, f"{what} was sent as {channel}", cause, at=span.start)
        else:
            message = f"{what} was sent as {channel}: the model itself wrote it there"
            yield Hit("warning", chunk, message)
    pattern = pattern_of({*evidence.setup.markers, *special_tokens(evidence)})
    for channel, at, end, near in account.extras:
        for found in pattern.finditer(tracks[channel].text, at, end):
            chunk = tracks[channel].chunk_at(found.start())
            message = f"{shorten(found[0])} was sent as {channel}"
            yield Hit("error", chunk, message, evidence.cause(near, near), at=near)


def _whole_markers(evidence: Evidence) -> Verdicts:
    specials = special_tokens(evidence)
    for channel, at, marker, in_prose, parsed in sightings(evidence):
        if parsed or marker in specials:
            message = f"{shorten(marker)} was sent as {channel}"
            sure = parsed and not in_prose
            if not sure:
                message += ": only token IDs can tell whether the model meant it as text"
            chunk = evidence.reply.tracks[channel].chunk_at(at)
            yield Hit("error" if sure else "warning", chunk, message)


def _fragments(evidence: Evidence) -> Verdicts:
    """Look for part of a marker at the edges of the channels, where the whole one stood."""
    reply = evidence.reply
    reasoning, content = reply.tracks["reasoning"], reply.tracks["content"]
    for family in families(evidence):
        opener, closer = family.reasoning.open, family.reasoning.close
        ends = [("content", content, family.calls.open)] if reply.calls else []
        starts = [("reasoning", reasoning, opener)]
        if reasoning.length and (content.length or reply.calls):
            ends.append(("reasoning", reasoning, closer))
            starts.append(("content", content, closer))
        for channel, track, marker in ends:
            text = track.text.rstrip()
            heads = (marker[:n] for n in range(len(marker) - 1, 1, -1))
            if head := next(filter(text.endswith, heads), None):
                chunk = track.chunk_at(len(text) - len(head))
                yield _fragment(head, marker, channel, chunk)
        for channel, track, marker in starts:
            text = track.text.lstrip()
            tails = (marker[n:] for n in range(1, len(marker) - 1))
            if tail := next(filter(text.startswith, tails), None):
                chunk = track.chunk_at(track.length - len(text))
                yield _fragment(tail, marker, channel, chunk)


def _fragment(fragment: str, marker: str, channel: str, chunk: int) -> Hit:
    severity: Severity = "error" if len(fragment) >= _TELLING else "warning"
    return Hit(severity, chunk, f"{_describe(fragment, marker)} was sent as {channel}")


def _in_calls(evidence: Evidence) -> Verdicts:
    if not evidence.reply.calls:
        return
    pattern = pattern_of(all_markers(evidence))
    closers = {family.calls.close for family in families(evidence)}
    for call in evidence.reply.calls:
        made = evidence.account.generated_as(call) if evidence.account else None
        if found := pattern.search(call.name):
            own = made is not None and made.name == call.name
            message = f"{shorten(found[0])} is in the tool name {quote(call.name)}"
            yield Hit("warning" if own else "error", call.name_chunk, message)
        text = call.arguments.text
        if not pattern.search(text):
            continue
        outside_strings = _JSON_STRING.sub(lambda string: " " * len(string[0]), text)
        for found in pattern.finditer(text):
            in_string = outside_strings[found.start()] == " "
            if made and found[0] in made.arguments:
                continue
            if made or not in_string or found[0] in closers:
                chunk = call.arguments.chunk_at(found.start())
                message = f"{shorten(found[0])} is in the arguments of {shorten(call.name)}"
                own = in_string and (not made or found[0] in special_tokens(evidence))
                yield Hit("warning" if own else "error", chunk, message)


RULE = Rule(
    "marker-leak",
    "A marker or special token, whole or a fragment, is in a channel, a tool name or arguments.",
    """\
An error when markup that frames the reply reaches the client, such as `</think>` in the answer. The
usual cause is a `desync` that the parser does not cope with: see the finding's `cause_chunk`.

A warning when the model itself wrote a stray marker, since then no parser is at fault. A marker
quoted in Markdown code or inside a string argument is healthy, and so is a call drafted in the
reasoning.

Without token IDs, whole markers are found anywhere and fragments only at the edges of a channel. A
marker that stands like a word in a sentence, and a fragment of under four characters, are then
warnings.""",
    check,
)
