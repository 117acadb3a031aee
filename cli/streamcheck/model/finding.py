"""What a rule reports: a problem that it found, or a check that it could not run."""

from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from streamcheck.model.cause import Cause
from streamcheck.model.message import Message

Channel = Literal["reasoning", "content"]
CHANNELS: tuple[Channel, ...] = ("reasoning", "content")

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")
"""The most severe comes first."""


class Finding(Struct, frozen=True, gc=False):
    """One problem in one choice. Code reads its fields, and only people read its message."""

    rule: str
    severity: Severity
    chunk: int
    """Where a leak starts, or where lost text should have been sent."""
    description: Message
    """What is wrong, with the quoted stream text as fields."""
    choice: int = 0
    channel: Channel | None = None
    """The channel that leaked or extra text is in, or that lost or misrouted text belongs in."""
    span: tuple[int, int] | None = None
    """Its range in the generated text. Unlike the chunk, that is the same under any schedule."""
    place: str | None = None
    """What a sweep calls its location if it has no span, such as the name of an exception."""
    cause_chunk: int | None = None
    """The chunk of the desync that probably caused it."""
    traceback: str | None = None
    cause: Cause | None = None
    """Why it came about, if that is not the usual cause of its rule's findings."""
    family: str | None = None
    """The name of the family whose markup it is about, if that may not be the reply's."""
    is_non_streaming: bool = False
    """It is about a replayed parser's non-streaming path, and not about its deltas."""

    @property
    def message(self) -> str:
        """The `description` as plain text, which is what users see."""
        return str(self.description)

    def with_remark(self, remark: str) -> "Finding":
        """Return this finding with a remark in brackets after its message."""
        return replace(self, description=self.description.followed_by(f" ({remark})"))


class Skipped(NamedTuple):
    """A rule could not run, or only in part, because it lacks some evidence."""

    rule: str
    reason: Message
    """What is missing and, where possible, how to get it."""
