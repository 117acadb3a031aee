"""Compares a reply with what the client sent back of it in the next turn's request."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from streamcheck.model.diagnosis import Diagnosis, Fix
from streamcheck.model.finding import Finding, Severity
from streamcheck.model.message import Message, message
from streamcheck.rules import altered_history
from streamcheck.traffic.turns import CallDigest, EarlierReply, ReplyDigest

KIND = altered_history.RULE.name
"""The `kind` of the diagnosis that blames the client."""
LONGEST_NAME = 2000
"""A file's name is quoted whole, so that it can be copied."""

_TEXT_RULES = {"marker-leak", "misrouted-text", "lost-text", "extra-text", "bad-encoding"}
_CALL_RULES = {"invalid-arguments", "wrong-arguments"}
_CALL_WAS_TEXT_RULES = {"lost-call", "not-separated"}


class Alteration(NamedTuple):
    severity: Severity
    summary: str
    description: Message


def carries_damage(sent: ReplyDigest, faults: Sequence[Finding], back: ReplyDigest) -> bool:
    """Say whether a part of the reply that has one of these faults came back as it was sent."""
    channels = {
        "content": bool(sent.content) and sent.content.matches(back.content),
        "reasoning": bool(sent.reasoning) and sent.reasoning.matches(back.reasoning),
    }
    has_same_call = bool({c.digest for c in sent.calls} & {c.digest for c in back.calls})
    for fault in faults:
        if fault.rule in ("misrouted-text", "lost-call") and channels["content"]:
            return True
        is_about_text = fault.rule in _TEXT_RULES and fault.channel
        if is_about_text and channels[str(fault.channel)]:
            return True
        if not is_about_text and fault.rule in _CALL_RULES | _TEXT_RULES and has_same_call:
            return True
    return False


def alterations(
    sent: ReplyDigest, faults: Sequence[Finding], back: Sequence[EarlierReply], *, is_whole: bool
) -> Iterator[Alteration]:
    """Yield what the client changed. `faults` are those of `sent`, which a client may repair.

    `back` has several items if the client sent each call back in a message of its own. `is_whole`
    is False if the history may have been truncated in the middle of those.
    """
    rules = {fault.rule for fault in faults}
    had_call_as_text = bool(rules & (_CALL_WAS_TEXT_RULES | {"marker-leak"}))
    returned = [call for each in back for call in each.reply.calls]
    # Clients merge calls that have the same ID or index, and that is the server's fault.
    pairs = [] if "call-identity" in rules else list(paired_calls(sent.calls, returned))
    for before, after in pairs:
        if before and before.arguments is None:
            continue  # Nor can they send arguments back that are not JSON.
        if before and after:
            yield from _changes_in_call(before, after)
        elif before and is_whole:
            text = message("the call to $name is missing", name=before.name)
            yield Alteration("warning", "the client dropped a tool call", text)
        # An agent may well read a call out of the text, or force one after the reply.
        elif after and sent.calls and not had_call_as_text:
            text = message("it has a call to $name that the model did not make", name=after.name)
            yield Alteration("warning", "the client added a tool call", text)
    has_calls_from_text = bool(returned) and not sent.calls
    if is_whole and not (had_call_as_text or has_calls_from_text or rules & _TEXT_RULES):
        yield from _changes_in_text(sent, [each.reply for each in back])


def paired_calls(
    sent: Sequence[CallDigest], returned: Sequence[CallDigest]
) -> Iterator[tuple[CallDigest | None, CallDigest | None]]:
    """Pair the calls that are equal, then those with the same ID, then those with the same name."""
    before, after = list(sent), list(returned)
    for field in ("digest", "id", "name"):
        for call in list(before):
            key = getattr(call, field)
            if key and (partner := next((c for c in after if getattr(c, field) == key), None)):
                before.remove(call)
                after.remove(partner)
                yield call, partner
    yield from ((call, None) for call in before)
    yield from ((None, call) for call in after)


def _changes_in_call(before: CallDigest, after: CallDigest) -> Iterator[Alteration]:
    if before.name != after.name:
        text = message("the call to $old is now one to $new", old=before.name, new=after.name)
        yield Alteration("warning", "the client renamed a tool call", text)
    elif change := changed_argument(before, after):
        text = message("in the call to $name, $change", name=before.name, change=change)
        yield Alteration("warning", "the client changed a tool call's arguments", text)


def changed_argument(before: CallDigest, after: CallDigest) -> Message | None:
    """Describe the first argument that differs."""
    if before.arguments is None or after.arguments is None:
        if before.digest == after.digest:
            return None
        is_broken = before.arguments is not None
        return Message(f"the arguments {'are no longer a JSON object' if is_broken else 'differ'}")
    for name in dict.fromkeys([*before.arguments, *after.arguments]):
        old, new = before.arguments.get(name), after.arguments.get(name)
        if old and new and not old.matches(new):
            text = '"$name" was $old and is now $new'
            if old.excerpt == new.excerpt:
                text = '"$name" differs in the middle of $old'
            return message(text, name=name, old=old.excerpt, new=new.excerpt)
        if old and not new:
            return message('"$name" was $old and is now missing', name=name, old=old.excerpt)
        if new and not old:
            return message('"$name" was added, as $new', name=name, new=new.excerpt)
    return None


def _changes_in_text(sent: ReplyDigest, back: Sequence[ReplyDigest]) -> Iterator[Alteration]:
    old, new = sent.answer, next((each.answer for each in back if each.answer), None)
    as_sent = {old.digest, sent.content.digest, sent.all_text}
    is_unchanged = (as_sent & {each.answer.digest, each.content.digest} for each in back)
    # Some APIs refuse an empty message, so clients put a placeholder in it.
    if not old or any(is_unchanged):
        return
    if not new:
        text = message('the text "$old" is missing', old=old.excerpt)
        yield Alteration("note" if sent.calls else "warning", "the client dropped some text", text)
        return
    text = message('the text "$old" is now "$new"', old=old.excerpt, new=new.excerpt)
    if old.excerpt == new.excerpt:
        text = message('the text "$old" differs in its middle', old=old.excerpt)
    kept = old.excerpt.partition("…")[0]
    if new.length > old.length and new.excerpt.startswith(kept[:30]):
        yield Alteration("note", "the client added to a reply's text", text)
    else:
        yield Alteration("warning", "the client changed a reply's text", text)


def blame_client(
    found: Sequence[Alteration], number: int, earlier_name: str, *, is_certain: bool
) -> tuple[list[Finding], Diagnosis]:
    """Return the findings for message `number`, and a diagnosis that has no indexes yet."""
    findings = [
        altered_history.RULE.finding(
            each.severity if is_certain else "note",
            0,
            message(f"message {number} of the request: $change", change=each.description),
        )
        for each in found
    ]
    worst = min(found, key=lambda each: each.severity != "warning")
    cause = f"The client sent the reply of $earlier back as message {number}, but $change."
    if not is_certain:
        cause += " Or that message is another reply to the same request, which was not recorded."
    quoted = message(cause, LONGEST_NAME, earlier=earlier_name, change=worst.description)
    fix = Message("Look at the code that builds the history in the client, or in a gateway.")
    return findings, Diagnosis(KIND, "client", Message(worst.summary), quoted, (), (Fix(fix),))
