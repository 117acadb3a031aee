"""Collects the machine's pieces. It settles the whitespace beside markers, and holds drafts."""

from collections.abc import Iterable

from streamcheck_parsers.reference.pieces import Piece, PieceKind, joined
from streamcheck_parsers.reference.quoting import Quoting


class Prose:
    def __init__(self, *, after_marker: bool) -> None:
        self.quoting = Quoting()
        self._after_marker = after_marker
        self.in_draft = False
        self._channel = PieceKind.CONTENT
        self._trims = False
        self._ready: list[Piece] = []
        self._draft: list[Piece] = []
        self._last_call = 0  # Where it starts in `_draft`.
        self._after_marker_before_draft = False
        self._space: list[str] = []
        self._has_content = False

    def take(self) -> list[Piece]:
        ready, self._ready = self._ready, []
        return ready

    def finish(self, *, drafts_are_calls: bool) -> list[Piece]:
        self._flush(PieceKind.SPACE if self._after_marker else self._channel)
        if self._draft and not drafts_are_calls:
            self._draft = [Piece(PieceKind.CONTENT, joined(self._draft))]
        return self.take() + self._draft

    def enter(self, channel: PieceKind, *, trims: bool) -> None:
        """`trims` says that a marker may come, before which whitespace must wait."""
        self._channel, self._trims, self.quoting = channel, trims, Quoting()

    def hold(self, space: str) -> None:
        self._space.append(space)

    def text(self, text: str) -> None:
        self.quoting.feed(text)
        body = text.rstrip() if self._trims or self._after_marker else text
        if body:
            words = body
            if self._after_marker:
                words = body.lstrip()
                self._space.append(body[: len(body) - len(words)])
            self._flush(PieceKind.SPACE if self._after_marker else self._channel)
            self._put(Piece(self._channel, words))
            self._after_marker = False
            self._has_content = self._has_content or self._channel is PieceKind.CONTENT
        if len(body) < len(text):
            self._space.append(text[len(body) :])
            if body and not self._trims:
                self._flush(self._channel)

    def marker(self, text: str) -> None:
        self.add([Piece(PieceKind.MARKER, text)])

    def add(self, markup: Iterable[Piece]) -> None:
        self._flush(PieceKind.SPACE)
        (self._draft if self.in_draft else self._ready).extend(markup)
        self._after_marker = True

    def start_call(self, name: str) -> None:
        if self._channel is PieceKind.REASONING and not self.in_draft:
            self.in_draft, self._after_marker_before_draft = True, self._after_marker
        self._flush(PieceKind.SPACE)
        self._last_call = len(self._draft)
        self._put(Piece(PieceKind.CALL, "", name))

    def end_calls(self) -> None:
        """Text on both sides of a call keeps the whitespace that parts it."""
        self._after_marker = not self._has_content

    def last_draft(self) -> list[Piece]:
        return self._draft[self._last_call :]

    def abandon_draft(self, text: str, *, replacing: int) -> None:
        """End the draft with this text, in the place of its last pieces."""
        del self._draft[len(self._draft) - replacing :]
        self.take_draft_for_reasoning(text)

    def take_draft_for_reasoning(self, more: str = "") -> None:
        if self.in_draft:
            more = joined(self._draft) + "".join(self._space) + more
            self._draft, self._space, self.in_draft = [], [], False
            self._has_content, self._after_marker = False, self._after_marker_before_draft
            self.enter(PieceKind.REASONING, trims=True)
        self.text(more)

    def _flush(self, kind: PieceKind) -> None:
        if self._space:
            self._put(Piece(kind, "".join(self._space)))
            self._space = []

    def _put(self, piece: Piece) -> None:
        (self._draft if self.in_draft else self._ready).append(piece)
