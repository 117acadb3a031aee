"""Parses what the user types into a dialog, and formats a current value for editing there."""

import shlex
from collections.abc import Sequence

from streamcheck.engines.specs import parse_spec
from streamcheck.errors import StreamcheckError
from streamcheck_parsers.family_table import FamilyTable

_ESCAPES = {"\n": "\\n", "\t": "\\t", "\r": "\\r"}


def read_number(typed: str) -> int:
    digits = typed.strip().replace(",", "")
    if not (digits.isascii() and digits.isdigit() and len(digits) < 12 and int(digits)):
        raise StreamcheckError(f"{typed!r} is not a positive whole number")
    return int(digits)


def read_specs(typed: str, families: FamilyTable) -> tuple[str, ...]:
    try:
        specs = tuple(dict.fromkeys(shlex.split(typed)))
    except ValueError as error:
        raise StreamcheckError(str(error).lower()) from error
    for spec in specs:
        parse_spec(spec, families)
    return specs


def write_specs(specs: Sequence[str]) -> str:
    return "".join(f"{shlex.quote(spec)} " for spec in specs)


def read_text(typed: str) -> str:
    for char, escape in _ESCAPES.items():
        typed = typed.replace(escape, char)
    return typed


def write_text(text: str) -> str:
    return "".join(_ESCAPES.get(char, char if char.isprintable() else "") for char in text)
