"""Reads the JSON arguments of a tool call strictly, and without rounding any number."""

import json
from decimal import Decimal

ELLIPSES = ("...", "…")


def parse_arguments(text: str) -> object:
    """Parse strict JSON, with each number as a Decimal. Raises ValueError for anything else."""
    try:
        return json.loads(text, parse_float=Decimal, parse_int=Decimal, parse_constant=_refuse)
    except (RecursionError, ArithmeticError) as error:
        raise ValueError("it is nested too deeply, or a number is out of range") from error


def json_object(text: str) -> dict[str, object] | None:
    """Return the JSON object that the text is, or None if it is anything else."""
    try:
        value = parse_arguments(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def is_shortened(text: str) -> bool:
    """Say whether the text is JSON up to a `...`, with which someone left the rest of it out."""
    try:
        parse_arguments(text)
    except json.JSONDecodeError as error:
        rest = text[error.pos :].strip()
        is_open = error.msg.startswith("Unterminated")
        return rest.lstrip("([<").startswith(ELLIPSES) or (is_open and rest.endswith(ELLIPSES))
    except ValueError:
        pass
    return False


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")
