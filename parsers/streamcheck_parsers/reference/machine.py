"""The state machine that labels a reply's text.

It reads text alone, so the lag between IDs and text cannot matter. Two invariants hold: the pieces
put together are the text that was fed, and no character's label depends on where that text was cut.
To keep the second, the machine holds back exactly what later text could still relabel:

- the start of a marker, and whitespace that may turn out to stand beside one;
- a call until it has a name, since `<tool_call>` may be mere prose;
- a call inside the reasoning and all that follows, which is a draft if the reasoning is closed
  afterwards and a call if it never is.
"""

import re
from collections.abc import Callable
from functools import cache

from streamcheck_parsers.family import CallFormat, ReasoningFormat
from streamcheck_parsers.reference.grammar import Grammar
from streamcheck_parsers.reference.json_call import BareArguments, JsonCall, Outcome
from streamcheck_parsers.reference.pieces import Kind, Piece
from streamcheck_parsers.reference.quoting import Quoting

_SPACE = re.compile(r"\s*")


@cache
def _finder(markers: tuple[str, ...]) -> re.Pattern[str]:
    """Match a marker, or the start of one at the end of the text."""
    starts = {marker[:n] for marker in markers for n in range(1, len(marker))}
    options = [*map(re.escape, markers), *(rf"{re.escape(start)}\Z" for start in sorted(starts))]
    return re.compile("|".join(options) or "(?!)")


class Machine:
    def __init__(self, grammar: Grammar) -> None:
        self._grammar = grammar
        self._state: Callable[[], bool] = self._at_start
        """Reads on from `_at`, and returns False when it needs more text."""
        self._text = ""
        self._at = 0
        self._finished = False
        self._ready: list[Piece] = []
        self._held: list[Piece] = []
        self._space: list[str] = []
        self._after_marker = False
        self._has_content = False
        self._in_draft = False
        self._in_list = False
        self._call: JsonCall | BareArguments | None = None
        self._call_from = 0  # Where the current call starts in `_held`.
        self._named = False
        self._enter(Kind.CONTENT)

    def feed(self, text: str) -> list[Piece]:
        self._text, self._at = self._text[self._at :] + text, 0
        while self._at < len(self._text) and self._state():
            pass
        ready, self._ready = self._ready, []
        return ready

    def finish(self) -> list[Piece]:
        """Settle all that is held. A call that was cut stays cut."""
        self._finished = True
        pieces = self.feed("")
        while self._call:
            self._end_call(cut=True)
            pieces += self.feed("")
        self._flush_space(Kind.SPACE if self._after_marker else self._channel)
        if self._in_draft and not self._grammar.calls:
            self._held = [Piece(Kind.CONTENT, _joined(self._held))]
        return pieces + self._ready + self._held

    # States

    def _at_start(self) -> bool:
        reasoning = self._grammar.reasoning
        opens = self._next_is(reasoning.open) if reasoning else False
        if opens is None:
            return False
        if reasoning and (opens or self._grammar.opened):
            if opens:
                self._take_marker(reasoning.open)
            self._after_marker = True
            self._enter(Kind.REASONING)
            self._state = self._in_text
        else:
            self._state = self._at_answer
        return True

    def _at_answer(self) -> bool:
        """A forced tool choice may have constrained the answer to bare JSON."""
        grammar = self._grammar
        if grammar.calls and (grammar.named_call or grammar.call_required):
            if not self._skip_space():
                return False
            char = self._text[self._at]
            if char == "{":
                named = grammar.named_call
                self._begin_call(BareArguments(named) if named else JsonCall(grammar.calls), "")
                return True
            if char == "[" and grammar.call_required:
                self._in_list = True
                self._begin_call(JsonCall(grammar.calls), char, Kind.SYNTAX)
                return True
        self._state = self._in_text
        return True

    def _in_text(self) -> bool:
        found = self._finder.search(self._text, self._at)
        self._take_text(found.start() if found else len(self._text))
        if not found:
            return False
        marker = found[0]
        if marker not in self._markers:
            if self._finished:
                self._take_text(found.end())
            return False
        quoted = self._is_quoted(marker)
        if quoted is None:
            return False
        reasoning, calls = self._grammar.reasoning, self._call_format
        if quoted:
            self._take_text(found.end())
        elif calls and marker == calls.open:
            self._begin_call(JsonCall(calls), marker)
        elif reasoning and marker == reasoning.close:
            self._close_reasoning(reasoning)
        else:
            self._take_marker(marker)
            self._enter(Kind.REASONING)
        return True

    def _in_call(self) -> bool:
        assert self._call
        self._at = self._call.scan(self._text, self._at, self._held)
        if self._call.name and not self._named:
            self._named = True
            self._held.insert(self._call_from, Piece(Kind.CALL, "", self._call.name))
            self._in_draft = self._in_draft or self._channel is Kind.REASONING
        if self._named and not self._in_draft:
            self._release()
        if self._call.outcome is not Outcome.OPEN:
            self._end_call(cut=False)
        return True

    def _after_call(self) -> bool:
        calls = self._grammar.calls or self._grammar.ends_reasoning
        assert calls
        closes = self._next_is(calls.close)
        if closes is None:
            return False
        char = self._text[self._at]
        if self._in_list and char == ",":
            self._begin_call(JsonCall(calls), char, Kind.SYNTAX)
        elif char in "}]" and not closes:  # The end of a bare list, or a brace too many.
            self._flush_space(Kind.SPACE)
            self._emit(Kind.SYNTAX, char)
            self._at += 1
            self._in_list = False
        else:
            if closes:
                self._take_marker(calls.close)
            # Text on both sides of a call keeps the whitespace that parts it.
            self._after_marker = not self._has_content
            self._state = self._in_text
        return True

    # Transitions

    def _enter(self, channel: Kind) -> None:
        grammar = self._grammar
        reasons = channel is Kind.REASONING
        self._channel = channel
        self._quoting = Quoting()
        self._call_format: CallFormat | None = (
            grammar.ends_reasoning if reasons or self._in_draft else grammar.calls
        )
        markers = [self._call_format.open] if self._call_format else []
        if grammar.reasoning and (reasons or self._in_draft):
            markers.append(grammar.reasoning.close)
        elif grammar.reasoning and grammar.reopens:
            markers.append(grammar.reasoning.open)
        self._markers = tuple(markers)
        self._finder = _finder(self._markers)

    def _close_reasoning(self, reasoning: ReasoningFormat) -> None:
        if self._in_draft or self._held:
            draft = _joined(self._held) + "".join(self._space)
            self._held, self._space, self._in_draft = [], [], False
            self._has_content = False
            self._after_marker = self._after_marker_before_draft
            self._enter(Kind.REASONING)
            self._add_text(draft)
        self._take_marker(reasoning.close)
        self._enter(Kind.CONTENT)
        self._state = self._at_answer

    def _begin_call(
        self, call: JsonCall | BareArguments, opener: str, kind: Kind = Kind.MARKER
    ) -> None:
        if not self._in_draft:
            self._after_marker_before_draft = self._after_marker
        self._call, self._named, self._call_from = call, False, len(self._held)
        self._held += [Piece(Kind.SPACE, "".join(self._space)), Piece(kind, opener)]
        self._space = []
        self._at += len(opener)
        self._state = self._in_call

    def _end_call(self, *, cut: bool) -> None:
        assert self._call
        whole = self._call.outcome is Outcome.WHOLE
        self._call = None
        if not (whole and self._named) and self._close_inside_call():
            return
        if self._named:
            self._after_marker = True
            self._enter(Kind.CONTENT)
            self._state = self._after_call
            return
        pieces = self._held[self._call_from :]
        del self._held[self._call_from :]
        self._in_list = False
        self._state = self._in_text
        began = any("{" in piece.text for piece in pieces)
        if cut and began and self._channel is Kind.CONTENT:
            self._emit(Kind.UNFINISHED, _joined(pieces))
        else:
            self._add_text(_joined(pieces))

    def _close_inside_call(self) -> bool:
        """Go back to a closing marker that an abandoned draft's open string has swallowed."""
        reasoning = self._grammar.reasoning
        if not reasoning or reasoning.close not in self._markers:
            return False
        draft, marker, rest = _joined(self._held[self._call_from :]).partition(reasoning.close)
        if not marker:
            return False
        self._held[self._call_from :] = [Piece(Kind.SYNTAX, draft)]
        self._text, self._at = marker + rest + self._text[self._at :], 0
        self._close_reasoning(reasoning)
        return True

    # Reading

    def _skip_space(self) -> bool:
        """Hold the whitespace ahead, and say whether anything follows it."""
        space = _SPACE.match(self._text, self._at)
        if space and space[0]:
            self._space.append(space[0])
            self._at = space.end()
        return self._at < len(self._text)

    def _next_is(self, marker: str) -> bool | None:
        """Say whether the marker follows, after any whitespace. None is too early to tell."""
        if not self._skip_space():
            return None
        ahead = self._text[self._at : self._at + len(marker)]
        if ahead != marker and marker.startswith(ahead) and not self._finished:
            return None
        return ahead == marker

    def _is_quoted(self, marker: str) -> bool | None:
        reasoning = self._grammar.reasoning
        if not self._grammar.quotes:
            return False
        if not reasoning or marker != reasoning.close:
            return self._quoting.in_code
        # One stray backtick must not swallow the answer, so this marker needs one on each side.
        if not self._quoting.just_opened:
            return False
        following = self._text[self._at + len(marker) : self._at + len(marker) + 1]
        return following == "`" if following or self._finished else None

    # Writing

    def _take_marker(self, marker: str) -> None:
        self._flush_space(Kind.SPACE)
        self._emit(Kind.MARKER, marker)
        self._at += len(marker)
        self._after_marker = True

    def _take_text(self, end: int) -> None:
        self._add_text(self._text[self._at : end])
        self._at = end

    def _add_text(self, text: str) -> None:
        self._quoting.feed(text)
        body = text.rstrip() if self._markers or self._after_marker else text
        if body:
            if self._after_marker:
                words = body.lstrip()
                self._space.append(body[: len(body) - len(words)])
                self._flush_space(Kind.SPACE)
                self._after_marker = False
                self._add_words(words)
            else:
                self._flush_space(self._channel)
                self._add_words(body)
        if len(body) < len(text):
            self._space.append(text[len(body) :])
            if body and not self._markers:
                self._flush_space(self._channel)

    def _add_words(self, words: str) -> None:
        self._emit(self._channel, words)
        self._has_content = self._has_content or self._channel is Kind.CONTENT

    def _flush_space(self, kind: Kind) -> None:
        if self._space:
            self._emit(kind, "".join(self._space))
            self._space = []

    def _emit(self, kind: Kind, text: str) -> None:
        (self._held if self._in_draft else self._ready).append(Piece(kind, text))

    def _release(self) -> None:
        self._ready += self._held
        self._held, self._call_from = [], 0


def _joined(pieces: list[Piece]) -> str:
    return "".join(piece.text for piece in pieces)
