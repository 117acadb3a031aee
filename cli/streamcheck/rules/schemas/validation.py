"""Runs jsonschema on one value after another, and stops it when their time is spent."""

import time
from collections.abc import Callable
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, exceptions, validators
from referencing import Registry

from streamcheck.model.message import Message, message
from streamcheck.rules.schemas.keywords import Keywords

_ERRORS_CONSIDERED = 100


class TimedValidation:
    """Its limit is on processor time, so that a busy machine does not change a result."""

    def __init__(self, seconds: float) -> None:
        self._unspent_seconds = seconds
        self._deadline = 0.0
        self._validators: dict[int, tuple[Any, Any]] = {}
        """By a schema's `id`, the schema and its validator. Holding the schema keeps the `id`."""

    def find_violation(self, value: Any, schema: Any) -> Message | None:
        """Say how the value breaks the schema, if it does.

        Raises TimeoutError once the time is spent, and any other exception for an unusable schema.
        """
        self._deadline = time.thread_time() + self._unspent_seconds
        try:
            self._seconds_left()
            if id(schema) not in self._validators:
                self._validators[id(schema)] = schema, _validator(schema, self._seconds_left)
            errors = self._validators[id(schema)][1].iter_errors(value)
            error = exceptions.best_match(islice(errors, _ERRORS_CONSIDERED))
        finally:
            self._unspent_seconds = self._deadline - time.thread_time()
        if not error:
            return None
        path = ".".join(map(str, error.absolute_path))
        return message('"$path": $error' if path else "$error", 100, path=path, error=error.message)

    def _seconds_left(self) -> float:
        """Return the time that is left, or raise TimeoutError if there is none."""
        if (left := self._deadline - time.thread_time()) <= 0:
            raise TimeoutError
        return left


def _validator(schema: Any, seconds_left: Callable[[], float]) -> Any:
    if not isinstance(schema, dict | bool):
        raise ValueError("it is not a JSON object")
    keys: set[str] = set()
    timed_schema = _timed_copy(schema, seconds_left, keys)
    # Through these keywords, jsonschema reaches a pattern by a way that cannot be given a timeout.
    has_anchor = keys & {"$dynamicAnchor", "$recursiveAnchor"}
    if {"unevaluatedProperties", "patternProperties"} <= keys or (
        has_anchor and keys & {"pattern", "patternProperties"}
    ):
        raise ValueError("its patterns cannot be matched within a time limit")
    draft = validators.validator_for(schema, default=Draft202012Validator)
    keywords = Keywords(draft.VALIDATORS, seconds_left)
    extended = validators.extend(draft, keywords.by_name())  # type: ignore[no-untyped-call]
    # The registry is empty, so that a `$ref` in a recording cannot make us fetch anything.
    return extended(timed_schema, registry=Registry())


class _TimedObject(dict[str, Any]):
    """An object in a schema. jsonschema calls `get` on each subschema that it enters."""

    check_time: Callable[[], object]

    def get(self, key: str, default: Any = None, /) -> Any:
        self.check_time()
        return super().get(key, default)


def _timed_copy(value: Any, check_time: Callable[[], object], keys_seen: set[str]) -> Any:
    if isinstance(value, list):
        return [_timed_copy(item, check_time, keys_seen) for item in value]
    if not isinstance(value, dict):
        return value
    keys_seen.update(value)
    copy = _TimedObject()
    copy.check_time = check_time
    for key, item in value.items():
        # At a `$schema`, jsonschema would switch back to its own keywords, which have no timeout.
        if not (key == "$schema" and isinstance(item, str)):
            copy[key] = _timed_copy(item, check_time, keys_seen)
    return copy
