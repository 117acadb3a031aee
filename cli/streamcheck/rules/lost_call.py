import re
from bisect import bisect_left

from streamcheck.judge.evidence import Evidence
from streamcheck.judge.truth import Role
from streamcheck.model.wording import quote, shorten
from streamcheck.rules.rule import Hit, Rule, Skip, Verdicts
from streamcheck.rules.sightings import any_markup
from streamcheck_parsers.reference.quoting import unquoted

_FENCED = re.compile(r"\s*```\w*\n[^`]*```\s*")


def check(evidence: Evidence) -> Verdicts:
    account, reply = evidence.account, evidence.reply
    if not account:
        yield Skip(evidence.gap)
    else:
        as_text = sorted(account.sent(Role.CALL), key=lambda match: match.start)
        for call in account.undelivered:
            if not call.closed and (evidence.cut or account.generation.stop):
                continue
            chunk = account.generation.chunk_releasing(call.end - 1)
            message = f"the call to {shorten(call.name)} never arrived"
            n = bisect_left(as_text, call.start, key=lambda match: match.start)
            if n < len(as_text) and (match := as_text[n]).start < call.end:
                chunk = reply.tracks[match.channel].chunk_at(match.at)
                message = f"the call to {shorten(call.name)} was sent as {match.channel}"
            if call.well_formed:
                yield Hit("error", chunk, message, evidence.cause(call.start, call.end))
            else:
                yield Hit("warning", chunk, f"{message}: the model garbled it")
        for made, sent in account.delivered:
            if made.name != sent.name:
                message = f"the call to {shorten(made.name)} arrived as {quote(sent.name)}"
                yield Hit("error", sent.name_chunk or sent.chunk, message)
        if account.truth.calls:
            return
    if reply.calls or evidence.stream.has_other_output:
        return
    if evidence.request.forces_call and reply.finished and not evidence.cut:
        message = "the request's tool_choice demands a call, and none arrived"
        yield Hit("error", reply.last_chunk, message)
    elif evidence.request.invites_calls:
        yield from _bare_call(evidence)


def _bare_call(evidence: Evidence) -> Verdicts:
    """A call with no marker can be known by its shape, and by the name of a tool on offer."""
    request, content = evidence.request, evidence.reply.tracks["content"]
    if request.body.get("response_format") or any_markup().search(content.text):
        return
    names = "|".join(map(re.escape, request.tools))
    shapes = (
        rf'"name"\s*:\s*"({names})"\s*,\s*"(?:arguments|parameters)"',
        rf'(?<![\w-])({names})(?::\d+)?\{{\s*["}}]',
        rf"\[\s*({names})\((?:\w+=|\)\s*[\],])",
    )
    pattern = re.compile("|".join(shapes))
    # An example in code is no call, unless the reply is nothing else.
    only_code = _FENCED.fullmatch(content.text)
    if (
        found := pattern.search(content.text)
        if only_code
        else next(unquoted(pattern, content.text), None)
    ):
        message = (
            f"the content has a call to {shorten(found[found.lastindex or 0])} with no marker: the "
            "server's tool parser is off or is for another format, or the model left the marker out"
        )
        yield Hit("warning", content.chunk_at(found.start()), message)


RULE = Rule(
    "lost-call",
    "A generated or required call never arrives as a call.",
    """\
An error when the tokens hold a whole call and the client gets none, gets it as text, or gets it
under another name. Also when `tool_choice` demands a call and the reply finishes without one.

A warning when the model garbled the call, or when the content has a call with no marker to a tool
on offer. A call that the token limit cut may be dropped, and so may every call but the first
under `parallel_tool_calls: false`.""",
    check,
)
