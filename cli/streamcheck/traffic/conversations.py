"""Links each turn of a conversation to the turn whose reply it sends back.

No API has an ID for a conversation, so the histories are all there is to go by. The turns are taken
in order of time, and the last reply in each one's history is looked up among the replies so far:

1. by `previous_response_id`, in Responses;
2. by the ID of a tool call, if that ID looks random and so cannot be another call's too;
3. by its text and calls, together with the message that it answered;
4. by the whole history before it, with its text, or if just one turn had that history.

The last of these finds a reply that the client has changed beyond recognition. But it would also
find the wrong reply if the right one was not recorded, so the client is not blamed on it alone.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from streamcheck.model.cause import Cause
from streamcheck.model.diagnosis import Diagnosis, Fix
from streamcheck.model.finding import SEVERITIES, Finding
from streamcheck.model.message import message
from streamcheck.traffic import sent_back
from streamcheck.traffic.digests import is_random_id
from streamcheck.traffic.sent_back import LONGEST_NAME
from streamcheck.traffic.turns import EarlierReply, ReplyDigest, Turn
from streamcheck.traffic.verdict import Place, Verdict

_MOST_CANDIDATES = 50
"""An evaluation may send one request thousands of times. Only its latest replies are tried."""
_FOLLOWS_FROM_DAMAGE = (Cause.HISTORY, Cause.SERVER_ERROR)


class _Reply(NamedTuple):
    """One choice of a turn that has been placed."""

    verdict: Verdict
    turn: Turn
    place: Place
    digest: ReplyDigest


class _Match(NamedTuple):
    reply: _Reply
    is_certain: bool = True


def link_conversations(
    verdicts: Sequence[Verdict], ignored_rules: Collection[str] = ()
) -> list[Verdict]:
    """Return the verdicts in the same order, with their places and what those reveal."""
    linked, replies = list(verdicts), _Replies()
    for index in sorted(range(len(verdicts)), key=lambda n: order_in_time(verdicts[n])):
        if turn := verdicts[index].turn:
            linked[index] = _linked(verdicts[index], turn, replies, ignored_rules)
            replies.add(linked[index])
    return linked


def order_in_time(verdict: Verdict) -> tuple[float, int]:
    """A recording's time is in whole seconds. Within one second, the shorter history came first."""
    time, turn = verdict.exchange.time, verdict.turn
    return int(time.timestamp()) if time else 0, turn.message_count if turn else 0


class _Replies:
    """The replies so far, under each key that they can be looked up by."""

    def __init__(self) -> None:
        self._by_key: dict[tuple[object, ...], list[_Reply]] = defaultdict(list)
        self.continued: set[str] = set()
        """The names of the turns that have a next one."""

    def add(self, verdict: Verdict) -> None:
        turn, place = verdict.turn, verdict.place
        assert turn and place  # noqa: PT018
        for digest in turn.replies:
            keys = [
                ("response", verdict.exchange.response_id),
                *(("call", call.id) for call in digest.calls if is_random_id(call.id)),
                ("reply", turn.context.last_message, digest.digest),
                ("history", turn.context.history),
            ]
            for key in keys:
                self._by_key[key].append(_Reply(verdict, turn, place, digest))

    def with_response_id(self, response_id: str | None) -> _Reply | None:
        return next(iter(self._latest("response", response_id)), None) if response_id else None

    def find(self, earlier: EarlierReply, url: str | None) -> _Match | None:
        """Return the reply that a message in the history of a request to `url` stands for."""
        back, context = earlier.reply, earlier.context

        def likelihood(reply: _Reply) -> tuple[bool, ...]:
            # With a proxy on each side of a gateway, every reply is recorded twice.
            return (
                reply.verdict.exchange.url == url,
                reply.turn.context.history == context.history,
                reply.digest.reasoning.matches(back.reasoning),
                reply.verdict.name not in self.continued,
            )

        ids = filter(is_random_id, [*(call.id for call in back.calls), *earlier.answered_ids])
        found = [reply for each in ids for reply in self._latest("call", each)]
        if found := found or self._latest("reply", context.last_message, back.digest):
            return _Match(max(found, key=likelihood))
        found = self._latest("history", context.history)
        found = [reply for reply in found if reply.verdict.exchange.url == url] or found
        # The client may have left out the text beside the calls, and given them new IDs.
        calls = {call.digest for call in back.calls}
        if same := [r for r in found if calls and calls == {c.digest for c in r.digest.calls}]:
            return _Match(max(same, key=likelihood), is_certain=len(found) == 1)
        # Two replies with random call IDs of their own are two different replies.
        if _has_random_call_id(back):
            found = [reply for reply in found if not _has_random_call_id(reply.digest)]
        if same := [reply for reply in found if _has_same_generated_text(reply.digest, back)]:
            is_certain = len({reply.digest.digest for reply in same}) == 1
            return _Match(max(same, key=likelihood), is_certain)
        if len(found) != 1:
            return None
        # `proxy --only-faulty` keeps a faulty reply, and not the healthy one to a second attempt.
        is_certain = _resembles(found[0].digest, back) and not found[0].verdict.is_faulty
        return _Match(found[0], is_certain)

    def _latest(self, *key: object) -> list[_Reply]:
        return self._by_key.get(key, [])[: -_MOST_CANDIDATES - 1 : -1]


def _has_random_call_id(reply: ReplyDigest) -> bool:
    return any(is_random_id(call.id) for call in reply.calls)


def _has_same_generated_text(sent: ReplyDigest, back: ReplyDigest) -> bool:
    """Two samples may introduce different calls in the same words, so that alone is not enough."""
    has_same_answer = bool(sent.answer) and sent.answer.matches(back.answer) and not back.calls
    return has_same_answer or (bool(sent.reasoning) and sent.reasoning.matches(back.reasoning))


def _resembles(sent: ReplyDigest, back: ReplyDigest) -> bool:
    shared_ids = {call.id for call in sent.calls} & {call.id for call in back.calls}
    shared_calls = {call.digest for call in sent.calls} & {call.digest for call in back.calls}
    is_empty = not (back.answer or back.calls)
    return bool(shared_ids or shared_calls) or is_empty or sent.answer.starts_like(back.answer)


def _linked(
    verdict: Verdict, turn: Turn, replies: _Replies, ignored_rules: Collection[str]
) -> Verdict:
    if stored := replies.with_response_id(turn.previous_response_id):
        # The server keeps the history, so all of the reply is in it, and the client has no say.
        is_damaged = sent_back.carries_damage(stored.digest, stored.verdict.faults, stored.digest)
        began_in = stored.place.damage_began_in or (stored.verdict.name if is_damaged else None)
        place = Place(stored.place.first, stored.place.turn + 1, stored.verdict.name, began_in)
        return _with_origin(replace(verdict, place=place))
    found = ((each, replies.find(each, verdict.exchange.url)) for each in turn.earlier)
    matches = [(earlier, match) for earlier, match in found if match]
    reply_count = turn.earlier[-1].turn if turn.earlier else 0
    if not matches:
        return replace(verdict, place=Place(verdict.name, reply_count + 1))
    previous, is_certain = matches[-1][1]
    own = [earlier for earlier, match in matches if match.reply.verdict is previous.verdict]
    unrecorded_count = reply_count - own[-1].turn
    replies.continued.add(previous.verdict.name)
    place = Place(
        previous.place.first,
        previous.place.turn + 1 + unrecorded_count,
        previous.verdict.name,
        next(_origins_of_damage(matches, reply_count), None),
    )
    verdict = _with_origin(replace(verdict, place=place))
    if unrecorded_count or not previous.turn.is_finished:
        return verdict
    is_whole = own[0].context.last_message == previous.turn.context.last_message or (
        own[0].turn > max(1, turn.earlier[0].turn)
    )
    faults = previous.verdict.faults
    altered = list(sent_back.alterations(previous.digest, faults, own, is_whole=is_whole))
    if not altered:
        return verdict
    if sent_back.KIND in ignored_rules:
        return replace(verdict, ignored_count=verdict.ignored_count + len(altered))
    name = previous.verdict.name
    blamed = sent_back.blame_client(altered, own[0].number, name, is_certain=is_certain)
    return _with_more(verdict, *blamed)


def _origins_of_damage(
    matches: Sequence[tuple[EarlierReply, _Match]], reply_count: int
) -> Iterator[str]:
    """Yield the turns whose damage is in this history, the earliest first."""
    previous = matches[-1][1].reply
    # What the previous turn's history had is still there, unless the client has since trimmed it.
    previous_count = previous.turn.earlier[-1].turn if previous.turn.earlier else 0
    if previous.place.damage_began_in and reply_count > previous_count:
        yield previous.place.damage_began_in
    for earlier, (reply, is_certain) in matches:
        faults = reply.verdict.faults
        has_its_leak = earlier.has_leak and is_certain and bool(faults)
        if has_its_leak or sent_back.carries_damage(reply.digest, faults, earlier.reply):
            yield reply.verdict.name


def _with_origin(verdict: Verdict) -> Verdict:
    """Name the turn where the damage began, in each diagnosis that it may explain."""
    origin = verdict.place.damage_began_in if verdict.place else None
    if not (origin and any(each.kind in _FOLLOWS_FROM_DAMAGE for each in verdict.diagnoses)):
        return verdict

    def traced(diagnosis: Diagnosis) -> Diagnosis:
        if diagnosis.kind not in _FOLLOWS_FROM_DAMAGE:
            return diagnosis
        text = "$cause The history has a damaged reply: that began in $origin."
        fixes = diagnosis.fixes
        if diagnosis.kind == Cause.HISTORY:  # Its last fix says how to find that turn.
            text, fixes = "$cause The damage began in $origin.", fixes[:-1]
        cause = message(text, LONGEST_NAME, cause=diagnosis.cause, origin=origin)
        first = Fix(message("Fix the fault in $origin first.", LONGEST_NAME, origin=origin))
        return replace(diagnosis, cause=cause, fixes=(first, *fixes))

    return replace(verdict, diagnoses=list(map(traced, verdict.diagnoses)), is_revised=True)


def _with_more(verdict: Verdict, findings: Sequence[Finding], diagnosis: Diagnosis) -> Verdict:
    """Add findings and their diagnosis, and keep both in order of severity."""
    merged = [*verdict.findings, *findings]
    order = sorted(
        range(len(merged)), key=lambda n: (SEVERITIES.index(merged[n].severity), merged[n].chunk)
    )
    new_index = {old: new for new, old in enumerate(order)}
    added = replace(diagnosis, findings=tuple(range(len(verdict.findings), len(merged))))
    diagnoses = [
        replace(each, findings=tuple(sorted(new_index[n] for n in each.findings)))
        for each in [*verdict.diagnoses, added]
    ]
    return replace(
        verdict,
        findings=[merged[n] for n in order],
        diagnoses=sorted(diagnoses, key=lambda each: each.findings[0]),
        is_revised=True,
    )
