"""The rule that compares the number of token IDs or logprobs with the usage."""

from streamcheck.model.cause import Cause
from streamcheck.model.finding import Finding
from streamcheck.model.output import Output
from streamcheck.model.stream import Stream
from streamcheck.model.wording import count
from streamcheck.rules.evidence import NOT_FINISHED, Evidence, Sender
from streamcheck.rules.rule import Results, Rule
from streamcheck.tokens.verify import NO_IDS, may_lack_chunks


def check(evidence: Evidence) -> Results:
    stream = evidence.stream
    if not (stream and evidence.is_first_choice):  # The usage is one count for all the choices.
        return
    usage = stream.completion_tokens
    ids = sum(len(stream.token_ids(choice)) for choice in stream.by_choice)
    logprobs = 0 if ids else sum(len(s.logprobs or ()) for c in stream.chunks for s in c.choices)
    if not ids and not logprobs:
        yield RULE.skipped(NO_IDS)
    elif stream.is_excerpt or stream.first_unreadable:
        yield RULE.skipped("some chunks are missing: save the whole stream")
    elif not evidence.output.finished:
        yield RULE.skipped(NOT_FINISHED)
    elif usage is None:
        yield RULE.skipped(
            'the stream has no usage: ask for it with "stream_options": {"include_usage": true}'
        )
    elif ids and ids != usage:
        text = f"the stream has {count(ids, 'token ID')}, and the usage counts {usage:,}"
        if ids < usage and may_lack_chunks(stream):
            cause = "a gateway or the server leaves out the chunks that have an empty delta"
            yield RULE.warning(stream.chunks[-1].number, f"{text}: {cause}")
        else:
            yield RULE.error(stream.chunks[-1].number, f"{text}: {_cause(ids, usage)}")
    elif logprobs and not _fewest_logprobs(stream, evidence.output, usage) <= logprobs <= usage:
        text = f"the stream has logprobs for {count(logprobs, 'token')}, and the usage counts"
        yield RULE.warning(stream.chunks[-1].number, f"{text} {usage:,}: {_cause(logprobs, usage)}")


def is_about_dropped_tokens(finding: Finding) -> bool:
    """Gateways and Ollama pass on only some of the token IDs or logprobs that were asked for.

    The reply itself is whole, so all that follows is that its text cannot be checked against them.
    """
    return finding.rule == RULE.name and finding.severity == "warning"


def _fewest_logprobs(stream: Stream, output: Output, usage: int) -> int:
    """Return how few logprobs a healthy stream with this usage can have."""
    if (stream.server_version or "").startswith(("llama.cpp", "Ollama")):
        return 0  # `capture` asked for the logprobs, and these servers send them only with a delta.
    if stream.dialect == "responses" and (output.reasoning or output.calls):
        return 0  # Responses has logprobs only for the content.
    if all(_logprobs_cover(Output(choice, sent)) for choice, sent in stream.by_choice.items()):
        return 0  # The usage of hosted models also counts markup, for which there are no logprobs.
    # The stop token of each choice often has none, and nor has reasoning that was not sent.
    return usage - len(stream.by_choice) - (0 if output.reasoning else stream.reasoning_tokens)


def _logprobs_cover(output: Output) -> bool:
    """Say whether the logprobs' tokens hold all of the reply, the names of its calls included."""
    tokens = (token.data or b"" for sent in output.deltas for token in sent.logprobs or ())
    remaining = "".join(b"".join(tokens).decode(errors="replace").split())
    for text in ("".join(each.split()) for each in output.texts):
        if text not in remaining:
            return False
        remaining = remaining.replace(text, "", 1)
    return True


def _cause(sent: int, usage: int) -> str:
    if sent > usage:
        return "some were sent twice, or the usage is wrong"
    return "the server probably leaves out the tokens for which its parser has no delta"


RULE = Rule(
    "token-count",
    "The number of token IDs or logprobs does not match the usage.",
    """\
For token IDs it is an error, because a client that trains on them, or bills by them, gets the wrong
ones. A server that skips the chunks for which its parser has no delta loses their IDs too. The
rules that compare text with tokens are then skipped, since they would find faults in healthy text.
It is only a warning if the prompt's IDs are missing too. A gateway such as LiteLLM does that to a
healthy stream, when it drops the chunks with an empty delta.

Logprobs are counted only if there are no IDs. They are complete if they hold the whole reply, the
names of its calls included, since the usage may also count markup. Otherwise one fewer than the
usage is normal, as the stop token often has none, and a larger difference is a warning.""",
    check,
    symptom="the tokens do not match the usage",
    cause=Cause.DROPPED_IDS,
    senders=(Sender.SERVER,),
)
