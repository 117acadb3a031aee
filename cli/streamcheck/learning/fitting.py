"""Decides whether a model needs its learned family, or whether a built-in one already reads it."""

from collections.abc import Iterable
from contextlib import suppress

from streamcheck.errors import StreamcheckError
from streamcheck.families import builtin_families
from streamcheck.learning.learn import Learned, learn
from streamcheck.learning.proof import difference_in
from streamcheck.learning.template import ChatTemplate, Render
from streamcheck_parsers.family import Family
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.formats import CallFormat


def try_learning(template: ChatTemplate, name: str, render: Render | None = None) -> Learned | None:
    """Learn without being asked to. So a template that cannot be learned is no error."""
    with suppress(StreamcheckError):
        return learn(
            template, f"{name}_learned" if builtin_families().named(name) else name, render
        )
    return None


def family_if_new(learned: Learned | None, families: FamilyTable) -> Family | None:
    """Return the learned family, unless it cannot be relied on or a known one fits."""
    if not learned or learned.essential_failure or fitting_family(learned, families):
        return None
    return learned.family if learned.family.reasoning or learned.family.calls else None


def fitting_family(learned: Learned, families: Iterable[Family]) -> Family | None:
    """Return a known family that reads all the template's replies, if they have any markup."""
    own = learned.family
    proofs = [p for p in learned.proofs if any(p.reply) and p not in learned.failures]
    if not (own.reasoning or own.calls) or learned.essential_failure:
        return None
    texts = "\n".join(proof.text for proof in proofs)
    ends = {each.end_marker for each in own.reasoning}
    # This test is quick, and leaves only a few families whose tags have to be compiled.
    candidates = [
        family
        for family in families
        if ends <= {each.end_marker for each in family.reasoning}
        and (not own.calls or any(_may_start_in(each, texts) for each in family.calls))
    ]
    candidates.sort(key=lambda family: own.stop_tokens[0] not in family.stop_tokens)
    return next((f for f in candidates if not any(difference_in(p, f) for p in proofs)), None)


def _may_start_in(call_format: CallFormat, text: str) -> bool:
    return call_format.allows_bare_calls or call_format.start_with_section.prefix in text
