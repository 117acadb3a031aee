"""What is kept of a recording to find its place in a conversation. Its size is bounded."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby

from msgspec import Struct

from streamcheck.analysis.result import Analysis
from streamcheck.diagnosis.history import find_leak
from streamcheck.model.output import Output
from streamcheck.traffic.digests import TextDigest, argument_digests, digest, text_digest
from streamcheck.traffic.messages import Call, ChatMessage, messages_of

_QUESTION_LENGTH = 120
_MOST_EARLIER_REPLIES = 4
"""More than the last is kept, because the turns just before this one may not have been recorded."""
_REASONING_BLOCK = re.compile(
    r"\s*(?:<([\w:]+)>.*?</\1>|\[THINK\].*?\[/THINK\])(?=\s*\S)|.*?</think(?:ing)?>", re.DOTALL
)
"""Clients move the reasoning into the content between such tags, and out of it."""


class CallDigest(Struct, frozen=True):
    id: str | None
    name: str
    digest: bytes
    """Of the name and the arguments."""
    arguments: Mapping[str, TextDigest] | None
    """None if they are not a JSON object."""


class ReplyDigest(Struct, frozen=True):
    """A reply as the server sent it, or as the client sent it back."""

    reasoning: TextDigest
    content: TextDigest
    answer: TextDigest
    """The content, without a block of reasoning at its start."""
    all_text: bytes
    """The digest of the reasoning followed by the content."""
    calls: tuple[CallDigest, ...]

    @property
    def digest(self) -> bytes:
        """It leaves out what clients are free to change: the reasoning, and the calls' IDs."""
        return digest(self.answer.digest, *sorted(call.digest for call in self.calls))


class Context(Struct, frozen=True, gc=False):
    """The messages that a reply followed. Agents change their system prompt, so it is left out."""

    history: bytes
    """The digest of all of them, but for the text of earlier replies, which clients shorten."""
    last_message: bytes
    """This still matches when the client has trimmed or summarised the older messages."""


class EarlierReply(Struct, frozen=True):
    """The assistant's messages between two others in a request's history."""

    number: int
    """The place of the first of them in the request, counted from 1."""
    turn: int
    """How many replies the history has up to and including this one."""
    context: Context
    reply: ReplyDigest
    answered_ids: tuple[str, ...]
    """The calls whose results follow it."""
    has_leak: bool
    """It is the first in the history that has leaked markup in its text."""


class Turn(Struct, frozen=True):
    context: Context
    message_count: int
    question: str
    """The start of the user's last message, by which people know a conversation."""
    earlier: tuple[EarlierReply, ...]
    """The last few replies in its history, and any that has leaked markup. The oldest is first."""
    previous_response_id: str | None
    replies: tuple[ReplyDigest, ...]
    """One for each choice."""
    is_finished: bool


def turn_of(analysis: Analysis) -> Turn | None:
    """Return None for an input with no request, or one that no server sent."""
    stream = analysis.stream
    if not (stream and (messages := messages_of(stream.request))):
        return None
    previous_id = stream.request.body.get("previous_response_id")
    leak = find_leak(stream.request, analysis.config.family) if analysis.diagnoses else None
    # In Responses, the server may hold the call that a result answers.
    groups = list(_grouped(messages, adds_missing_replies=stream.dialect != "responses"))
    contexts = list(_contexts(groups))
    places = [n for n, group in enumerate(groups) if _is_reply(group)]
    # A last message of the assistant's is a prefill, which the reply continues.
    if places and places[-1] == len(groups) - 1 and not any(each.calls for each in groups[-1]):
        own_context = contexts[places.pop()]
    else:
        own_context = contexts[-1]
    earlier = []
    for turn, place in enumerate(places, 1):
        group, after = groups[place], groups[place + 1] if place + 1 < len(groups) else []
        has_leak = any(leak and leak.position == each.number for each in group)
        if has_leak or turn > len(places) - _MOST_EARLIER_REPLIES:
            number, answered = (group or after)[0].number, (each.call_id for each in after)
            reply, answered_ids = _sent_back(group), tuple(filter(None, answered))
            earlier.append(
                EarlierReply(number, turn, contexts[place], reply, answered_ids, has_leak)
            )
    outputs = analysis.result.outputs.values() if stream.form != "error" else ()
    prefill = stream.request.prefill
    return Turn(
        own_context,
        len(messages),
        next(
            (m.content.strip()[:_QUESTION_LENGTH] for m in messages[::-1] if m.role == "user"), ""
        ),
        tuple(earlier),
        previous_id if isinstance(previous_id, str) else None,
        replies=tuple(map(streamed_digest, outputs)),
        # Clients differ in whether they put a prefill in front of the reply that continued it.
        is_finished=all(each.finished for each in outputs) and not (stream.is_excerpt or prefill),
    )


def _is_reply(group: Sequence[ChatMessage]) -> bool:
    return not group or group[0].role == "assistant"


def _grouped(
    messages: Iterable[ChatMessage], *, adds_missing_replies: bool
) -> Iterator[list[ChatMessage]]:
    """Yield each run of messages with one role. Responses has an item for each part of a reply.

    An empty group stands for a reply that is missing, although a tool's result answers it.
    """
    previous_role = None
    spoken = (each for each in messages if not each.is_instruction)
    for role, run in groupby(spoken, key=lambda each: each.role):
        group = list(run)
        if adds_missing_replies and group[0].is_result and previous_role == "user":
            yield []
        yield group
        previous_role = role


def _contexts(groups: Sequence[Sequence[ChatMessage]]) -> Iterator[Context]:
    """Yield the context of each group, and then that of a reply to them all."""
    history = last_message = digest()
    for group in groups:
        yield Context(history, last_message)
        for each in () if _is_reply(group) else group:
            last_message = digest(each.role, each.content.strip())
            history = digest(history, last_message, each.call_id or "")
    yield Context(history, last_message)


def _sent_back(group: Sequence[ChatMessage]) -> ReplyDigest:
    reasoning = "".join(each.reasoning for each in group)
    content = "".join(each.content for each in group)
    return _reply_digest(reasoning, content, (call for each in group for call in each.calls))


def streamed_digest(output: Output) -> ReplyDigest:
    calls = (Call(call.id, call.name, call.arguments.text) for call in output.calls)
    return _reply_digest(output.reasoning, output.content, calls)


def _reply_digest(reasoning: str, content: str, calls: Iterable[Call]) -> ReplyDigest:
    whole, block = text_digest(content), _REASONING_BLOCK.match(content)
    return ReplyDigest(
        reasoning=text_digest(reasoning),
        content=whole,
        answer=text_digest(content[block.end() :]) if block else whole,
        all_text=text_digest(reasoning + content).digest,
        calls=tuple(map(_call_digest, calls)),
    )


def _call_digest(call: Call) -> CallDigest:
    arguments = argument_digests(call.arguments)
    if arguments is None:
        return CallDigest(call.id, call.name, digest(call.name, call.arguments.strip()), None)
    values = (digest(name, value.digest) for name, value in sorted(arguments.items()))
    return CallDigest(call.id, call.name, digest(call.name, *values), arguments)
