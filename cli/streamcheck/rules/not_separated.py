from streamcheck.judge.evidence import Evidence
from streamcheck.judge.truth import Role
from streamcheck.rules.rule import Hit, Rule, Verdicts
from streamcheck.rules.sightings import families, sightings


def check(evidence: Evidence) -> Verdicts:
    if account := evidence.account:
        seen = [(m.channel, m.at, account.text(m.span)) for m in account.sent(Role.UNPARSED)]
    else:
        seen = [s[:3] for s in sightings(evidence) if not s.parsed and not s.in_prose]
    for family in families(evidence):
        reasoning, calls = family.reasoning, family.calls
        if evidence.request.known and not evidence.request.invites_calls:
            call_cure = "the request offers no tools, or its tool_choice is none"
        else:
            call_cure = f"serve with --enable-auto-tool-choice --tool-call-parser {calls.name}"
        if evidence.setup.reasoning:
            reasoning_cure = "the model reasoned although the prompt turned thinking off"
        else:
            reasoning_cure = f"serve with --reasoning-parser {reasoning.name}"
        for role, what, cure in (
            (reasoning, "the reasoning", reasoning_cure),
            (calls, "a call", call_cure),
        ):
            for channel, at, marker in seen:
                if marker in (role.open, role.close):
                    chunk = evidence.reply.tracks[channel].chunk_at(at)
                    yield Hit(
                        "warning", chunk, f"{what} is in the {channel}, with {marker}: {cure}"
                    )
                    break


RULE = Rule(
    "not-separated",
    "Whole blocks of markup sit in the content, as from a server with no parser for them.",
    """\
A warning: nothing is lost, but the client gets `<think>` or `<tool_call>` blocks as part of the
answer. The message names the flag of `vllm serve` that is missing.

If the server does have that parser, say so with `--server-parser`, and the same markup becomes a
`marker-leak` error.""",
    check,
)
