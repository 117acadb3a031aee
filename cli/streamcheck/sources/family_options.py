"""Builds a command's table of families from `--family` and `--tokenizer`.

Most commands have neither option, so the code for learning is imported only when it is needed.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import Struct

from streamcheck.families import builtin_families
from streamcheck.tokens.pretrained import location_of
from streamcheck.tokens.remembering import remembered
from streamcheck_parsers.family import Family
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
    if tokenizer is not None and (family := _family_of_tokenizer(tokenizer, families)):
        return families.with_family(family, is_given=False)
    return families


class _Learned(Struct):
    definition: dict[str, Any] | None
    """None if a built-in family reads the model's format."""


def _family_of_tokenizer(tokenizer: str, families: FamilyTable) -> Family | None:
    """Return the family of the template beside a tokenizer, if no known family fits it."""
    from streamcheck.families.storing import from_stored, to_stored

    def learn() -> _Learned | None:
        from streamcheck.learning.fitting import family_if_new, try_learning
        from streamcheck.sources.chat_templates import model_name, template_of_model

        template = template_of_model(location)
        if not (learned := template and try_learning(template, model_name(location))):
            return None  # That may be for lack of time or of a network, so it is not kept.
        family = family_if_new(learned, families)
        return _Learned(to_stored(family) if family else None)

    location, package = location_of(tokenizer), Path(__file__).parents[1]
    code = [*package.glob("learning/*.py"), *package.glob("families/builtin/*.toml")]
    found = remembered("family", location, code, _Learned, learn)
    return from_stored(found.definition) if found and found.definition else None
