"""Builds a command's table of families from `--family` and `--tokenizer`.

Most commands have neither option, so the code for learning is imported only when it is needed.
"""

from collections.abc import Callable

from streamcheck.families import builtin_families
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.parser_config import known_config


def families_for(
    source: str | None, tokenizer: str | None, notify: Callable[[str], None]
) -> FamilyTable:
    """`source` is the value of `--family`. `notify` is told what its template leaves open."""
    families = builtin_families()
    if source is not None:
        is_plain_name = not {*"+/."} & {*source}
        config = known_config(source, families) if is_plain_name else None
        family = config.family if config else None
        if not family:
            from streamcheck.sources.family_sources import open_family

            family = open_family(source, families, tokenizer, notify)
        return families.with_family(family, is_given=True)
    if tokenizer is not None:
        from streamcheck.sources.family_sources import family_of_model

        if family := family_of_model(tokenizer, families):
            return families.with_family(family, is_given=False)
    return families
