import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import groupby, islice

from streamcheck.judge.account import Account
from streamcheck.judge.evidence import Evidence
from streamcheck.judge.findings import Severity
from streamcheck.judge.truth import GeneratedCall, Role
from streamcheck.model.reply import Reply, SentCall, Track
from streamcheck.model.wording import quote, shorten
from streamcheck.rules.rule import Hit, Rule, Verdicts
from streamcheck.rules.sightings import any_markup, families, pattern_of, sightings, special_tokens
from streamcheck_parsers.families import FAMILIES
from streamcheck_parsers.reference.quoting import unquoted

_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"?', re.DOTALL)
_SYNTAX_IN_NAME = re.compile(r'[{}"\n]|:\d+$')
_TELLING = 4
"""A shorter fragment of a marker can be ordinary text."""
_UNMISTAKABLE = 6
_CLOSERS = {
    marker for family in FAMILIES for form in family.calls for marker in form.closing_markers
}


def check(evidence: Evidence) -> Verdicts:
    if evidence.account:
        yield from _against_tokens(evidence, evidence.account)
    else:
        yield from _whole_markers(evidence)
        # Several families' markers may share a fragment.
        yield from {hit.chunk: hit for hit in reversed(list(_fragments(evidence)))}.values()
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
        if seen.parsed or seen.purpose in ("turn", None):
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
            found = next(unquoted(pattern, track.text), None) if family.residue else None
            if found and not family.holds_token(track.text):
                message = (
                    f"{quote(found[0])} was sent as {channel}: it is what is left of "
                    f"{family.name}'s markup when its special tokens are skipped, so serve with "
                    f"--reasoning-parser {family.reasoning[0].names[0]}"
                )
                was_parsed = family is evidence.setup.family and evidence.reply.reasoning
                severity: Severity = "error" if was_parsed else "warning"
                yield Hit(severity, track.chunk_at(found.start()), message)


def _fragments(evidence: Evidence) -> Iterator[Hit]:
    """Look for part of a marker at the edges of the channels, where the whole one stood."""
    reply = evidence.reply
    thoughts = [form for family in families(evidence) for form in family.reasoning]
    calls = [form for family in families(evidence) for form in family.calls]
    closed = bool(reply.reasoning and (reply.content or reply.calls))
    may_call = bool(reply.calls) or evidence.request.invites_calls
    # Each marker, and whether the reply has a place for it.
    closers = {form.close: closed for form in thoughts}
    openers = {form.open: may_call for form in calls}
    heads = {"reasoning": closers, "content": openers}
    tails = {
        "reasoning": {form.open: True for form in thoughts},
        "content": closers | openers | {form.close: may_call for form in calls},
    }
    for channel, track in reply.tracks.items():
        text = track.text.rstrip()
        is_cut = (evidence.cut or not reply.finished) and track.chunks[-1:] == [_last_word(reply)]
        for marker, due in () if is_cut else heads[channel].items():
            parts = (marker[:n] for n in range(len(marker) - 1, 1, -1))
            if head := next(filter(text.endswith, parts), None):
                yield from _fragment(head, marker, due, channel, track, len(text) - len(head))
        text = track.text.lstrip()
        is_cut = evidence.stream.excerpt and any(t.channel == channel for t in reply.turns[:1])
        for marker, due in () if is_cut else tails[channel].items():
            parts = (marker[n:] for n in range(1, len(marker) - 1) if marker[-1] in ">]")
            if tail := next(filter(text.startswith, parts), None):
                yield from _fragment(tail, marker, due, channel, track, track.length - len(text))


def _last_word(reply: Reply) -> int:
    tracks = [*reply.tracks.values(), *(call.arguments for call in reply.calls)]
    return max((track.chunks[-1] for track in tracks if track.chunks), default=0)


def _fragment(
    part: str, marker: str, due: bool, channel: str, track: Track, at: int
) -> Iterator[Hit]:
    is_whole = any_markup().search(part)  # Then it has been reported.
    if not is_whole and (due or len(part) >= _UNMISTAKABLE):
        severity: Severity = "error" if due and len(part) >= _TELLING else "warning"
        message = f"{_describe(part, marker)} was sent as {channel}"
        yield Hit(severity, track.chunk_at(at), message)


def _in_calls(evidence: Evidence) -> Verdicts:
    for call in evidence.reply.calls:
        made = evidence.account.generated_as(call) if evidence.account else None
        own = made is not None and made.name == call.name
        if found := any_markup(frozenset(special_tokens(evidence))).search(call.name):
            message = f"{shorten(found[0])} is in the tool name {quote(call.name)}"
            yield Hit("warning" if own else "error", call.name_chunk, message)
        elif not made and _SYNTAX_IN_NAME.search(call.name):
            message = f"some of the call's syntax is in the tool name {quote(call.name)}"
            yield Hit("warning", call.name_chunk, message)
        yield from islice(_in_arguments(evidence, call, made), 1)


def _in_arguments(evidence: Evidence, call: SentCall, made: GeneratedCall | None) -> Verdicts:
    text, specials = call.arguments.text, special_tokens(evidence)
    if not any(char in text for char in "<[]｜◁"):
        return
    pattern = any_markup(frozenset(specials))
    generated = set(pattern.findall(made.arguments)) if made else set()

    def hit(severity: Severity, what: str, at: int) -> Hit:
        message = f"{shorten(what)} is in the arguments of {shorten(call.name)}"
        return Hit(severity, call.arguments.chunk_at(at), message)

    outside_strings = _JSON_STRING.sub(lambda string: " " * len(string[0]), text)
    for found in pattern.finditer(text):
        if found[0] in generated:
            continue
        if outside_strings[found.start()] != " " or made:
            yield hit(
                "warning" if made and found[0] in specials else "error", found[0], found.start()
            )
    for string in () if made else _JSON_STRING.finditer(text):
        words = string[0][1:].removesuffix('"').replace('\\"', '"')
        is_key = text.startswith(":", string.end())
        opened: set[str] = set()
        for found in pattern.finditer(words):
            if is_key or _closes(found[0], opened):
                yield hit("warning", found[0], string.start() + found.start())
        tail = words[words.rfind("<") :] if "<" in words and string[0].endswith('"') else ""
        if tail not in ("", "<", "</", "<t") and any(
            m != tail and m.startswith(tail) for m in _CLOSERS
        ):
            yield hit("warning", f"{quote(tail)}, the head of a closing tag,", string.end() - 1)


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

Without tokens, whole markers are found anywhere and fragments only at the edges of a channel. These
are then warnings: a marker that stands like a word in a sentence, a short fragment, what closes an
argument inside its value, and the words of a header whose special tokens were skipped.""",
    check,
)
