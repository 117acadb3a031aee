"""Reads the JSON arguments of a tool call strictly, and without rounding any number."""

import json
from decimal import Decimal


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


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")
