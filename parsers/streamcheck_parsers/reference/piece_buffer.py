"""Collects the labeller's pieces, and delays the two things that later text can relabel.

- Whitespace is trimmed if it stands beside a marker, and is text otherwise. So it is held until the
  next thing arrives.
- A call inside the reasoning, and all that follows it, is held as a draft. If the reasoning is then
  closed, the draft becomes reasoning. If the reply ends first, the draft is released as it stands.
"""

from collections.abc import Iterable

from streamcheck_parsers.reference.markdown_code import CodeTracker
from streamcheck_parsers.reference.pieces import Piece, PieceKind, text_of


class PieceBuffer:
    def __init__(self, *, after_marker: bool) -> None:
        self.code_tracker = CodeTracker()
        """Follows the Markdown code in the text since the channel was last entered."""
        self._after_marker = after_marker
        """Only whitespace has come since the last marker, so that whitespace is trimmed."""
        self.in_draft = False
        self._channel = PieceKind.CONTENT
        self._marker_may_follow = False
        self._ready: list[Piece] = []
        self._draft: list[Piece] = []
        self._last_call_start = 0
        """The index in `_draft` of the latest call's first piece."""
        self._after_marker_before_draft = False
        self._held_space: list[str] = []
        self._has_content = False

    def take_ready(self) -> list[Piece]:
        ready, self._ready = self._ready, []
        return ready

    def finish(self, *, parses_calls: bool) -> list[Piece]:
        """Return all that is left. With no tool parser, a draft that is released is content."""
        self._release_space(PieceKind.TRIMMED_SPACE if self._after_marker else self._channel)
        if self._draft and not parses_calls:
            self._draft = [Piece(PieceKind.CONTENT, text_of(self._draft))]
        return self.take_ready() + self._draft

    def enter_channel(self, channel: PieceKind, *, marker_may_follow: bool) -> None:
        """Label the coming text as `channel`. Trailing whitespace waits if a marker may follow."""
        self._channel, self._marker_may_follow = channel, marker_may_follow
        self.code_tracker = CodeTracker()

    def hold_space(self, space: str) -> None:
        self._held_space.append(space)

    def add_text(self, text: str) -> None:
        """Add text in the current channel, apart from whitespace that is trimmed or must wait."""
        self.code_tracker.feed(text)
        body = text.rstrip() if self._marker_may_follow or self._after_marker else text
        if body:
            kept = body
            if self._after_marker:
                kept = body.lstrip()
                self._held_space.append(body[: len(body) - len(kept)])
            self._release_space(PieceKind.TRIMMED_SPACE if self._after_marker else self._channel)
            self._append(Piece(self._channel, kept))
            self._after_marker = False
            self._has_content = self._has_content or self._channel is PieceKind.CONTENT
        if len(body) < len(text):
            self._held_space.append(text[len(body) :])
            if body and not self._marker_may_follow:
                self._release_space(self._channel)

    def add_marker(self, text: str) -> None:
        self.add_markup([Piece(PieceKind.MARKER, text)])

    def add_markup(self, pieces: Iterable[Piece]) -> None:
        """Add pieces that are not text. The whitespace on both sides of them is trimmed."""
        self._release_space(PieceKind.TRIMMED_SPACE)
        (self._draft if self.in_draft else self._ready).extend(pieces)
        self._after_marker = True

    def start_section(self) -> None:
        """Inside the reasoning, this starts a draft."""
        if self._channel is PieceKind.REASONING and not self.in_draft:
            self.in_draft, self._after_marker_before_draft = True, self._after_marker

    def start_call(self, name: str) -> None:
        self.start_section()
        self._release_space(PieceKind.TRIMMED_SPACE)
        self._last_call_start = len(self._draft)
        self._append(Piece(PieceKind.CALL_START, "", name))

    def end_section(self) -> None:
        """Keep the whitespace after the calls if there was content before, to separate the two."""
        self._after_marker = not self._has_content

    def last_drafted_call(self) -> list[Piece]:
        """Return the draft's pieces from its latest call on. Outside a draft there are none."""
        return self._draft[self._last_call_start :]

    def drop_last_drafted_call(self) -> None:
        del self._draft[self._last_call_start :]

    def relabel_draft_as_reasoning(self, more_text: str = "") -> None:
        """Turn the draft, if there is one, into reasoning, and add `more_text` after it."""
        text = more_text
        if self.in_draft:
            text = text_of(self._draft) + "".join(self._held_space) + more_text
            self._draft, self._held_space, self.in_draft = [], [], False
            self._has_content, self._after_marker = False, self._after_marker_before_draft
            self.enter_channel(PieceKind.REASONING, marker_may_follow=True)
        self.add_text(text)

    def _release_space(self, kind: PieceKind) -> None:
        if self._held_space:
            self._append(Piece(kind, "".join(self._held_space)))
            self._held_space = []

    def _append(self, piece: Piece) -> None:
        (self._draft if self.in_draft else self._ready).append(piece)
