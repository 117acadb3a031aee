"""A sentence for the user, in which our own words are kept apart from quoted stream text.

Keeping them apart lets `report --redact` mask exactly what came from the user's data, without
reading the sentence.
"""

from collections.abc import Callable
from string import Template

from msgspec import Struct

from streamcheck.model.wording import QUOTE_LENGTH, shorten


class Message(Struct, frozen=True, gc=False):
    template: str
    """Our own words, with `$name` for each quotation. Stream text never goes in here."""
    quoted: tuple[tuple[str, "str | Message"], ...] = ()
    """For each `$name`, text from the stream or the request, or another message."""
    quote_length: int = QUOTE_LENGTH
    """A longer quotation is shown without its middle."""

    def __str__(self) -> str:
        quotations = {
            name: shorten(value, self.quote_length) if isinstance(value, str) else str(value)
            for name, value in self.quoted
        }
        return Template(self.template).safe_substitute(quotations)

    def followed_by(self, words: str) -> "Message":
        """Return this message with more of our own words at its end."""
        return Message(self.template + words, self.quoted, self.quote_length)

    def masked(self, mask: Callable[[str], str]) -> "Message":
        """Return this message with `mask` applied to every quotation."""
        quoted = tuple(
            (name, mask(value) if isinstance(value, str) else value.masked(mask))
            for name, value in self.quoted
        )
        return Message(self.template, quoted, self.quote_length)


def message(template: str, quote_length: int = QUOTE_LENGTH, /, **quoted: str | Message) -> Message:
    """Build a message, as in `message('"$text" was sent twice', text=repeated)`."""
    return Message(template, tuple(quoted.items()), quote_length)
