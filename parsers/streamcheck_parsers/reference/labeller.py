"""The state machine that labels a reply's text as reasoning, content, markers and calls.

It reads text alone, so the lag between IDs and text cannot matter. Two invariants hold. The pieces
put together are the text that was fed, and no character's label depends on how that text was
divided into steps. To keep the second, the labeller buffers exactly what later text could still
relabel:

- the beginning of a tag, and whitespace that may turn out to stand beside one;
- a call until it has a name, since a model may only be mentioning `<tool_call>`;
- a call inside the reasoning and all that follows it. That is a draft if the reasoning is closed
  afterwards, and a real call if it never is.

Each state is a method, and the usual path through them is:

    _at_reply_start ──<think>──▶ _in_text ──</think>──▶ _at_answer_start ──▶ _in_text
    _in_text ──<tool_call>──▶ _in_call ──▶ _after_call ──</tool_call>──▶ _in_text

`_in_text` reads both reasoning and content. A call whose arguments break their syntax passes
through `_in_malformed_call` on its way to `_after_call`. `_in_section` skips text that is in a
section but outside its calls.
"""

import re
from collections.abc import Callable, Iterable

from streamcheck_parsers.formats import CallFormat, ReasoningFormat
from streamcheck_parsers.reference.calls import CallReader, label_call_tag, reader_for
from streamcheck_parsers.reference.grammar import Action, Grammar, Transition, empty_calls
from streamcheck_parsers.reference.piece_buffer import PieceBuffer
from streamcheck_parsers.reference.pieces import Piece, PieceKind, ReadStatus, text_of
from streamcheck_parsers.reference.tagged_call import TaggedReader
from streamcheck_parsers.tags import Tag, pattern_for_any

_SPACE = re.compile(r"\s*")
_ONE_WORD = re.compile(r" +\w+\W*")


class _NeedMoreText(Exception):
    """The text so far ends inside what may be a tag."""


class Labeller:
    """Labels one reply. Call `feed` with each new stretch of text, and `finish` at the end."""

    def __init__(self, grammar: Grammar) -> None:
        self._grammar = grammar
        self._state: Callable[[], bool] = self._at_reply_start
        """Reads on from `_position`, and returns False when it needs more text."""
        self._text = ""
        self._position = 0
        """How much of `_text` has been consumed."""
        self._finished = self._truncated = False
        prompt_ends_in_marker = grammar.starts_in_reasoning or grammar.starts_after_reasoning
        self._buffer = PieceBuffer(after_marker=bool(grammar.reasoning) and prompt_ends_in_marker)
        self._open_reasoning: ReasoningFormat | None = None
        """The format of the reasoning that is not closed yet. It stays set during a draft."""
        self._call_format: CallFormat
        """The format of the latest call. It is unset before the first."""
        self._call_reader: CallReader | None = None
        self._call_pieces: list[Piece] = []
        """The current call's pieces that are not in the buffer yet."""
        self._call_confirmed = False
        """The current call has an acceptable name, so it is a call and not text."""
        self._call_is_bare = False
        self._remaining_end_tags: tuple[Tag, ...] = ()
        """The tags that may still come to close the latest call and its section."""
        self._enter_channel(PieceKind.CONTENT)

    def feed(self, text: str) -> list[Piece]:
        """Read more text, and return the pieces whose labels have become certain."""
        self._text, self._position = self._text[self._position :] + text, 0
        while self._position < len(self._text):
            try:
                if not self._state():
                    break
            except _NeedMoreText:
                break
        return self._buffer.take_ready()

    def finish(self, *, truncated: bool = False) -> list[Piece]:
        """Label and return all that is still buffered. A truncated call is not completed.

        `truncated` says that the token limit ended the reply, and not the model.
        """
        self._finished, self._truncated = True, truncated
        pieces = self.feed("")
        while self._call_reader:  # Ending a draft can put text back, with another call in it.
            reader, rest = self._call_reader, self._consume(len(self._text))
            if isinstance(reader, TaggedReader):
                reader.end_reply(truncated=truncated)
            if not (
                isinstance(reader, TaggedReader) and reader.close_at_end(rest, self._call_pieces)
            ):
                self._call_pieces.append(Piece(PieceKind.CALL_SYNTAX, rest))
            self._end_call(truncated=True)
            pieces += self.feed("")
        return pieces + self._buffer.finish(parses_calls=bool(self._grammar.calls))

    # States

    def _at_reply_start(self) -> bool:
        grammar = self._grammar
        if grammar.reasoning and not self._skip_space():
            return False
        # In gpt-oss, whose reasoning can repeat, a call's header also matches a reasoning format.
        # That is left to the later states, which try the calls first.
        matched = self._match_next(
            start
            for start in grammar.reasoning_starts
            if start.reasoning_format and not start.reasoning_format.can_repeat
        )
        if matched:
            self._apply(*matched)
        elif grammar.reasoning and grammar.starts_in_reasoning:
            self._start_reasoning(grammar.reasoning[0])
        else:
            self._state = self._at_answer_start
        return True

    def _at_answer_start(self) -> bool:
        """Look for a call that has no marker. This state also follows each frame."""
        transitions = self._grammar.at_answer_start
        if transitions and not self._skip_space():
            return False
        if matched := self._match_next(transitions):
            self._apply(*matched)
        else:
            self._state = self._in_text
        return True

    def _in_text(self) -> bool:
        candidate = self._text_transitions.possible_start.search(self._text, self._position)
        self._buffer.add_text(self._consume(candidate.start() if candidate else len(self._text)))
        if not candidate:
            return False
        matched = self._match_next(self._text_transitions.transitions)
        if matched and not self._is_in_code(*matched):
            self._apply(*matched)
        elif self._position < len(self._text):  # No tag starts here, so this character is text.
            self._buffer.add_text(self._consume(self._position + 1))
        return True

    def _in_call(self) -> bool:
        reader = self._call_reader
        assert reader
        if self._finished and isinstance(reader, TaggedReader):
            reader.end_reply(truncated=self._truncated)
        self._position = reader.scan(self._text, self._position, self._call_pieces)
        if reader.name and not self._call_confirmed:
            if self._call_is_bare and not self._grammar.allows_bare_call_to(reader.name):
                reader.name = None
            else:
                self._call_confirmed = True
                self._buffer.start_call(reader.name)
        if self._call_confirmed:
            self._buffer.add_markup(self._call_pieces)
            self._call_pieces = []
        if reader.status is ReadStatus.IN_PROGRESS:
            return False
        self._end_call(truncated=False)
        return True

    def _in_malformed_call(self) -> bool:
        """Skip to the call's end tag or the reasoning's, so that no debris is sent as content."""
        ends = [tag.prefix for tag in self._remaining_end_tags]
        if self._open_reasoning:
            ends.append(self._open_reasoning.end_marker)
        pattern = pattern_for_any(tuple(ends), partial=not self._finished)
        end = pattern.search(self._text, self._position)
        self._consume_as(PieceKind.CALL_SYNTAX, end.start() if end else len(self._text))
        if not (end and end[0] in ends):
            return False
        self._state = self._after_call
        return True

    def _after_call(self) -> bool:
        """Expect an end tag, or another call in the same section. Anything else is text again."""
        if not self._skip_space():
            return False
        call_format, end_tags = self._call_format, self._remaining_end_tags
        transitions = [Transition(tag, Action.END_CALL, call_format) for tag in end_tags]
        list_is_closed = call_format.calls_in_brackets and all(t.prefix != "]" for t in end_tags)
        if (next_call := call_format.start_of_next_call) and not list_is_closed:
            transitions += empty_calls(call_format, call_format.next_empty_calls)
            transitions.append(Transition(next_call, Action.START_CALL, call_format))
        if matched := self._match_next(transitions, expects_markup=True):
            self._apply(*matched)
        elif end_tags and self._text.startswith(("}", "]"), self._position):  # A bracket too many.
            self._consume_as(PieceKind.CALL_SYNTAX, self._position + 1)
        elif call_format.ignores_text_in_section and self._grammar.ignores_text_in_section:
            self._state = self._in_section
        else:
            self._end_section()
        return True

    def _in_section(self) -> bool:
        """Skip to the next marker that counts: a call's, the section's end or the reasoning's."""
        section_end = self._call_format.section_end
        ends = [section_end, self._call_format.start_without_section.prefix]
        if self._open_reasoning:
            ends.append(self._open_reasoning.end_marker)
        pattern = pattern_for_any(tuple(ends), partial=not self._finished)
        end = pattern.search(self._text, self._position)
        self._consume_as(PieceKind.IGNORED, end.start() if end else len(self._text))
        if not (end and end[0] in ends):
            return False
        call = Transition(
            self._call_format.start_without_section, Action.START_CALL, self._call_format
        )
        if end[0] == section_end:
            self._buffer.add_marker(self._consume(end.end()))
            self._end_section()
        elif matched := self._match_next([call], expects_markup=True):
            self._apply(*matched)
        else:
            self._end_section()
        return True

    # Transitions

    def _apply(self, transition: Transition, found: re.Match[str]) -> None:
        """Consume a tag that has matched, and carry out its action."""
        text = self._consume(found.end())
        tag, action, call_format, reasoning_format = transition
        if call_format and action is Action.END_CALL:
            self._add_end_tag(call_format, tag, text)
        elif call_format and action is Action.ADD_EMPTY_CALL:
            self._add_empty_call(call_format, found)
        elif call_format and action is Action.START_SECTION:
            self._buffer.start_section()
            self._buffer.add_marker(text)
            self._enter_channel(PieceKind.CONTENT)
            self._call_format, self._state = call_format, self._in_section
        elif call_format:
            self._start_call(call_format, found, is_bare=action is Action.START_BARE_CALL)
        elif reasoning_format:
            self._buffer.add_marker(text)
            self._start_reasoning(reasoning_format)
        else:
            if action is Action.END_REASONING:
                self._buffer.relabel_draft_as_reasoning()
            if not self._buffer.in_draft:  # A frame ends the reasoning too, except in a draft.
                self._open_reasoning = None
            self._start_answer(marker=text)

    def _start_reasoning(self, reasoning_format: ReasoningFormat) -> None:
        self._open_reasoning = reasoning_format
        self._enter_channel(PieceKind.REASONING)
        self._state = self._in_text

    def _start_answer(self, marker: str) -> None:
        self._buffer.add_marker(marker)
        self._enter_channel(PieceKind.CONTENT)
        self._state = self._at_answer_start

    def _enter_channel(self, channel: PieceKind) -> None:
        # Text after a draft is labelled as content for now, but the reasoning can still be closed.
        if self._open_reasoning:
            self._text_transitions = self._grammar.in_reasoning[self._open_reasoning]
        else:
            self._text_transitions = self._grammar.in_content
        marker_may_follow = bool(self._text_transitions.transitions)
        self._buffer.enter_channel(channel, marker_may_follow=marker_may_follow)

    def _start_call(self, call_format: CallFormat, header: re.Match[str], *, is_bare: bool) -> None:
        self._call_format, self._remaining_end_tags = call_format, call_format.end_tags
        self._call_confirmed, self._call_is_bare = False, is_bare
        self._call_reader = reader_for(self._grammar, call_format, header, is_bare=is_bare)
        self._call_pieces = list(label_call_tag(self._grammar, call_format, header[0]))
        self._state = self._in_call
        self._in_call()  # The header may have the name, which is sent even if no text follows yet.

    def _add_empty_call(self, call_format: CallFormat, found: re.Match[str]) -> None:
        self._call_format, self._remaining_end_tags = call_format, call_format.section_end_tags
        self._buffer.start_call(found["name"])
        self._buffer.add_markup(label_call_tag(self._grammar, call_format, found[0]))
        self._buffer.add_markup([Piece(PieceKind.ARGUMENTS, "", "{}")])
        self._buffer.add_markup([Piece(PieceKind.ARGUMENTS_COMPLETE, "")])
        self._buffer.add_markup([Piece(PieceKind.CALL_CLOSED, "")])
        self._enter_channel(PieceKind.CONTENT)
        self._state = self._after_call

    def _end_call(self, *, truncated: bool) -> None:
        """Decide what the call was, once its reader has stopped or the reply has ended in it."""
        assert self._call_reader
        is_complete = self._call_reader.status is ReadStatus.COMPLETE
        pieces, self._call_reader, self._call_pieces = self._call_pieces, None, []
        self._state = self._in_text
        if self._call_confirmed:
            self._buffer.add_markup(pieces)
            pieces = [] if is_complete else self._buffer.last_drafted_call()
        # These pieces are not sent yet, and are not a complete call. So they can be relabelled.
        text = text_of(pieces)
        if self._open_reasoning and self._open_reasoning.end_marker in text:
            # The model abandoned a draft inside a string, and the reader took the reasoning's end
            # marker for part of that string. Go back to the marker, and read on from there.
            draft, marker, rest = text.partition(self._open_reasoning.end_marker)
            if self._call_confirmed:
                self._buffer.drop_last_drafted_call()
            self._buffer.relabel_draft_as_reasoning(draft)
            self._text, self._position = rest + self._text[self._position :], 0
            self._open_reasoning = None
            self._start_answer(marker)
        elif self._call_confirmed:
            if is_complete and not self._remaining_end_tags:
                self._buffer.add_markup([Piece(PieceKind.CALL_CLOSED, "")])
            self._enter_channel(PieceKind.CONTENT)
            # The rest of a malformed call can be skipped only if a marker will show where it ends.
            skips = not is_complete and any("<" in t.template for t in self._remaining_end_tags)
            self._state = self._in_malformed_call if skips else self._after_call
        elif truncated and self._grammar.calls and not self._call_is_bare:
            self._buffer.add_markup([Piece(PieceKind.TRUNCATED_MARKUP, text)])
        else:
            self._buffer.add_text(text)  # It never got a name, so it only looked like a call.

    def _add_end_tag(self, call_format: CallFormat, tag: Tag, text: str) -> None:
        remaining = self._remaining_end_tags
        self._buffer.add_markup(label_call_tag(self._grammar, call_format, text))
        if remaining == call_format.end_tags:  # This is the first end tag after the arguments.
            self._buffer.add_markup([Piece(PieceKind.CALL_CLOSED, "")])
        self._remaining_end_tags = remaining[remaining.index(tag) + 1 :]
        # If nothing ends the section, another call may follow this one's end tag.
        is_endless = call_format.calls_share_section and not call_format.section_end_tags
        if not (self._remaining_end_tags or is_endless):
            self._end_section()

    def _end_section(self) -> None:
        self._buffer.end_section()
        self._state = self._in_text

    # Reading

    def _consume(self, end: int) -> str:
        text, self._position = self._text[self._position : end], end
        return text

    def _consume_as(self, kind: PieceKind, end: int) -> None:
        self._buffer.add_markup([Piece(kind, self._consume(end))])

    def _skip_space(self) -> bool:
        """Buffer the whitespace that comes next, and return whether any text follows it."""
        if (space := _SPACE.match(self._text, self._position)) and space[0]:
            self._buffer.hold_space(self._consume(space.end()))
        return self._position < len(self._text)

    def _match_next(
        self, transitions: Iterable[Transition], *, expects_markup: bool = False
    ) -> tuple[Transition, re.Match[str]] | None:
        """Return the first transition whose tag comes next, with its match, or else None.

        Raises _NeedMoreText if the text ends inside one of the tags. If the reply has finished
        there, the rest is consumed as truncated markup, provided that it is surely not text.
        """
        ends_inside_tag = False
        for transition in transitions:
            if found := transition.tag.pattern.match(self._text, self._position):
                if self._grammar.allows(transition, found.groupdict().get("name")):
                    return transition, found
            elif transition.tag.partial_pattern.match(self._text, self._position):
                if not self._finished:
                    raise _NeedMoreText
                # With no tool parser, the beginning of a call is text like the rest of the call.
                if self._grammar.calls or not transition.call_format:
                    ends_inside_tag = True
        if ends_inside_tag and (expects_markup or self._rest_is_markup()):
            self._consume_as(PieceKind.TRUNCATED_MARKUP, len(self._text))
        return None

    def _rest_is_markup(self) -> bool:
        """Return whether the truncated tag that ends the reply is markup, and not just text.

        It must contain a marker token, which `<tool_c` does not. It must also not be a mention of
        the marker, either in Markdown code or before a last word, as in "a <tool_call> tag."
        """
        rest = self._text[self._position :]
        token = pattern_for_any(self._grammar.marker_tokens).search(rest)
        if not token:
            return False
        in_code = self._grammar.ignores_markers_in_code and self._buffer.code_tracker.in_code
        in_sentence = token.start() == 0 and _ONE_WORD.fullmatch(rest, token.end())
        return not (in_code or in_sentence)

    def _is_in_code(self, transition: Transition, found: re.Match[str]) -> bool:
        """Return whether a tag that has matched is to be read as text, being in Markdown code."""
        if not self._grammar.ignores_markers_in_code:
            return False
        tracker = self._buffer.code_tracker
        if transition.action not in (Action.END_REASONING, Action.SKIP_FRAME):
            return tracker.in_code
        # One unmatched backtick in the reasoning must not hide its end, and so swallow the answer.
        # These tags count as code only with a backtick directly on each side.
        if tracker.span_just_opened and found.end() == len(self._text) and not self._finished:
            raise _NeedMoreText
        return tracker.span_just_opened and self._text.startswith("`", found.end())
