"""The state machine that labels a reply's text.

It reads text alone, so the lag between IDs and text cannot matter. Two invariants hold: the pieces
put together are the text that was fed, and no character's label depends on where that text was cut.
To keep the second, the machine holds back exactly what later text could still relabel:

- the start of a tag, and whitespace that may turn out to stand beside one;
- a call until it has a name, since `<tool_call>` may be mere prose;
- a call inside the reasoning and all that follows, which is a draft if the reasoning is closed
  afterwards and a call if it never is.
"""

import re
from collections.abc import Callable, Iterable

from streamcheck_parsers.formats import CallFormat, ReasoningFormat
from streamcheck_parsers.reference.calls import CallReader, start_call, tag_pieces
from streamcheck_parsers.reference.grammar import Grammar, Move, Option
from streamcheck_parsers.reference.pieces import Outcome, Piece, PieceKind, joined
from streamcheck_parsers.reference.prose import Prose
from streamcheck_parsers.tags import Tag, finder

_SPACE = re.compile(r"\s*")
_LAST_WORD = re.compile(r" +\w+\W*")


class _TooEarly(Exception):
    """The text ends inside what may be a tag."""


class Machine:
    def __init__(self, grammar: Grammar) -> None:
        self._grammar = grammar
        self._state: Callable[[], bool] = self._at_start
        """Reads on from `_at`, and returns False when it needs more text."""
        self._text = ""
        self._at = 0
        self._finished = False
        self._out = Prose(
            after_marker=bool(grammar.reasoning) and (grammar.opened or grammar.closed)
        )
        self._reasoning: ReasoningFormat | None = None
        """The reasoning that is open, also around a draft."""
        self._call: CallReader | None = None
        self._pending: list[Piece] = []
        """The current call's pieces that are not passed on yet."""
        self._named = False
        self._bare = False
        self._closers: tuple[Tag, ...] = ()
        """What may still close the last call and its section."""
        self._enter(PieceKind.CONTENT)

    def feed(self, text: str) -> list[Piece]:
        self._text, self._at = self._text[self._at :] + text, 0
        while self._at < len(self._text):
            try:
                if not self._state():
                    break
            except _TooEarly:
                break
        return self._out.take()

    def finish(self) -> list[Piece]:
        """Settle all that is held. A call that was cut stays cut."""
        self._finished = True
        pieces = self.feed("")
        while self._call:
            self._pending.append(Piece(PieceKind.SYNTAX, self._take(len(self._text))))
            self._end_call(cut=True)
            pieces += self.feed("")
        return pieces + self._out.finish(drafts_are_calls=bool(self._grammar.calls))

    # States

    def _at_start(self) -> bool:
        grammar = self._grammar
        if grammar.reasoning and not self._skip_space():
            return False
        # A channel's header can also be a call's, which only `_in_text` tells apart.
        found = self._next(o for o in grammar.openers if o.reasoning and not o.reasoning.repeats)
        if found:
            self._move(*found)
        elif grammar.reasoning and grammar.opened:
            self._open_reasoning(grammar.reasoning[0])
        else:
            self._state = self._at_answer
        return True

    def _at_answer(self) -> bool:
        if self._grammar.at_answer and not self._skip_space():
            return False
        self._state = (
            self._at_answer if (found := self._next(self._grammar.at_answer)) else self._in_text
        )
        if found:
            self._move(*found)
        return True

    def _in_text(self) -> bool:
        place = self._options.finder.search(self._text, self._at)
        self._out.text(self._take(place.start() if place else len(self._text)))
        if not place:
            return False
        found = self._next(self._options.each)
        if found and not self._is_quoted(*found):
            self._move(*found)
        elif self._at < len(self._text):
            self._out.text(self._take(self._at + 1))
        return True

    def _in_call(self) -> bool:
        call = self._call
        assert call
        self._at = call.scan(self._text, self._at, self._pending)
        if call.name and not self._named:
            if self._bare and not self._grammar.offers(call.name):
                call.name = None
            else:
                self._named = True
                self._out.start_call(call.name)
        if self._named:
            self._out.add(self._pending)
            self._pending = []
        if call.outcome is Outcome.OPEN:
            return False
        self._end_call(cut=False)
        return True

    def _in_garbled_call(self) -> bool:
        """What stands before the call's closing markup is no text for the client."""
        leads = [tag.lead for tag in self._closers] + [
            self._reasoning.close if self._reasoning else ""
        ]
        place = finder(tuple(leads), cut=not self._finished).search(self._text, self._at)
        self._out.add(
            [Piece(PieceKind.SYNTAX, self._take(place.start() if place else len(self._text)))]
        )
        if place and place[0] in leads:
            self._state = self._after_call
        return self._state == self._after_call

    def _after_call(self) -> bool:
        if not self._skip_space():
            return False
        form = self._form
        options = [Option(tag, Move.END_CALL, form) for tag in self._closers]
        if form.later and (not form.listed or any(tag.lead == "]" for tag in self._closers)):
            options.append(Option(form.later, Move.CALL, form))
        if found := self._next(options, is_markup=True):
            self._move(*found)
        elif self._closers and self._text.startswith(("}", "]"), self._at):  # A brace too many.
            self._out.add([Piece(PieceKind.SYNTAX, self._take(self._at + 1))])
        else:
            self._out.end_calls()
            self._state = self._in_text
        return True

    # Transitions

    def _move(self, option: Option, found: re.Match[str]) -> None:
        text = self._take(found.end())
        if option.calls and option.move is Move.END_CALL:
            is_first = self._closers == option.calls.closers
            self._closers = self._closers[self._closers.index(option.tag) + 1 :]
            self._out.add(tag_pieces(self._grammar, option.calls, text))
            self._out.add([Piece(PieceKind.CLOSED, "")] * is_first)
            if not self._closers:
                self._out.end_calls()
                self._state = self._in_text
        elif option.calls:
            self._begin_call(option.calls, found, bare=option.move is Move.BARE_CALL)
        elif option.reasoning:
            self._out.marker(text)
            self._open_reasoning(option.reasoning)
        else:
            if option.move is Move.CLOSE:
                self._out.take_draft_for_reasoning()
            if not self._out.in_draft:
                self._reasoning = None
            self._out.marker(text)
            self._enter(PieceKind.CONTENT)
            self._state = self._at_answer

    def _open_reasoning(self, reasoning: ReasoningFormat) -> None:
        self._reasoning = reasoning
        self._enter(PieceKind.REASONING)
        self._state = self._in_text

    def _enter(self, channel: PieceKind) -> None:
        grammar = self._grammar
        self._options = (
            grammar.in_reasoning[self._reasoning] if self._reasoning else grammar.in_content
        )
        self._out.enter(channel, trims=bool(self._options.each))

    def _begin_call(self, form: CallFormat, head: re.Match[str], *, bare: bool) -> None:
        self._form, self._closers, self._named, self._bare = form, form.closers, False, bare
        self._call = start_call(self._grammar, form, head, bare)
        self._pending = list(tag_pieces(self._grammar, form, head[0]))
        self._state = self._in_call
        self._in_call()

    def _end_call(self, *, cut: bool) -> None:
        assert self._call
        whole = self._call.outcome is Outcome.WHOLE
        pieces, self._call, self._pending = self._pending, None, []
        self._state = self._in_text
        if self._named:
            self._out.add(pieces)
            pieces = self._out.last_draft() if not whole else []
        text, reasoning = joined(pieces), self._reasoning
        if reasoning and reasoning.close in text:
            # An abandoned draft's open string has swallowed the marker, so go back to it.
            draft, marker, rest = text.partition(reasoning.close)
            self._out.abandon_draft(draft, replacing=len(pieces) * self._named)
            self._text, self._at = rest + self._text[self._at :], 0
            self._out.marker(marker)
            self._reasoning = None
            self._enter(PieceKind.CONTENT)
            self._state = self._at_answer
        elif self._named:
            self._out.add([Piece(PieceKind.CLOSED, "")] * (whole and not self._closers))
            self._enter(PieceKind.CONTENT)
            garbled = not whole and any("<" in tag.template for tag in self._closers)
            self._state = self._in_garbled_call if garbled else self._after_call
        elif cut and self._grammar.calls and not self._bare:
            self._out.add([Piece(PieceKind.UNFINISHED, text)])
        else:
            self._out.text(text)

    # Reading

    def _take(self, end: int) -> str:
        text, self._at = self._text[self._at : end], end
        return text

    def _skip_space(self) -> bool:
        """Hold the whitespace ahead, and say whether anything follows it."""
        if (space := _SPACE.match(self._text, self._at)) and space[0]:
            self._out.hold(self._take(space.end()))
        return self._at < len(self._text)

    def _next(
        self, options: Iterable[Option], *, is_markup: bool = False
    ) -> tuple[Option, re.Match[str]] | None:
        """Return the first option whose tag comes next. Markup that the end cuts is passed over."""
        cut = False
        for option in options:
            if found := option.tag.whole.match(self._text, self._at):
                if self._grammar.takes(option, found.groupdict().get("name")):
                    return option, found
            elif option.tag.cut.match(self._text, self._at):
                if not self._finished:
                    raise _TooEarly
                cut = cut or not option.calls or bool(self._grammar.calls)
        if cut and (is_markup or self._is_markup(self._text[self._at :])):
            self._out.add([Piece(PieceKind.UNFINISHED, self._take(len(self._text)))])
        return None

    def _is_markup(self, rest: str) -> bool:
        quoted = self._grammar.quotes and self._out.quoting.in_code
        token = finder(self._grammar.tokens).search(rest)
        in_a_sentence = token and not token.start() and _LAST_WORD.fullmatch(rest, token.end())
        return bool(token) and not (quoted or in_a_sentence)

    def _is_quoted(self, option: Option, found: re.Match[str]) -> bool:
        quoting = self._out.quoting
        if not self._grammar.quotes:
            return False
        if option.move not in (Move.CLOSE, Move.FRAME):
            return quoting.in_code
        # One stray backtick must not swallow the answer, so these need one on each side.
        if quoting.just_opened and found.end() == len(self._text) and not self._finished:
            raise _TooEarly
        return quoting.just_opened and self._text.startswith("`", found.end())
