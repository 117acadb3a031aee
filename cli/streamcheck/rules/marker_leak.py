import re
from bisect import bisect_right
from itertools import groupby

from streamcheck.judge.account import Account
from streamcheck.judge.evidence import Evidence
from streamcheck.judge.findings import Severity
from streamcheck.judge.truth import Role
from streamcheck.model.reply import Channel, Track
from streamcheck.model.wording import quote, shorten
from streamcheck.rules.rule import Hit, Rule, Verdicts
from streamcheck.rules.sightings import any_markup, families, pattern_of, sightings, special_tokens
from streamcheck_parsers.families import FAMILIES
from streamcheck_parsers.reference.quoting import unquoted

_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"?', re.DOTALL)
_TELLING = 4
"""A shorter fragment of a marker can be ordinary text."""
_CLOSERS = {
    marker for family in FAMILIES for form in family.calls for marker in form.closing_markers
}


def check(evidence: Evidence) -> Verdicts:
    if evidence.account:
        yield from _against_tokens(evidence, evidence.account)
    else:
        yield from _whole_markers(evidence)
        yield from _fragments(evidence)
        yield from _header_words(evidence)
    yield from _in_calls(evidence)


def _describe(leaked: str, marker: str) -> str:
    if leaked == marker:
        return shorten(marker)
    part = "head" if marker.startswith(leaked) else "tail" if marker.endswith(leaked) else "middle"
    return f"{quote(leaked)}, the {part} of {shorten(marker)},"


def _against_tokens(evidence: Evidence, account: Account) -> Verdicts:
    tracks = evidence.reply.tracks
    lost = account.undelivered
    told: set[int | None] = set()
    sent = account.sent(Role.MARKER, Role.STRAY, Role.SPECIAL)
    for (span, channel), group in groupby(sent, key=lambda match: (match.span, match.channel)):
        matches = list(group)
        leaked = "".join(map(account.text, matches))
        what = _describe(leaked, account.text(span))
        if span.start >= account.generation.end and leaked != account.text(span):
            what = f"{quote(leaked)}, a piece of markup,"  # Many markers start as the stop token.
        chunk = tracks[channel].chunk_at(matches[0].at)
        n = bisect_right(lost, span.start, key=lambda call: call.start) - 1
        in_lost_call = n >= 0 and span.start < lost[n].end
        if in_lost_call and n in told:  # A call that was sent as text is one fault, not five.
            continue
        told.add(n if in_lost_call else None)
        # The markup of a call that the model cut or garbled has nowhere better to go.
        if span.role is Role.MARKER and (not in_lost_call or lost[n].well_formed):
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
            yield Hit("error", chunk, message, evidence.cause(near, near), place=found[0])


def _whole_markers(evidence: Evidence) -> Verdicts:
    for seen in sightings(evidence):
        if seen.parsed or seen.part in ("turn", None):
            message = f"{shorten(seen.marker)} was sent as {seen.channel}"
            sure = seen.parsed and not seen.in_prose
            if not sure:
                message += ": only token IDs can tell whether the model meant it as text"
            chunk = evidence.reply.tracks[seen.channel].chunk_at(seen.at)
            yield Hit("error" if sure else "warning", chunk, message)


def _header_words(evidence: Evidence) -> Verdicts:
    for channel, track in evidence.reply.tracks.items():
        for family in FAMILIES:
            pattern = re.compile("|".join(family.residue) or "(?!)")
            if found := next(unquoted(pattern, track.text), None):
                message = (
                    f"{quote(found[0])} was sent as {channel}: it is what is left of "
                    f"{family.name}'s markup when its special tokens are skipped, so serve with "
                    f"--reasoning-parser {family.reasoning[0].names[0]}"
                )
                severity: Severity = "error" if family is evidence.setup.family else "warning"
                yield Hit(severity, track.chunk_at(found.start()), message)


def _fragments(evidence: Evidence) -> Verdicts:
    """Look for part of a marker at the edges of the channels, where the whole one stood."""
    reply = evidence.reply
    thoughts = [form for family in families(evidence) for form in family.reasoning]
    calls = [form for family in families(evidence) for form in family.calls if reply.calls]
    closed = reply.reasoning and (reply.content or reply.calls)
    closers = [form.close for form in thoughts if closed]
    ends: dict[Channel, list[str]] = {"reasoning": closers, "content": [f.open for f in calls]}
    starts: dict[Channel, list[str]] = {
        "reasoning": [] if evidence.stream.excerpt else [form.open for form in thoughts],
        "content": closers + [marker for form in calls for marker in (form.open, form.close)],
    }
    for channel, track in reply.tracks.items():
        text = track.text.rstrip()
        heads = ((m[:n], m) for m in ends[channel] for n in range(2, len(m)))
        if head := max((pair for pair in heads if text.endswith(pair[0])), default=None):
            yield from _fragment(*head, channel, track, len(text) - len(head[0]))
        text = track.text.lstrip()
        tails = ((m[n:], m) for m in starts[channel] for n in range(1, len(m) - 1) if m[-1] in ">]")
        if tail := max((pair for pair in tails if text.startswith(pair[0])), default=None):
            yield from _fragment(*tail, channel, track, track.length - len(text))


def _fragment(fragment: str, marker: str, channel: str, track: Track, at: int) -> Verdicts:
    if not any_markup().search(fragment):  # Or it has been reported as a whole marker.
        severity: Severity = "error" if len(fragment) >= _TELLING else "warning"
        message = f"{_describe(fragment, marker)} was sent as {channel}"
        yield Hit(severity, track.chunk_at(at), message)


def _in_calls(evidence: Evidence) -> Verdicts:
    if not evidence.reply.calls:
        return
    specials = special_tokens(evidence)
    pattern = any_markup(frozenset(specials))
    for call in evidence.reply.calls:
        made = evidence.account.generated_as(call) if evidence.account else None
        if found := pattern.search(call.name):
            own = made is not None and made.name == call.name
            message = f"{shorten(found[0])} is in the tool name {quote(call.name)}"
            yield Hit("warning" if own else "error", call.name_chunk, message)
        text = call.arguments.text
        if not pattern.search(text):
            continue
        generated = set(pattern.findall(made.arguments)) if made else set()
        outside_strings = _JSON_STRING.sub(lambda string: " " * len(string[0]), text)
        opened: set[str] = set()
        for found in pattern.finditer(text):
            marker, in_string = found[0], outside_strings[found.start()] == " "
            closes = _closes(marker, opened)
            if marker not in generated and (made or not in_string or closes):
                chunk = call.arguments.chunk_at(found.start())
                message = f"{shorten(marker)} is in the arguments of {shorten(call.name)}"
                own = in_string and (not made or marker in specials)
                yield Hit("warning" if own else "error", chunk, message)
                break


def _closes(marker: str, opened: set[str]) -> bool:
    """Say whether it ends an argument or a call that the same string has not begun."""
    word = "".join(re.findall(r"[A-Za-z_]+", marker)[:1])
    if marker not in _CLOSERS and not marker.startswith("</｜"):
        opened.add(word)
        return False
    return word not in opened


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
