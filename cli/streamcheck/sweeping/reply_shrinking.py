"""Shrinks a generated reply that shows a fault to the simplest reply that still shows it."""

from collections.abc import Callable

from streamcheck.model.inputs import RawText
from streamcheck.model.intended import IntendedReply
from streamcheck.sources.generated.simplifying import simpler_replies
from streamcheck.sources.scenarios import load_generated, name_of_reply, scenario_configs, set_of
from streamcheck_parsers.family_table import FamilyTable

_MOST_TRIALS = 60
"""A count, and not a time, so that the result is the same on every machine."""


def load_alike(loaded: RawText, reply: IntendedReply, families: FamilyTable) -> RawText | None:
    """Write another reply in the format of this one, if that can express it."""
    set_name = set_of(loaded.source)
    config = scenario_configs(families)[set_name]
    tokenizer = loaded.tokenizer.location if loaded.tokenizer else None
    return load_generated(name_of_reply(set_name, reply), reply, config, tokenizer, families)


def shrink_reply(
    loaded: RawText, families: FamilyTable, still_fails: Callable[[RawText], bool]
) -> RawText:
    """Return the simplest reply found, under a name that holds all of it.

    Two replies that shrink to the same one therefore have the same `source`.
    """
    assert loaded.intended
    simplest = load_alike(loaded, loaded.intended, families) or loaded
    tried = {simplest.source}
    proposals = simpler_replies(loaded.intended)
    while len(tried) <= _MOST_TRIALS and (proposal := next(proposals, None)):
        candidate = load_alike(loaded, proposal, families)
        if candidate and candidate.source not in tried:
            tried.add(candidate.source)
            if still_fails(candidate):
                simplest, proposals = candidate, simpler_replies(proposal)
    return simplest
