"""The time limit that all of a stream's schema checks share, and what the rules get from them."""

import json
import time
from typing import Any, NamedTuple

from streamcheck.model.message import Message, message

TIME_LIMIT_SECONDS = 2


class SchemaResult(NamedTuple):
    violation: Message | None = None
    """How the value breaks the schema."""
    not_checked: Message | None = None
    """Why the check was not made. It completes the sentence "the schema …"."""


class SchemaChecker:
    """Checks the values of one stream. They share one time limit, however many there are."""

    def __init__(self) -> None:
        self._seconds_left: float = TIME_LIMIT_SECONDS
        self._results: dict[tuple[str, str], SchemaResult] = {}

    def check(self, json_text: str, schema: Any) -> SchemaResult:
        if not schema:
            return SchemaResult()
        key = json_text, repr(schema)
        if key not in self._results:
            self._results[key] = self._check(json_text, schema)
        return self._results[key]

    def _check(self, json_text: str, schema: Any) -> SchemaResult:
        # jsonschema is slow to import, and most streams have nothing to check.
        from streamcheck.rules.schemas.validation import Deadline, find_violation

        deadline = Deadline(self._seconds_left)
        try:
            return SchemaResult(violation=find_violation(json.loads(json_text), schema, deadline))
        except TimeoutError:
            text = (
                f"was not checked, as the stream's schemas took more than {TIME_LIMIT_SECONDS} "
                "seconds: look for a pattern that backtracks, or for deeply nested alternatives"
            )
            return SchemaResult(not_checked=Message(text))
        except Exception as error:  # jsonschema raises whatever a malformed schema leads it to.
            why = str(error).partition("\n")[0]
            return SchemaResult(not_checked=message("is unusable: $why", 100, why=why))
        finally:
            self._seconds_left = deadline.at - time.thread_time()
