"""All that the rules may know about one choice, and why the rest is not known."""

from bisect import bisect_left
from dataclasses import dataclass, field
from functools import cached_property

from streamcheck.judge.account import Account, take_account
from streamcheck.judge.desyncs import Desync, find_desyncs
from streamcheck.judge.fit import tokens_fit
from streamcheck.judge.generation import Generation
from streamcheck.model.reply import Reply
from streamcheck.model.request import Request
from streamcheck.model.stream import Stream
from streamcheck.model.wording import count
from streamcheck_parsers.boundary import Crash
from streamcheck_parsers.reference.grammar import Grammar
from streamcheck_parsers.reference.machine import Machine
from streamcheck_parsers.reference.pieces import Kind
from streamcheck_parsers.setups import Setup

NO_IDS = "no token IDs: capture it again from a server that has return_token_ids"
NO_BYTES = "the token IDs have no text: pass --tokenizer NAME|DIR"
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
    token_by_token: Reply | None = None
    """In a sweep, what the same parser made of the plainest schedule."""

    @property
    def request(self) -> Request:
        return self.stream.request

    @property
    def cut(self) -> bool:
        return self.generation.cut if self.generation else self.reply.finish_reason == "length"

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
    ids = list(stream.output_ids())
    if not ids:
        return NO_IDS
    if stream.tokens.unknown(ids):
        return NO_BYTES
    if not tokens_fit(stream):
        return "the recorded token bytes do not spell the text: pass the right --tokenizer NAME|DIR"
    if damaged := next((chunk for chunk in stream.chunks if chunk.unreadable), None):
        return f"chunk {damaged.number} cannot be read, so tokens are missing: capture it again"
    missing = (stream.completion_tokens or 0) - len(ids)
    if missing > 0:
        return f"the usage counts {count(missing, 'token')} more than the stream has IDs for"
    return ""


def gather(stream: Stream, reply: Reply, setup: Setup, generation: Generation) -> Evidence:
    if gap := _foreign_format(stream.request, reply, generation, setup):
        return Evidence(stream, reply, setup, generation, gap=gap)
    account = take_account(reply, generation, setup, stream.request, stream.prompt)
    desyncs = find_desyncs(generation, account.truth.spans)
    return Evidence(stream, reply, setup, generation, account, desyncs=desyncs)


def _foreign_format(request: Request, reply: Reply, generation: Generation, setup: Setup) -> str:
    """Say so if a parser took the reply apart by markup that the reference parser cannot read."""
    if not setup.family:
        framed = any(token.added for token in generation.tokens[:-1])
        all_sent = len(reply.content.strip()) >= len(generation.text[: generation.end].strip())
        if reply.reasoning or reply.calls or (framed and not all_sent):
            return "the reply is in the format of no family that `streamcheck parsers` lists"
    elif reply.calls and not request.forces_call:
        family, text = setup.family, generation.text
        machine = Machine(Grammar(calls=family.calls, quotes=False))
        ours = any(piece.kind is Kind.CALL for piece in machine.feed(text) + machine.finish())
        # The reasoning names tools all the time, so only a name after it, or in markup, counts.
        answer = text.partition(family.calls.open)[2] + text.split(family.reasoning.close, 1)[-1]
        if not ours and any(call.name and call.name in answer for call in reply.calls):
            return f"the calls are not in the {family.calls.name} format"
    return ""
