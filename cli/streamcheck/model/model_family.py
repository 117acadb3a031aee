"""The family that comes with an input, as opposed to one that is detected from its reply."""

from typing import NamedTuple

from streamcheck_parsers.family import Family
from streamcheck_parsers.family_table import FamilyTable


class ModelFamily(NamedTuple):
    family: Family
    is_given: bool
    """The user named it. Otherwise it was learned from the model's chat template, unasked."""


def model_family_in(families: FamilyTable) -> ModelFamily | None:
    """Return the family that `--family` or `--tokenizer` has added to the table, if any."""
    family = families.given or families.learned
    return ModelFamily(family, is_given=bool(families.given)) if family else None


def with_model_family(families: FamilyTable, own: ModelFamily | None) -> FamilyTable:
    """Add an input's own family. A given one outranks a learned one, and else the table's does."""
    if not own or (families.learned and not own.is_given):
        return families
    return families.with_family(own.family, is_given=own.is_given)
