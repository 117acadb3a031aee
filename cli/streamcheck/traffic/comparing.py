"""Compares two recordings of one request, and says which layer caused each difference.

That depends on whether the model generated the same tokens for both:

- With one response ID there was one generation, so a gateway made every difference.
- With the same tokens, the servers' parsers made every difference.
- With other tokens, the model chose other words. Only the findings are compared then, since each
  reply has been checked against its own tokens.
- If the tokens are not known, a difference counts only if other words could not cause it, as when
  the same text is in another channel.

The fields of `Change` and `PairReport` are the keys of `diff --format json`.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from streamcheck.analysis.exchange import exchange_of
from streamcheck.analysis.result import Analysis
from streamcheck.model.diagnosis import Layer
from streamcheck.model.finding import Finding
from streamcheck.model.output import Output
from streamcheck.model.wording import count, shorten
from streamcheck.rules import token_count
from streamcheck.traffic.reply_changes import Difference, reply_differences
from streamcheck.traffic.request_changes import request_changes
from streamcheck.traffic.verdict import error_in_place_of_reply

Generation = Literal["same", "different", "unknown"]

_THINK_TAGS = ("<think>", "</think>", "<thinking>", "</thinking>")
"""A gateway adds these, whatever the model's own markers are."""
_WIRE_RULES = {"aborted", "bad-encoding", "call-identity", "event-order"}
"""Only these can differ between two streams that assemble to the same reply."""


@dataclass
class Change:
    change: Literal["fixed", "new", "changed"]
    rule: str
    message: str
    layer: Layer


@dataclass
class PairReport:
    old: str | None
    new: str | None
    """One of the two is None for a stream that has no partner."""
    old_stream: int | None
    new_stream: int | None
    changes: list[Change] = field(default_factory=list)
    same_response: bool = False
    generation: Generation = "unknown"
    """Whether the model generated the same tokens for both."""
    wording: list[str] = field(default_factory=list)
    """The differences that the model's own choice of words explains."""
    request_changes: list[str] = field(default_factory=list)
    metadata_changes: list[str] = field(default_factory=list)
    """For one response, what differs apart from the reply: its usage, model or call IDs."""

    @property
    def needs_review(self) -> bool:
        return any(each.change != "fixed" for each in self.changes)


def compare(
    old: Analysis, new: Analysis, *, has_same_id: bool, ignored_rules: Collection[str] = ()
) -> PairReport:
    generation = _generation(old, new)
    is_same_response = has_same_id and generation != "different"
    report = PairReport(
        old.loaded.source,
        new.loaded.source,
        old.loaded.position.number,
        new.loaded.position.number,
        same_response=is_same_response,
        generation="same" if is_same_response else generation,
        request_changes=request_changes(old.loaded.request, new.loaded.request),
        metadata_changes=list(_metadata_changes(old, new)) if is_same_response else [],
    )
    old_error, new_error = error_in_place_of_reply(old), error_in_place_of_reply(new)
    if old_error is None and new_error is None:
        _compare_replies(old, new, report)
    elif old_error is None:
        why = shorten(new_error or "", 200)
        report.changes = [Change("new", "aborted", f"the request is refused: {why}", "server")]
    elif new_error is None:
        why = shorten(old_error, 200)
        fixed = Change("fixed", "aborted", f"the request was refused: {why}", "server")
        report.changes = [*(_change("new", new, f) for f in _faults(new).values()), fixed]
    report.changes = [each for each in report.changes if each.rule not in ignored_rules]
    return report


def _compare_replies(old: Analysis, new: Analysis, report: PairReport) -> None:
    differences = list(_differences(old, new))
    old_faults, new_faults = _faults(old), _faults(new)
    rules = [r for r in {**new_faults, **old_faults} if differences or r in _WIRE_RULES]
    unchecked = {skipped.rule for skipped in new.result.skipped}
    added = [_change("new", new, new_faults[r]) for r in rules if r not in old_faults]
    fixed = [
        _change("fixed", old, old_faults[rule])
        for rule in rules
        if rule not in new_faults and rule not in unchecked
    ]
    is_structural = report.generation == "unknown" and any(d.is_structural for d in differences)
    if report.generation != "same" and not is_structural:
        report.wording, differences = [str(each.description) for each in differences], []
    layer: Layer = "parser" if report.generation == "same" else "unknown"
    if report.same_response:
        layer = "gateway"
    elif any(each.rule not in _WIRE_RULES for each in (*added, *fixed)):
        # The findings explain the differences, and say which side is right.
        rules_found = {each.rule for each in added}
        differences = [each for each in differences if each.rule in rules_found and is_structural]
    changed = []
    for difference in differences:
        # Beside a finding of the same rule, the difference says better what has changed.
        if same := next((each for each in (*added, *fixed) if each.rule == difference.rule), None):
            same.message = str(difference.description)
        else:
            changed.append(Change("changed", difference.rule, str(difference.description), layer))
    report.changes = [*added, *changed, *fixed]
    for change in report.changes if report.same_response else ():
        change.layer = "gateway"


def _differences(old: Analysis, new: Analysis) -> Iterator[Difference]:
    olds, news = old.result.outputs, new.result.outputs
    families = filter(None, (old.detected.family, new.detected.family))
    markers = {*_THINK_TAGS, *(marker for family in families for marker in family.markers)}
    markers = {marker for marker in markers if len(marker.strip()) > 1}
    for choice in dict.fromkeys([*olds, *news]):
        before, after = olds.get(choice, Output(choice)), news.get(choice, Output(choice))
        if not (_was_interrupted(old, before, after) or _was_interrupted(new, after, before)):
            yield from reply_differences(before, after, markers)


def _was_interrupted(analysis: Analysis, own: Output, other: Output) -> bool:
    """Say whether the client hung up on a reply that so far was the same as the other."""
    ending = analysis.stream.ending if analysis.stream else None
    is_start = all(
        other.channels[channel].text.strip().startswith(sent.text.strip())
        for channel, sent in own.channels.items()
    )
    return bool(ending and ending.by == "client" and not own.finished and is_start)


def _generation(old: Analysis, new: Analysis) -> Generation:
    olds, news = old.result.evidence, new.result.evidence
    answers: set[Generation] = set()
    for choice in olds.keys() & news.keys():
        one, other = olds[choice], news[choice]
        shorter, longer = sorted((one.token_ids, other.token_ids), key=len)
        if shorter and shorter == longer:
            answers.add("same")
        elif one.diff and other.diff and one.steps and other.steps:
            texts = {
                "".join(each.decoded.texts[: each.length_before_stop_token])
                for each in (one.steps.generation, other.steps.generation)
            }
            may_lack_tokens = _is_subsequence(shorter, longer) or any(
                each.steps and each.steps.generation.missing_tokens != 0 for each in (one, other)
            )
            answers.add(
                "same" if len(texts) == 1 else "unknown" if may_lack_tokens else "different"
            )
        else:
            # A gateway that drops the chunks with no delta drops their IDs too.
            is_different = shorter and not _is_subsequence(shorter, longer)
            answers.add("different" if is_different else "unknown")
    return "different" if "different" in answers else "same" if answers == {"same"} else "unknown"


def _is_subsequence(shorter: Sequence[int], longer: Sequence[int]) -> bool:
    remaining = iter(longer)
    return bool(shorter) and all(each in remaining for each in shorter)


def _faults(analysis: Analysis) -> dict[str, Finding]:
    """Return the first error or warning of each rule. Token IDs are no part of the reply."""
    faults: dict[str, Finding] = {}
    for finding in analysis.result.findings:
        if finding.severity != "note" and not token_count.is_about_dropped_tokens(finding):
            faults.setdefault(finding.rule, finding)
    return faults


def _change(change: Literal["new", "fixed"], analysis: Analysis, finding: Finding) -> Change:
    index = analysis.result.findings.index(finding)
    layers: Iterator[Layer] = (d.layer for d in analysis.diagnoses if index in d.findings)
    return Change(change, finding.rule, finding.message, next(layers, "unknown"))


def _metadata_changes(old: Analysis, new: Analysis) -> Iterator[str]:
    before, after = exchange_of(old.loaded), exchange_of(new.loaded)
    if before.model and after.model and before.model != after.model:
        yield f"the model was {shorten(before.model)}, and is now {shorten(after.model)}"
    # A client that does not ask for the usage is not sent it.
    is_chat = new.dialect in ("chat", "completions")
    is_usage_due = not is_chat or new.loaded.request.wants_usage
    if before.usage and not after.usage and is_usage_due:
        yield "the usage is now missing"
    elif before.usage and after.usage and before.usage != after.usage:
        was, now = before.usage["total_tokens"], after.usage["total_tokens"]
        yield f"the usage was {count(was, 'token')} in all, and is now {now:,}"
    sent, arrived = (sum(len(e.token_ids) for e in a.result.evidence.values()) for a in (old, new))
    if 0 < arrived < sent:
        yield "some of the token IDs are now missing"
    old_ids, new_ids = (
        [call.id for output in side.result.outputs.values() for call in output.calls]
        for side in (old, new)
    )
    if len(old_ids) == len(new_ids) and old_ids != new_ids:
        yield "the tool calls have other IDs"
