"""The machine's output: the text that it was fed, cut into labelled pieces."""

from enum import Enum, auto
from typing import NamedTuple


class Kind(Enum):
    REASONING = auto()
    CONTENT = auto()
    MARKER = auto()
    SPACE = auto()
    """Whitespace beside a marker."""
    CALL = auto()
    """A call starts. It has no text, and its value is the name."""
    SYNTAX = auto()
    """The part of a call that is not its arguments."""
    ARGUMENTS = auto()
    """Its value is the next part of the arguments, as JSON text."""
    COMPLETE = auto()
    """The call's arguments were written to their end. It has no text."""
    UNFINISHED = auto()
    """The start of a call that was cut before its name."""


class Piece(NamedTuple):
    kind: Kind
    text: str
    value: str = ""
