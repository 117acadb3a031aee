"""Replaces those of jsonschema's keywords that have no time limit, or that raise false alarms."""

import json
from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import Any

import regex
from jsonschema import ValidationError

_LONGEST_UNROLLED_PATTERN = 100_000
# An escape, a character class, a repeat count such as `{3}` or `{3,9}`, or any other character.
_PATTERN_PIECE = regex.compile(r"\\.|\[(?:\\.|[^\]\\[])*+\]|\{(\d{1,18})(?:,\d*)?\}|.", regex.S)


class Keywords:
    """Each keyword takes the validator, its own value, the instance and the enclosing schema."""

    def __init__(self, standard: Mapping[str, Any], seconds_left: Callable[[], float]) -> None:
        self._standard = standard
        self._seconds_left = seconds_left

    def by_name(self) -> dict[str, Callable[..., Iterator[Any]]]:
        return {
            "pattern": self._pattern,
            "patternProperties": self._pattern_properties,
            "additionalProperties": self._additional_properties,
            "uniqueItems": self._unique_items,
            "multipleOf": self._multiple_of,
            "type": self._type,
        }

    def _matches(self, pattern: str, text: str) -> bool:
        return bool(_compile(pattern).search(text, timeout=self._seconds_left()))

    def _pattern(self, validator: Any, pattern: str, instance: Any, _: Any) -> Iterator[Any]:
        if isinstance(instance, str) and not self._matches(pattern, instance):
            yield ValidationError(f"{instance!r} does not match {pattern!r}")

    def _pattern_properties(
        self, validator: Any, schemas: Any, instance: Any, _: Any
    ) -> Iterator[Any]:
        for key in instance if isinstance(instance, dict) else ():
            for pattern, schema in schemas.items():
                if self._matches(pattern, key):
                    yield from validator.descend(instance[key], schema, path=key)

    def _additional_properties(
        self, validator: Any, allowed: Any, instance: Any, schema: Any
    ) -> Iterator[Any]:
        if isinstance(instance, dict):
            patterns = schema.get("patternProperties", ())
            rest = {
                k: v for k, v in instance.items() if not any(self._matches(p, k) for p in patterns)
            }
            named = {"properties": schema.get("properties", {})}
            yield from self._standard["additionalProperties"](validator, allowed, rest, named)

    def _unique_items(self, validator: Any, unique: bool, instance: Any, _: Any) -> Iterator[Any]:
        """jsonschema compares each object in a list with every other one."""
        if unique and isinstance(instance, list):
            distinct = {json.dumps(item, sort_keys=True) for item in instance}
            if len(distinct) < len(instance):
                yield ValidationError(f"{instance!r} has non-unique elements")

    def _multiple_of(self, validator: Any, step: float, instance: Any, _: Any) -> Iterator[Any]:
        """jsonschema divides doubles, so that 19.99 would be no multiple of 0.01."""
        if type(instance) in (int, float) and Fraction(str(instance)) % Fraction(str(step)):
            yield ValidationError(f"{instance!r} is not a multiple of {step}")

    def _type(self, validator: Any, types: Any, instance: Any, schema: Any) -> Iterator[Any]:
        """`nullable` is OpenAPI's way to allow null, and several providers honour it."""
        if instance is not None or schema.get("nullable") is not True:
            yield from self._standard["type"](validator, types, instance, schema)


@lru_cache(maxsize=32)
def _compile(pattern: str) -> regex.Pattern[str]:
    if max(len(pattern), _unrolled_length(pattern)) > _LONGEST_UNROLLED_PATTERN:
        raise ValueError("a pattern is too large")
    return regex.compile(pattern, cache_pattern=False)


def _unrolled_length(pattern: str) -> int:
    """Estimate a pattern's compiled size. `regex` unrolls `x{1000}`, and no timeout covers that."""
    totals, last = [0], 0  # The length of each open group, and of the latest item.
    for piece in _PATTERN_PIECE.finditer(pattern):
        if piece[0] == "(":
            totals.append(0)
        elif piece[0] == ")" and len(totals) > 1:
            last = totals.pop()
            totals[-1] += last
        elif piece[1] or piece[0] == "+":
            copies = int(piece[1] or 1)  # These come before one that repeats.
            totals[-1] += last * copies
            last += last * copies
        else:
            totals[-1] += 1
            last = 1
    return sum(totals)
