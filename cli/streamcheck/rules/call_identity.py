"""The rule for the fields by which a client tells tool calls apart: index, ID and name."""

from collections.abc import Iterator

from msgspec import Struct

from streamcheck.model.cause import Cause
from streamcheck.model.finding import Finding
from streamcheck.model.message import Message, message
from streamcheck.rules.evidence import Evidence, Sender
from streamcheck.rules.rule import Results, Rule, merge_repeats
from streamcheck_parsers.boundary import CallDelta


class _CallSoFar(Struct):
    chunk: int
    id: str | None = None
    name: str | None = None
    has_arguments: bool = False

    @property
    def label(self) -> Message:
        return message("the call to $name", name=self.name) if self.name else Message("a call")


def check(evidence: Evidence) -> Results:
    if evidence.output.calls:
        yield from merge_repeats(_follow_calls(evidence))


def _follow_calls(evidence: Evidence) -> Iterator[Finding]:
    """Go through the deltas as a strict client would, and report where it would go wrong."""
    calls: list[_CallSoFar] = []
    by_index: dict[int | None, _CallSoFar] = {}
    by_id: dict[str, _CallSoFar] = {}
    for chunk, delta in ((s.chunk, d) for s in evidence.output.deltas for d in s.delta.tool_calls):
        call = by_index.get(delta.index)
        if delta.index is None or delta.index < 0:
            text = "a call has no valid index, which clients need to join its fragments"
            yield RULE.warning(chunk, text)
        if call and delta.name and delta.id and call.id and delta.id != call.id:
            if delta.index is not None:
                text = (
                    f"the call to $name has the same index ({delta.index}) as $other, "
                    "so clients join the two into one"
                )
                yield RULE.error(chunk, message(text, name=delta.name, other=call.label))
            call = None
        if call:
            yield from _changes(call, delta, chunk, evidence.is_excerpt)
        else:
            call = by_index[delta.index] = _CallSoFar(chunk)
            calls.append(call)
        call.name = call.name or delta.name
        call.has_arguments = call.has_arguments or bool(delta.arguments)
        if call.id is None and delta.id is not None:
            call.id = delta.id
            if delta.id and (other := by_id.setdefault(delta.id, call)) is not call:
                text = '$call has the same ID ("$id") as $other, so their results get mixed up'
                yield RULE.error(
                    chunk, message(text, call=call.label, id=delta.id, other=other.label)
                )
    yield from _missing_fields(evidence, calls)


def _changes(call: _CallSoFar, delta: CallDelta, chunk: int, is_excerpt: bool) -> Iterator[Finding]:
    is_late = (delta.name and not call.name) or (delta.id and not call.id)
    if is_late and call.has_arguments and not is_excerpt:
        text = "a call's name or ID comes after its arguments, but most clients need it first"
        yield RULE.warning(chunk, text)
    if delta.id and call.id and delta.id != call.id:
        text = "the ID of $call changes, so clients that track calls by ID start another one"
        yield RULE.error(chunk, message(text, call=call.label))
    if delta.name and delta.name == call.name:
        text = (
            'the name "$name" is sent again, so clients that join fragments, '
            'as OpenAI\'s Python SDK does, get "$joined"'
        )
        yield RULE.warning(chunk, message(text, name=delta.name, joined=delta.name * 2))
    elif delta.name and call.name and call.has_arguments:
        text = (
            '$call is renamed to "$name" after its arguments have begun: '
            "two calls probably share an index"
        )
        yield RULE.error(chunk, message(text, call=call.label, name=delta.name))


def _missing_fields(evidence: Evidence, calls: list[_CallSoFar]) -> Iterator[Finding]:
    for call in calls:
        name_may_be_due = evidence.is_incomplete and not call.has_arguments
        if not call.name and not (evidence.is_excerpt or name_may_be_due):
            text = "a call has no name: the parser lost it, or gave a fragment the wrong index"
            yield RULE.error(call.chunk, text)
        elif call.name and call.id is None:
            text = "$call has no ID, which the client needs to send its result back"
            yield RULE.error(call.chunk, message(text, call=call.label))


RULE = Rule(
    "call-identity",
    "A tool call's index, ID or name is missing, changes, or is shared with another call.",
    """\
A client joins a call's fragments by their index, runs the call by its name, and sends the result
back under its ID. It is an error when a call has no name or no ID, when either changes, or when two
calls have the same index or ID. The fault is in the server's tool parser, or in a gateway that
translates for the server. A replayed parser must give each call an ID and a name too.

In Responses it is also an error when `response.completed` has another `call_id` or name than the
item that was streamed. Clients run the streamed call, but take their history from that last event.

Some clients cope with a missing index, a name that is sent again, and a name or ID that follows the
arguments, so those are warnings. Ollama's native API and the older `function_call` need no ID.""",
    check,
    symptom="a tool call has a wrong index, ID or name",
    cause=Cause.WIRE,
    senders=(Sender.SERVER, Sender.PARSER),
    is_about_calls=True,
)
