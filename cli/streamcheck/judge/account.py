"""Sets what was sent against what was generated, under the reading kindest to the sender."""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from streamcheck.judge.align import Extra, Gap, Match, align, gaps_in
from streamcheck.judge.generation import Generation
from streamcheck.judge.truth import GeneratedCall, Role, Span, Truth, json_object, read_truth
from streamcheck.model.reply import Reply, SentCall
from streamcheck.model.request import Request
from streamcheck_parsers.reference.grammar import Grammar, grammar_for
from streamcheck_parsers.setups import Setup


@dataclass
class Account:
    generation: Generation
    truth: Truth
    matches: list[Match]
    extras: list[Extra]
    gaps: list[Gap]
    delivered: list[tuple[GeneratedCall, SentCall]]
    undelivered: list[GeneratedCall]
    invented: list[SentCall]
    stripped: list[Gap]
    """The special tokens that a server with no parser for them has dropped, as it may."""

    def text(self, part: Span | Match | Gap) -> str:
        return self.generation.text[part.start : part.end]

    def sent(self, *roles: Role) -> list[Match]:
        return [match for match in self.matches if match.span.role in roles]

    def generated_as(self, call: SentCall) -> GeneratedCall | None:
        return self._twins.get(id(call))

    @cached_property
    def _twins(self) -> dict[int, GeneratedCall]:
        return {id(sent): made for made, sent in self.delivered}

    @property
    def misrouted(self) -> list[Match]:
        return [
            match
            for match in self.sent(Role.TEXT, Role.OPTIONAL)
            if match.span.channel not in (None, match.channel) and self.text(match).strip()
        ]

    @property
    def faults(self) -> int:
        return (
            len(self.sent(Role.MARKER, Role.CALL, Role.STOPPED) + self.misrouted)
            + len(self.extras)
            + sum(gap.span.role is Role.TEXT for gap in self.gaps)
            + len(self.undelivered)
            + len(self.invented)
        )


def take_account(
    reply: Reply, generation: Generation, setup: Setup, request: Request, prompt: str | None
) -> Account:
    def under(grammar: Grammar) -> Account:
        truth = read_truth(generation, grammar, setup.family, request)
        return _account(reply, generation, truth, request, setup)

    grammar = grammar_for(setup, request.body, prompt)
    best = under(grammar)
    for other in _other_readings(reply, generation, setup, request, prompt):
        if not best.faults:
            break
        account = under(other(grammar))
        if account.faults < best.faults:
            grammar, best = other(grammar), account
    return best


def _other_readings(
    reply: Reply, generation: Generation, setup: Setup, request: Request, prompt: str | None
) -> Iterator[Callable[[Grammar], Grammar]]:
    """Yield the points on which this reply can fairly be read another way."""
    if not setup.family:
        return
    text = generation.text
    unfinished = generation.cut or not reply.finished
    if forms := setup.reasoning:
        if prompt is None:
            turned_off = request.turns_thinking_off
        else:
            turned_off = setup.family.closes_reasoning(prompt)
        closed = any(form.close in text for form in forms)
        if closed or (not turned_off and (prompt is None or unfinished)):
            yield lambda grammar: replace(grammar, opened=True)
        if turned_off:
            yield lambda grammar: replace(grammar, reasoning=())
        if any(form.open in text[len(form.open) :] for form in forms):
            yield lambda grammar: replace(grammar, reopens=True)
        if unfinished or not (setup.calls and request.invites_calls):
            yield lambda grammar: replace(grammar, ends_reasoning=())
    bare = any(form.bare and form.open for form in setup.calls)
    if setup.calls and (request.known or bare) and not request.invites_calls:
        yield lambda grammar: replace(grammar, calls=() if grammar.calls else setup.calls)
    if setup.calls:
        yield lambda grammar: replace(grammar, unframed=False)
    if bare:
        yield lambda grammar: replace(grammar, any_name=True)
    if reply.calls and not request.known:
        yield lambda grammar: replace(grammar, call_required=True)
        yield lambda grammar: replace(grammar, named_call=reply.calls[0].name)
    if "`" in text or "~~~" in text:
        yield lambda grammar: replace(grammar, quotes=False)


def _account(
    reply: Reply, generation: Generation, truth: Truth, request: Request, setup: Setup
) -> Account:
    delivered, undelivered, invented = _pair(truth.calls, reply.calls)
    if request.is_set("parallel_tool_calls", False):
        undelivered = [call for call in undelivered if call is truth.calls[0]]
    # A call that arrived is spoken for: the same words in a channel are extra.
    spoken_for = sorted((call.start, call.end) for call, _ in delivered)
    spans = [
        span for span in truth.spans if span.role is not Role.CALL or not _within(span, spoken_for)
    ]
    matches, extras = align(reply, generation, spans)
    special = setup.family and setup.family.special
    if setup.family and not setup.reasoning:
        # A server may put the opener that was in the prompt back before the content.
        restored = {("content", 0, form.open) for form in setup.family.reasoning}
        extras = [e for e in extras if e.at or (*e[:2], reply.content[: e.end]) not in restored]
    gaps = list(gaps_in(spans, matches))
    if not reply.finished:
        # Only what later text has overtaken is known to be lost.
        reached = max([0, *(match.end for match in matches), *(start for start, _ in spoken_for)])
        gaps = [gap for gap in gaps if gap.end <= reached]
        undelivered = [call for call in undelivered if call.end <= reached]
    if truth.unfinished:
        invented = invented[:-1]
    stripped = [gap for gap in gaps if special and gap.span.role is Role.UNPARSED]
    gaps = [gap for gap in gaps if not (special and gap.span.role is Role.UNPARSED)]
    return Account(
        generation, truth, matches, extras, gaps, delivered, undelivered, invented, stripped
    )


def _within(span: Span, ranges: Sequence[tuple[int, int]]) -> bool:
    index = bisect_right(ranges, span.start, key=lambda pair: pair[0])
    return bool(index) and span.start < ranges[index - 1][1]


def _pair(
    generated: Sequence[GeneratedCall], sent: Sequence[SentCall]
) -> tuple[list[tuple[GeneratedCall, SentCall]], list[GeneratedCall], list[SentCall]]:
    """Pair calls that are alike, then those of one name or the same arguments, then the rest."""
    keys: list[Callable[[str, str], Hashable]] = [
        lambda name, arguments: (name, repr(json_object(arguments) or arguments)),
        lambda name, _: name,
        lambda _, arguments: repr(json_object(arguments) or arguments),
        lambda *_: None,
    ]
    pairs = []
    left, unpaired = list(generated), list(sent)
    for key in keys:
        waiting: dict[Hashable, deque[GeneratedCall]] = defaultdict(deque)
        for made in left:
            waiting[key(made.name, made.arguments)].append(made)
        candidates, unpaired = unpaired, []
        for call in candidates:
            if queue := waiting.get(key(call.name, call.arguments.text)):
                pairs.append((queue.popleft(), call))
            else:
                unpaired.append(call)
        left = sorted((made for queue in waiting.values() for made in queue), key=lambda c: c.start)
    return pairs, left, unpaired
