"""What a user is told first: what happened, whose fault it is, and what to do about it."""

from collections.abc import Callable, Mapping
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from streamcheck.model.message import Message
from streamcheck.model.schedule import Schedule

Layer = Literal[
    "model", "request", "server-config", "parser", "server", "gateway", "client", "unknown"
]


class Fix(Struct, frozen=True):
    text: Message
    """What to do, and its side effects."""
    request: Mapping[str, object] = field(default_factory=dict)
    """The fields to set in the request, in the shape of chat completions. None removes a field."""
    flags: tuple[str, ...] = ()
    """The arguments to give the server."""
    verified: Literal["live", "replay"] | None = None
    """How the fix was run and seen to work, if it was."""
    what_if: Schedule | None = None
    """The steps that the server would make after the fix, so that a replay can try it."""


class Diagnosis(Struct, frozen=True):
    kind: str
    """The value of its `Cause`. Diagnoses of one kind on one server have the same explanation."""
    layer: Layer
    summary: Message
    """What happened to the reply."""
    cause: Message
    """Why it happened, in whole sentences."""
    findings: tuple[int, ...]
    """Indexes into the findings that it was made from."""
    fixes: tuple[Fix, ...]

    def masked(self, mask: Callable[[str], str]) -> "Diagnosis":
        """Return it with `mask` applied to all that it quotes from the user's data."""
        fixes = tuple(replace(fix, text=fix.text.masked(mask)) for fix in self.fixes)
        return replace(
            self, summary=self.summary.masked(mask), cause=self.cause.masked(mask), fixes=fixes
        )
