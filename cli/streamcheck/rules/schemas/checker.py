"""What the rules call to check a value against a schema, and what they get back."""

import json
from typing import TYPE_CHECKING, Any, NamedTuple

from streamcheck.model.message import Message, message

if TYPE_CHECKING:
    from streamcheck.rules.schemas.validation import TimedValidation

TIME_LIMIT_SECONDS = 2


class SchemaResult(NamedTuple):
    violation: Message | None = None
    """How the value breaks the schema."""
    not_checked: Message | None = None
    """Why the check was not made. It completes the sentence "the schema …"."""


class SchemaChecker:
    """Checks the values of one stream. They share one time limit, however many there are."""

    def __init__(self) -> None:
        self._validation: TimedValidation | None = None

    def check(self, json_text: str, schema: Any) -> SchemaResult:
        if not schema:
            return SchemaResult()
        # jsonschema is slow to import, and most streams have nothing to check.
        from streamcheck.rules.schemas.validation import TimedValidation

        self._validation = self._validation or TimedValidation(TIME_LIMIT_SECONDS)
        try:
            return SchemaResult(self._validation.find_violation(json.loads(json_text), schema))
        except TimeoutError:
            text = (
                f"was not checked, as the stream's schemas took more than {TIME_LIMIT_SECONDS} "
                "seconds: look for a pattern that backtracks, or for deeply nested alternatives"
            )
            return SchemaResult(not_checked=Message(text))
        except Exception as error:  # jsonschema raises whatever a malformed schema leads it to.
            why = str(error).partition("\n")[0]
            return SchemaResult(not_checked=message("is unusable: $why", 100, why=why))
