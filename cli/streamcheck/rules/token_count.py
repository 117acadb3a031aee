from streamcheck.judge.evidence import NO_IDS, Evidence
from streamcheck.model.wording import count
from streamcheck.rules.rule import Hit, Rule, Skip, Verdicts


def check(evidence: Evidence) -> Verdicts:
    stream = evidence.stream
    if evidence.reply.index != min(stream.choices) or not evidence.reply.finished:
        return  # The usage is one count for all the choices.
    ids, counted = sum(1 for _ in stream.output_ids()), stream.completion_tokens
    if not ids:
        yield Skip(NO_IDS)
    elif counted is None:
        yield Skip('no usage: ask for it with "stream_options": {"include_usage": true}')
    elif ids != counted:
        message = f"the stream has {count(ids, 'token ID')}, and the usage counts {counted:,}"
        yield Hit("error", stream.chunks[-1].number, message)


RULE = Rule(
    "token-count",
    "The token IDs do not add up to the usage.",
    """\
An error: a client that trains on the IDs, or bills by them, gets the wrong ones. A server that
skips the chunks for which its parser has no delta loses their IDs too.

When IDs are missing, the rules that account for text are skipped, since they would fault healthy
text.""",
    check,
    server_only=True,
)
