from streamcheck.judge.evidence import NO_IDS, Evidence
from streamcheck.model.wording import count
from streamcheck.rules.rule import Hit, Rule, Skip, Verdicts


def check(evidence: Evidence) -> Verdicts:
    stream = evidence.stream
    if not stream.is_first(evidence.reply.index):
        return  # The usage is one count for all the choices.
    counted = stream.completion_tokens
    ids = sum(len(stream.ids_of(choice)) for choice in stream.choices)
    parts = () if ids else (part for parts in stream.choices.values() for part in parts)
    logprobs = sum(len(part.logprobs or ()) for part in parts)
    if not ids and not logprobs:
        yield Skip(NO_IDS)
    elif stream.excerpt or any(chunk.unreadable for chunk in stream.troubled):
        yield Skip("some chunks are missing: save the whole stream")
    elif not evidence.reply.finished:
        yield Skip("the stream did not finish")
    elif counted is None:
        yield Skip('no usage: ask for it with "stream_options": {"include_usage": true}')
    elif ids and ids != counted:
        message = f"the stream has {count(ids, 'token ID')}, and the usage counts {counted:,}"
        yield Hit("error", stream.chunks[-1].number, f"{message}: {_cause(ids, counted)}")
    elif logprobs and not _fewest_logprobs(evidence, counted) <= logprobs <= counted:
        message = (
            f"the stream has logprobs for {count(logprobs, 'token')}, and the usage counts "
            f"{counted:,}: {_cause(logprobs, counted)}"
        )
        yield Hit("warning", stream.chunks[-1].number, message)


def _fewest_logprobs(evidence: Evidence, counted: int) -> int:
    """A stop token often has none, nor has hidden reasoning. Responses has them for text alone."""
    stream, reply = evidence.stream, evidence.reply
    if (stream.server_version or "").startswith(("llama.cpp", "Ollama")):
        return 0  # `capture` asked them for logprobs, which they give only beside a delta.
    if stream.dialect == "responses" and (reply.reasoning or reply.calls):
        return 0
    return counted - len(stream.choices) - (0 if reply.reasoning else stream.reasoning_tokens)


def _cause(sent: int, counted: int) -> str:
    if sent > counted:
        return "some were sent twice, or the usage is wrong"
    return "the server probably leaves out the tokens for which its parser has no delta"


RULE = Rule(
    "token-count",
    "The token IDs or logprobs do not add up to the usage.",
    """\
An error for IDs: a client that trains on them, or bills by them, gets the wrong ones. A server that
skips the chunks for which its parser has no delta loses their IDs too. The rules that account for
text are then skipped, since they would fault healthy text.

Logprobs are counted only where there are no IDs. One short of the usage is healthy, since the stop
token often has none, and a larger gap is a warning.""",
    check,
    server_only=True,
)
