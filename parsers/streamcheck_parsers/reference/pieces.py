"""The machine's output: the text that it was fed, cut into labelled pieces."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple


class PieceKind(Enum):
    REASONING = auto()
    CONTENT = auto()
    MARKER = auto()
    TAG = auto()
    """A marker that is part of a call."""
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
    CLOSED = auto()
    """What closes the call has come too. It has no text."""
    UNFINISHED = auto()
    """Markup that was cut, such as a call before its name."""


class Outcome(Enum):
    """How far the reading of a call has got."""

    OPEN = auto()
    WHOLE = auto()
    BROKEN = auto()


class Piece(NamedTuple):
    kind: PieceKind
    text: str
    value: str = ""


def joined(pieces: Iterable[Piece]) -> str:
    return "".join(piece.text for piece in pieces)
