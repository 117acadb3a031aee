"""Runs jsonschema on one value, and stops it at a deadline."""

import time
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, exceptions, validators
from referencing import Registry

from streamcheck.model.message import Message, message
from streamcheck.rules.schemas.keywords import Keywords

_ERRORS_CONSIDERED = 100


class Deadline:
    """It counts processor time, so that a busy machine does not change the result."""

    def __init__(self, seconds: float) -> None:
        self.at = time.thread_time() + seconds

    def seconds_left(self) -> float:
        """Return the time that is left, or raise TimeoutError if there is none."""
        if (left := self.at - time.thread_time()) <= 0:
            raise TimeoutError
        return left


class _TimedObject(dict[str, Any]):
    """An object in a schema. jsonschema calls `get` on each subschema that it enters."""

    deadline: Deadline

    def get(self, key: str, default: Any = None, /) -> Any:
        self.deadline.seconds_left()
        return super().get(key, default)


def _timed_copy(value: Any, deadline: Deadline, keys_seen: set[str]) -> Any:
    if isinstance(value, list):
        return [_timed_copy(item, deadline, keys_seen) for item in value]
    if not isinstance(value, dict):
        return value
    keys_seen.update(value)
    # At a `$schema`, jsonschema would switch back to its own keywords, which have no time limit.
    kept = {key: item for key, item in value.items() if key != "$schema" or type(item) is not str}
    copy = _TimedObject({key: _timed_copy(item, deadline, keys_seen) for key, item in kept.items()})
    copy.deadline = deadline
    return copy


def find_violation(value: Any, schema: Any, deadline: Deadline) -> Message | None:
    """Say how the value breaks the schema, if it does.

    Raises TimeoutError at the deadline, and any other exception for a schema that cannot be used.
    """
    if not isinstance(schema, dict | bool):
        raise ValueError("it is not a JSON object")
    keys: set[str] = set()
    timed_schema = _timed_copy(schema, deadline, keys)
    # Through these keywords, jsonschema reaches a pattern by a way that cannot be given a timeout.
    has_anchor = keys & {"$dynamicAnchor", "$recursiveAnchor"}
    if {"unevaluatedProperties", "patternProperties"} <= keys or (
        has_anchor and keys & {"pattern", "patternProperties"}
    ):
        raise ValueError("its patterns cannot be matched within a time limit")
    draft = validators.validator_for(schema, default=Draft202012Validator)
    keywords = Keywords(draft.VALIDATORS, deadline.seconds_left)
    extended = validators.extend(draft, keywords.by_name())  # type: ignore[no-untyped-call]
    # The registry is empty, so that a `$ref` in a recording cannot make us fetch anything.
    errors = extended(timed_schema, registry=Registry()).iter_errors(value)
    if not (error := exceptions.best_match(islice(errors, _ERRORS_CONSIDERED))):
        return None
    path = ".".join(map(str, error.absolute_path))
    return message('"$path": $error' if path else "$error", 100, path=path, error=error.message)
