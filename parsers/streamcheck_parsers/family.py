"""A family is data: the markers and formats in which one kind of model writes its replies."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from streamcheck_parsers.formats import CallFormat, ReasoningFormat
from streamcheck_parsers.tags import markers_in, write


class Layout(NamedTuple):
    """What follows the reasoning."""

    text: str = "{text}"
    calls: str = "{calls}"
    both: str = "{text}{calls}"


@dataclass(frozen=True, eq=False)
class Family:
    name: str
    title: str
    model_names: tuple[str, ...]
    """Any of these in a model's name suggests this family. Only letters and digits count."""
    reasoning: tuple[ReasoningFormat, ...]
    calls: tuple[CallFormat, ...]
    tokens: tuple[str, ...]
    """The added tokens that its markup is made of."""
    prompt: str
    """A user's `{text}`, up to the reply."""
    turn_start: str
    """The marker after which nothing in a prompt is the user's."""
    turn_ends: tuple[str, ...]
    """The stop token of an answer first, and that of a call last."""
    other_tokens: tuple[str, ...] = ()
    """More special tokens that never belong in a reply."""
    special: bool = False
    """Whether `skip_special_tokens` drops `tokens`."""
    thinking: str | None = ""
    """What the prompt ends with when the model is to think. None if it cannot."""
    not_thinking: str | None = ""
    frames: tuple[str, ...] = ()
    """Markup around the content."""
    layout: Layout = Layout()  # noqa: RUF009 - a tuple
    residue: tuple[str, ...] = ()
    """Patterns for the words of its markup that are left when special tokens are skipped."""

    @cached_property
    def markers(self) -> tuple[str, ...]:
        formats: list[ReasoningFormat | CallFormat] = [*self.reasoning, *self.calls]
        markers = [marker for each in formats for marker in each.markers]
        return tuple(dict.fromkeys([*markers, *self.frame_markers]))

    @cached_property
    def frame_markers(self) -> tuple[str, ...]:
        return *map(write, self.frames), *markers_in(self.frames)

    @cached_property
    def turn_tokens(self) -> tuple[str, ...]:
        """The special tokens that frame a turn, and never belong in a reply."""
        tokens = (*markers_in([self.prompt]), self.turn_start, *self.turn_ends, *self.other_tokens)
        return tuple(token for token in dict.fromkeys(tokens) if token not in self.tokens)

    def holds_token(self, text: str) -> bool:
        """Markup with no token of its own, such as `</function>`, may be anyone's text."""
        return any(token in text for token in self.tokens)

    def last_turn(self, prompt: str) -> str:
        """Return the part of the prompt that the reply continues."""
        _, found, turn = prompt.rpartition(self.turn_start)
        # With no turns to go by, a marker further up may be one that the user typed.
        return turn if found else prompt.rstrip().rpartition("\n")[2]

    def closes_reasoning(self, prompt: str) -> bool:
        """Say whether the prompt turns thinking off, by ending where the answer starts."""
        endings = [*(each.close for each in self.reasoning), *self.frames[:1]]
        return self.last_turn(prompt).rstrip().endswith(tuple(map(write, endings)))

    def opens_reasoning(self, prompt: str) -> bool:
        turn = self.last_turn(prompt)
        return any(turn.rfind(each.open) > turn.rfind(each.close) for each in self.reasoning)
