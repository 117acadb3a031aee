"""The three kinds of thing that a user can open. Each starts at a different layer of the reply.

- A `Stream` has the deltas that a server sent. Its tokens and steps must be worked out.
- A `StepRecording` has an engine's steps, before any parser.
- A `RawText` has only what the model wrote.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from streamcheck.model.generation import Generation
from streamcheck.model.intended import IntendedReply
from streamcheck.model.model_family import ModelFamily
from streamcheck.model.request import Request
from streamcheck.model.stream import ChunkChoice, Ending, Position, Stream, group_by_choice
from streamcheck.model.tokens import Prompt, TokenTable, UserTokenizer
from streamcheck_parsers.boundary import Delta, Step
from streamcheck_parsers.family import Family


class RecordedStep(NamedTuple):
    number: int
    """Steps are counted from 1 across all choices, and findings call that number the chunk."""
    choice: int
    step: Step
    stop_reason: str | int | None
    at: float
    """Seconds since the request was sent."""


class StepRecording(Struct, frozen=True, dict=True):
    """The steps of a local engine (`capture --local`), or of a what-if saved from the debugger."""

    source: str
    steps: Sequence[RecordedStep]
    request: Request
    token_table: TokenTable
    prompt_ids: Sequence[int]
    skips_special_tokens: bool
    model: str | None = None
    engine_version: str | None = None
    ending: Ending | None = None
    saved_what_if: str | None = None
    """If the steps were simulated and then saved, the description of their schedule."""
    tokenizer: UserTokenizer | None = None
    model_family: ModelFamily | None = None

    def __repr__(self) -> str:
        return f"<StepRecording {self.source!r}, {len(self.steps)} steps>"

    @property
    def position(self) -> Position:
        """A recording is always alone in its file."""
        return Position()

    @cached_property
    def prompt(self) -> Prompt:
        return self.token_table.decode_prompt(self.prompt_ids)

    def step_texts(self, choice: int) -> list[str]:
        """Return the text of each of this choice's steps that has tokens or a finish reason."""
        steps = (recorded.step for recorded in self.steps if recorded.choice == choice)
        return [step.text for step in steps if step.token_ids or step.finish_reason]

    @cached_property
    def unparsed_deltas(self) -> Mapping[int, Sequence[ChunkChoice]]:
        """For each choice, what a server with no parser would send: each step's text as content.

        The engine's detokenizer is checked in this form, by the same rules as a server.
        """
        return group_by_choice(
            [
                ChunkChoice(number, choice, Delta(content=text), ids, finish_reason, stop_reason)
                for number, choice, (ids, text, finish_reason), stop_reason, _ in self.steps
            ]
        )


class PlainOutput(NamedTuple):
    """A model's own text that was found in a file, before it is tokenized into a `RawText`."""

    text: str
    lines: range = range(0)
    """The lines of the file that it is on, counted from 0."""
    prompt: str | None = None
    unread_lines: Sequence[int] = ()


class RawText(Struct, frozen=True):
    """Plain model output (`--raw`) or a built-in scenario, tokenized by streamcheck."""

    source: str
    generation: Generation
    request: Request
    family: Family | None
    """None if the text has the markup of some other format, or no markup at all."""
    family_reason: str
    """Why the text is taken to be in that family's format."""
    tokenizer: UserTokenizer | None = None
    position: Position = Position()
    model_family: ModelFamily | None = None
    unread_lines: Sequence[int] = ()
    """The file's other lines that look like evidence and were not understood, counted from 1."""
    intended: IntendedReply | None = None
    """For a generated reply, the message that it was written from."""

    @property
    def reply_text(self) -> str:
        """What the model wrote, without its stop token."""
        return "".join(self.generation.decoded.texts[:-1])

    def __repr__(self) -> str:
        return f"<RawText {self.source!r}, {len(self.generation.token_ids)} tokens>"

    @property
    def token_table(self) -> TokenTable:
        return self.generation.table

    @property
    def default_parser(self) -> str:
        """The spec of the parser to show if the user names none."""
        return self.family.name if self.family else "none"

    @property
    def model(self) -> None:
        """No model is named in plain text."""


LoadedInput = Stream | StepRecording | RawText
