"""The fields of a request body that hold a credential."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

MASK = "[redacted]"
# A body has many harmless fields that end in "key" or "token".
_SECRET_FIELD = re.compile(r"authorization|api.?key|(access|auth|hf).?token|secret|password", re.I)


def key_fields(body: Mapping[str, Any]) -> Iterator[str]:
    for name, value in body.items():
        if isinstance(value, dict):
            yield from key_fields(value)
        elif isinstance(value, str) and _SECRET_FIELD.search(name):
            yield value


def without_key_fields(body: Mapping[str, Any]) -> dict[str, Any]:
    kept = {name: without_key_fields(v) if isinstance(v, dict) else v for name, v in body.items()}
    return kept | {
        n: MASK for n, v in body.items() if isinstance(v, str) and _SECRET_FIELD.search(n)
    }
