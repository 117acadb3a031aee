"""Converts a family to what a recording stores, and back. The chat template is never stored."""

import json
from functools import lru_cache

from streamcheck.families.catalogue import builtin_families
from streamcheck.families.definition import Definition, to_definition
from streamcheck.families.validation import DefinitionError, checked_family
from streamcheck_parsers.family import Family

_NEVER_STORED = "stripped_markup_patterns"
"""A regular expression from a stranger's recording could run for ever."""


def to_stored(family: Family) -> Definition:
    if family in builtin_families().members:
        return {"based_on": family.name}
    return {key: value for key, value in to_definition(family).items() if key != _NEVER_STORED}


def from_stored(stored: Definition) -> Family | None:
    """Return None if this release cannot read it, as may happen if a later one wrote it."""
    return _from_json(json.dumps({k: v for k, v in stored.items() if k != _NEVER_STORED}))


@lru_cache(maxsize=16)  # A folder's recordings then share one family, and its compiled tags.
def _from_json(text: str) -> Family | None:
    stored = json.loads(text)
    if stored.keys() == {"based_on"}:
        return builtin_families().named(stored["based_on"])
    try:
        return checked_family(stored)
    except DefinitionError:
        return None
