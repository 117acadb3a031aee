from streamcheck.judge.detection import written_call
from streamcheck.judge.evidence import Evidence
from streamcheck.judge.truth import Role
from streamcheck.model.reply import Channel
from streamcheck.model.wording import shorten
from streamcheck.rules.rule import Hit, Rule, Verdicts
from streamcheck.rules.sightings import Purpose, purpose_of, sightings
from streamcheck_parsers.family import Family


def check(evidence: Evidence) -> Verdicts:
    if evidence.stream.dialect == "completions":  # Its text is meant to be raw.
        return
    family, tracks = evidence.setup.family, evidence.reply.tracks
    first: dict[Purpose | None, tuple[Channel, int, str, Family]] = {}
    if (account := evidence.account) and family:
        for match in account.sent(Role.UNPARSED):
            marker = account.text(match.span)
            first.setdefault(purpose_of(family, marker), (match.channel, match.at, marker, family))
    elif not account:
        for seen in sightings(evidence):
            if seen.family and seen.purpose != "turn" and not (seen.parsed or seen.in_prose):
                first.setdefault(seen.purpose, (seen.channel, seen.at, seen.marker, seen.family))
    for purpose, (channel, at, marker, owner) in first.items():
        what = "the reasoning" if purpose == "reasoning" else "a call"
        cure = _cure(evidence, owner, purpose, tracks[channel].text)
        message = f"{what} is in the {channel}, with {shorten(marker)}: {cure}"
        yield Hit("warning", tracks[channel].chunk_at(at), message)
    if account and family and not first:
        for gap in account.stripped[:1]:
            marker = account.text(gap.span)
            cure = _cure(evidence, family, purpose_of(family, marker), account.generation.text)
            message = (
                f"the content holds all that was generated but special tokens such as "
                f"{shorten(marker)}: {cure}"
            )
            yield Hit("warning", account.generation.chunk_releasing(gap.start), message)


def _cure(evidence: Evidence, family: Family, purpose: Purpose | None, text: str) -> str:
    request, setup = evidence.request, evidence.setup
    if purpose == "reasoning" and setup.reasoning and family is setup.family:
        return "the model reasoned although the prompt turned thinking off"
    if purpose == "reasoning":
        return f"serve with --reasoning-parser {family.reasoning[0].names[0]}"
    if request.known and not request.invites_calls:
        return "the request offers no tools, or its tool_choice is none"
    form = written_call(family, text)[0] or family.calls[0]
    return f"serve with --enable-auto-tool-choice --tool-call-parser {form.names[0]}"


RULE = Rule(
    "not-separated",
    "Whole blocks of markup sit in the content, as from a server with no parser for them.",
    """\
A warning: nothing is lost, but the client gets `<think>` or `<tool_call>` blocks as part of the
answer. The message names the flag of `vllm serve` that is missing. Where the markers are special
tokens, the server drops those, and only the words between them are left.

If the server does have that parser, say so with `--server-parser`, and the same markup becomes a
`marker-leak` error.""",
    check,
)
