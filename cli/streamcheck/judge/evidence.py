"""All that the rules may know about one choice, and why the rest is not known."""

from bisect import bisect_left
from dataclasses import dataclass, field
from functools import cached_property

from streamcheck.judge.account import Account, take_account
from streamcheck.judge.desyncs import Desync, find_desyncs
from streamcheck.judge.detection import written_call
from streamcheck.judge.fit import tokens_fit
from streamcheck.judge.generation import Generation
from streamcheck.judge.truth import Role
from streamcheck.model.reply import Reply
from streamcheck.model.request import Request
from streamcheck.model.stream import Stream
from streamcheck.model.wording import count, shorten
from streamcheck_parsers.boundary import Crash
from streamcheck_parsers.families import FAMILIES
from streamcheck_parsers.family import Family
from streamcheck_parsers.reference.grammar import Grammar
from streamcheck_parsers.reference.machine import Machine
from streamcheck_parsers.reference.pieces import Kind
from streamcheck_parsers.setups import Setup, with_roles
from streamcheck_parsers.tags import finder

NO_IDS = (
    "no token IDs or logprobs: record it with capture --api chat, which asks for return_token_ids"
)
NO_BYTES = "the token IDs have no text: pass --tokenizer NAME|DIR"
FEW_LOGPROBS = "the logprobs miss tokens: capture it from a server that has return_token_ids"
_FOREIGN = "the reply is in the format of no family that `streamcheck parsers` lists"
_LONGEST_TOKEN = 16
NO_REQUEST = "no request: pass --request FILE"


@dataclass
class Evidence:
    stream: Stream
    reply: Reply
    setup: Setup
    generation: Generation | None = None
    account: Account | None = None
    gap: str = ""
    """Why there is no account, and how to get one."""
    desyncs: list[Desync] = field(default_factory=list)
    crash: Crash | None = None
    crash_chunk: int = 0
    missing: int | None = 0
    """How many tokens the generation lacks, as logprobs may. None if that cannot be told."""
    token_by_token: Reply | None = None
    """In a sweep, what the same parser made of the plainest schedule."""

    @property
    def request(self) -> Request:
        return self.stream.request

    @property
    def cut(self) -> bool:
        return self.generation.cut if self.generation else self.reply.finish_reason == "length"

    @property
    def only_reasons(self) -> bool:
        """The reply stopped with reasoning and nothing else."""
        reply = self.reply
        answers = reply.content.strip() or reply.calls or self.stream.has_other_output
        whole = reply.finish_reason == "stop" and not self.stream.excerpt
        return whole and not answers and bool(reply.reasoning.strip())

    @cached_property
    def _desync_ends(self) -> list[int]:
        return [desync.end for desync in self.desyncs]

    def cause(self, start: int, end: int) -> int | None:
        """Return the chunk of the desync that this generated text passed through, if any."""
        first = bisect_left(self._desync_ends, start)
        nearby = [desync for desync in self.desyncs[first : first + 8] if desync.start <= end]
        nearest = min(
            nearby,
            key=lambda d: (max(d.marker.start - end, start - d.marker.end, -1), -d.marker.start),
            default=None,
        )
        return nearest.chunk if nearest else None


def token_gap(stream: Stream) -> str:
    """Say why the stream's tokens cannot stand as the truth. Empty when they can."""
    ids = stream.output_ids
    if not ids:
        return NO_IDS
    if stream.tokens.unknown(ids):
        return NO_BYTES
    if not tokens_fit(stream):
        return "the recorded token bytes do not spell the text: pass the right --tokenizer NAME|DIR"
    if damaged := next((chunk for chunk in stream.chunks if chunk.unreadable), None):
        return f"chunk {damaged.number} cannot be read, so tokens are missing: capture it again"
    missing = (stream.completion_tokens or 0) - len(ids)
    if missing > 0 and not stream.tokens.inferred:
        return f"the usage counts {count(missing, 'token')} more than the stream has IDs for"
    return ""


def gather(
    stream: Stream, tokened: Stream, reply: Reply, setup: Setup, generation: Generation
) -> Evidence:
    """`tokened` is the stream as it has the tokens of the generation."""
    missing = tokened.tokens.missing
    read_as, prompt = setup, tokened.prompt
    if not setup.family and _never_left_the_reasoning(reply, generation):
        read_as, prompt = with_roles(FAMILIES[0]), None  # With no marker, any family reads alike.
    if gap := _foreign_format(stream.request, reply, generation, read_as):
        return Evidence(stream, reply, setup, generation if missing == 0 else None, gap=gap)
    account = take_account(reply, generation, read_as, stream.request, prompt)
    if _drops_foreign_markers(account, read_as):
        return Evidence(stream, reply, setup, generation if missing == 0 else None, gap=_FOREIGN)
    if missing != 0 and _hangs_on_missing_tokens(account, reply, missing):
        return Evidence(stream, reply, setup, gap=FEW_LOGPROBS)
    desyncs = find_desyncs(generation, account.truth.spans)
    return Evidence(stream, reply, setup, generation, account, desyncs=desyncs, missing=missing)


def _never_left_the_reasoning(reply: Reply, generation: Generation) -> bool:
    start = reply.reasoning.strip()[:8]
    alone = not (reply.content or reply.calls or any(t.added for t in generation.tokens[:-1]))
    return bool(start) and alone and generation.text.lstrip().startswith(start)


def _drops_foreign_markers(account: Account, setup: Setup) -> bool:
    """Many families share `<think>`, and some have more markers that their parsers take away."""
    if not (setup.family and account.gaps):
        return False
    added = {token.text for token in account.generation.spelling.kinds.values() if token.added}
    foreign = {text for text in added - set(setup.family.tokens) if text.startswith(("<", "["))}
    foreign |= {"<answer>", "<response>"}  # Frames that are spelled in several tokens.
    return any(finder(tuple(foreign)).match(account.text(gap)) for gap in account.gaps)


def _hangs_on_missing_tokens(account: Account, reply: Reply, missing: int | None) -> bool:
    """Say whether the tokens that the logprobs lack could explain what looks wrong."""
    if not account.truth.spans or account.invented:
        return True
    if account.misrouted and not any(span.channel == "reasoning" for span in account.truth.spans):
        return True
    extra = [end - at for _, at, end, _ in account.extras]
    if missing == 1:
        return len(extra) == 1 and extra[0] <= _LONGEST_TOKEN
    garbled = any(not call.well_formed for call in account.truth.calls)
    unmarked = not any(span.role is Role.MARKER for span in account.truth.spans)
    return bool(extra or account.misrouted or garbled or (unmarked and reply.calls))


def _built_in_tool(family: Family, text: str) -> str | None:
    for form in (form for form in family.calls if form.reserved and form.unframed.lead in text):
        for found in form.unframed.whole.finditer(text):
            if found["name"].startswith(form.reserved):
                return found["name"]
    return None


def _foreign_format(request: Request, reply: Reply, generation: Generation, setup: Setup) -> str:
    """Say so if a parser took the reply apart by markup that the reference parser cannot read."""
    if setup.family and (tool := _built_in_tool(setup.family, generation.text)):
        return (
            f"the model uses its built-in tool {shorten(tool)}, which servers pass on as they like"
        )
    if not setup.family:
        framed = any(token.added for token in generation.tokens[:-1])
        all_sent = len(reply.content.strip()) >= len(generation.text[: generation.end].strip())
        if reply.reasoning or reply.calls or (framed and not all_sent):
            return _FOREIGN
    elif reply.calls and not request.forces_call:
        family, text = setup.family, generation.text
        machine = Machine(Grammar(calls=family.calls, frames=family.frames, quotes=False))
        answer = text
        for form in family.reasoning:
            answer = answer.split(form.close, 1)[-1]
        pieces = machine.feed(answer) + machine.finish()
        if written_call(family, text)[0] or any(piece.kind is Kind.CALL for piece in pieces):
            return ""
        # The reasoning names tools all the time, so only a name after it, or in markup, counts.
        answer += "".join(text.partition(form.open)[2] for form in family.calls if form.open)
        if any(call.name and call.name in answer for call in reply.calls):
            return f"the calls are in no format of the {family.name} family"
    return ""
