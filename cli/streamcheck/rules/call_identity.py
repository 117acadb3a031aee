from collections.abc import Iterator
from dataclasses import dataclass

from streamcheck.judge.evidence import Evidence
from streamcheck.model.wording import quote, shorten
from streamcheck.rules.flaws import said_once
from streamcheck.rules.rule import Hit, Rule, Verdicts
from streamcheck_parsers.boundary import CallDelta


@dataclass
class _Call:
    chunk: int
    id: str | None = None
    name: str | None = None
    has_arguments: bool = False

    def __str__(self) -> str:
        return f"the call to {shorten(self.name)}" if self.name else "a call"


def check(evidence: Evidence) -> Verdicts:
    if evidence.reply.calls:
        yield from said_once(_hits(evidence))


def _hits(evidence: Evidence) -> Iterator[Hit]:
    calls: list[_Call] = []
    by_index: dict[int | None, _Call] = {}
    by_id: dict[str, _Call] = {}
    for part in evidence.stream.choices[evidence.reply.index]:
        for delta in part.delta.tool_calls:
            call = by_index.get(delta.index)
            if delta.index is None or delta.index < 0:
                message = "a call has no valid index, by which clients put its fragments together"
                yield Hit("warning", part.chunk, message)
            if call and delta.name and delta.id and call.id and delta.id != call.id:
                if delta.index is not None:
                    message = (
                        f"the call to {shorten(delta.name)} has index {delta.index}, as has "
                        f"{call}, so clients join the two into one"
                    )
                    yield Hit("error", part.chunk, message)
                call = None
            if call:
                yield from _changes(call, delta, part.chunk, evidence.stream.excerpt)
            else:
                call = by_index[delta.index] = _Call(part.chunk)
                calls.append(call)
            call.name = call.name or delta.name
            call.has_arguments = call.has_arguments or bool(delta.arguments)
            if call.id is None and delta.id is not None:
                call.id = delta.id
                if delta.id and (owner := by_id.setdefault(delta.id, call)) is not call:
                    message = (
                        f"{call} has the ID {quote(delta.id)}, as has {owner}, "
                        "so their results cannot be told apart"
                    )
                    yield Hit("error", part.chunk, message)
    yield from _omissions(evidence, calls)


def _changes(call: _Call, delta: CallDelta, chunk: int, excerpt: bool) -> Iterator[Hit]:
    is_late = (delta.name and not call.name) or (delta.id and not call.id)
    if is_late and call.has_arguments and not excerpt:
        message = "a call's name or ID comes after its arguments, and most clients need it first"
        yield Hit("warning", chunk, message)
    if delta.id and call.id and delta.id != call.id:
        message = f"the ID of {call} changes, so clients that go by the ID start another call"
        yield Hit("error", chunk, message)
    if delta.name and delta.name == call.name:
        message = (
            f"the name {quote(delta.name)} comes again, and clients that join fragments, "
            f"as OpenAI's Python SDK does, get {quote(delta.name * 2)}"
        )
        yield Hit("warning", chunk, message)
    elif delta.name and call.name and call.has_arguments:
        message = f"{call} is named {quote(delta.name)} after its arguments have begun"
        yield Hit("error", chunk, f"{message}: two calls probably share an index")


def _omissions(evidence: Evidence, calls: list[_Call]) -> Iterator[Hit]:
    unfinished = evidence.cut or not evidence.reply.finished
    for call in calls:
        if not call.name and (evidence.stream.excerpt or (unfinished and not call.has_arguments)):
            continue
        if not call.name:
            message = "a call has no name: the parser lost it, or gave a fragment the wrong index"
            yield Hit("error", call.chunk, message)
        elif call.id is None:
            yield Hit("error", call.chunk, f"{call} has no ID, which its result must give")


RULE = Rule(
    "call-identity",
    "A call's index, ID or name is missing, changes, or is shared.",
    """\
A client puts a call's fragments together by index, runs it by name, and answers it by ID. It is an
error when a call has no name or no ID, when either changes, or when two calls have the same index
or ID. The fault is in the server's tool parser, or in a gateway that translates for it.

A missing index, a name that is sent again, and a name or ID that follows the arguments are
warnings, since some clients cope. Ollama's native API and the older `function_call` need no ID.""",
    check,
    server_only=True,
)
