"""The message that a generated reply is meant to carry, and how that reply is to be written.

The field names are public: as JSON, an `IntendedReply` is the name of a scenario.
"""

from typing import Any, Literal

from msgspec import Struct

Style = Literal[
    "compact-json",
    "indented-json",
    "ascii-json",
    "arguments-first",
    "single-quotes",
    "newline-between-calls",
    "no-newlines",
    "inline-values",
    "leading-newline",
    "trailing-newline",
]
"""A way in which models depart from their chat template without changing what they mean."""

RequestKind = Literal[
    "auto",
    "none",
    "named",
    "named-arguments",
    "named-list",
    "required",
    "required-list",
    "single-call",
    "hidden-reasoning",
    "json-object",
    "json-schema",
    "no-tools",
    "after-tool-result",
]
"""How the request departs from one that offers tools and sets nothing else.

Under a named or required `tool_choice`, some servers force plain JSON in place of the model's own
markup: a `-list` of calls, or the `-arguments` alone.
"""

Defect = Literal[
    "unclosed-argument",
    "argument-closed-twice",
    "unclosed-call",
    "unclosed-section",
    "unopened-section",
    "missing-brace",
    "extra-brace",
    "trailing-comma",
    "raw-newline",
    "unescaped-quote",
    "python-dict",
    "arguments-as-string",
    "unknown-tool",
    "wrong-type",
    "unclosed-reasoning",
    "reasoning-closed-twice",
    "quoted-marker",
]
"""A way in which a model's output is malformed, so that no one reading of it is the right one."""

Slip = Literal["piece-dropped", "piece-doubled", "piece-swapped"]
"""A defect that can be anywhere. A piece is a marker, or the text between two markers."""


class IntendedCall(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    name: str
    arguments: dict[str, Any] = {}
    schemas: dict[str, dict[str, Any]] = {}
    """The schema of an argument, where it is not simply that of its value's type."""


class IntendedReply(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    reasoning: str | None = None
    """None turns thinking off, if the family allows that."""
    content: str = ""
    calls: tuple[IntendedCall, ...] = ()
    after: str = ""
    """More content, which follows the calls."""
    style: Style | None = None
    request: RequestKind | None = None
    defect: Defect | Slip | None = None
    piece: int = 0
    """For a `Slip`, which piece of the reply it is in, counted from 0."""
