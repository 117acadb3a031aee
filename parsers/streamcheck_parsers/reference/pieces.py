"""The labeller's output: the text that it was fed, split into labelled pieces.

`<tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call>` gives these, and some empty syntax:

    CALL_START          value `f`
    CALL_MARKER         `<tool_call>`
    CALL_SYNTAX         `{"name": "f", "arguments": `, in several pieces
    ARGUMENTS           `{"a": 1}`
    ARGUMENTS_COMPLETE
    CALL_SYNTAX         `}`
    CALL_MARKER         `</tool_call>`
    CALL_CLOSED
"""

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple


class PieceKind(Enum):
    REASONING = auto()
    CONTENT = auto()
    MARKER = auto()
    """A marker that starts or ends the reasoning, or a frame around the content."""
    CALL_MARKER = auto()
    """A marker that is part of a call, such as `<tool_call>`."""
    TRIMMED_SPACE = auto()
    """Whitespace beside a marker. It is not sent."""
    CALL_START = auto()
    """A call starts here. The piece has no text, and its value is the tool's name."""
    CALL_SYNTAX = auto()
    """Text of a call that is neither a marker nor its arguments."""
    ARGUMENTS = auto()
    """Text of a call's arguments. The piece's value is the JSON text to send for it."""
    ARGUMENTS_COMPLETE = auto()
    """The call's arguments were written to their end. The piece has no text."""
    CALL_CLOSED = auto()
    """The call's first end tag has come, or its format has none. The piece has no text."""
    IGNORED = auto()
    """Text inside a section that belongs to none of its calls. It is not sent."""
    TRUNCATED_MARKUP = auto()
    """Markup in which the reply ends, such as a call that has no name yet. It is not sent."""


class Piece(NamedTuple):
    kind: PieceKind
    text: str
    """The model's own text, unchanged."""
    value: str = ""
    """Only `CALL_START` and `ARGUMENTS` pieces have one."""


class ReadStatus(Enum):
    """How far a reader has got with a call, or with one JSON value."""

    IN_PROGRESS = auto()
    COMPLETE = auto()
    MALFORMED = auto()
    """The reader met text that its syntax does not allow, and has stopped before that text."""


def text_of(pieces: Iterable[Piece]) -> str:
    return "".join(piece.text for piece in pieces)
