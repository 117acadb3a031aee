"""A family is data: the markers and formats in which one kind of model writes its replies."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReasoningFormat:
    name: str
    """Its name for `vllm serve --reasoning-parser`."""
    open: str
    close: str


@dataclass(frozen=True)
class CallFormat:
    """A call written as one JSON object between two markers."""

    name: str
    """Its name for `vllm serve --tool-call-parser`."""
    open: str
    close: str
    name_key: str = "name"
    argument_keys: tuple[str, ...] = ("arguments", "parameters")


@dataclass(frozen=True)
class Family:
    name: str
    title: str
    model_names: tuple[str, ...]
    """Lower-case words, any of which in a model's name suggests this family."""
    reasoning: ReasoningFormat
    calls: CallFormat
    turn_start: str
    """What begins each turn of the prompt."""
    turn_end: str
    special_tokens: tuple[str, ...]
    """Tokens that frame a turn and never belong in a reply."""
    other_names: tuple[str, ...] = ()
    """What other engines call its parsers."""

    @property
    def markers(self) -> tuple[str, ...]:
        return self.reasoning.open, self.reasoning.close, self.calls.open, self.calls.close

    def last_turn(self, prompt: str) -> str:
        """Return the part of the prompt that the reply continues."""
        _, found, turn = prompt.rpartition(self.turn_start)
        # With no turns to go by, a marker further up may be one that the user typed.
        return turn if found else prompt.rstrip().rpartition("\n")[2]

    def closes_reasoning(self, prompt: str) -> bool:
        """Say whether the prompt turns thinking off, by ending with an empty block of it."""
        return self.last_turn(prompt).rstrip().endswith(self.reasoning.close)

    def opens_reasoning(self, prompt: str) -> bool:
        turn = self.last_turn(prompt)
        return turn.rfind(self.reasoning.open) > turn.rfind(self.reasoning.close)
