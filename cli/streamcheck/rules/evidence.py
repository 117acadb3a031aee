"""What a rule is given: everything that is known about one choice of one sender."""

from collections.abc import Sequence
from enum import Enum, auto
from functools import cached_property

from msgspec import Struct, field
from msgspec.structs import replace

from streamcheck.diff.compare import diff_reply
from streamcheck.diff.expected import GeneratedCall
from streamcheck.diff.reply_diff import ReplyDiff
from streamcheck.model.generation import TokenOrigin
from streamcheck.model.inputs import StepRecording
from streamcheck.model.message import Message
from streamcheck.model.output import Output
from streamcheck.model.request import Request
from streamcheck.model.steps import Steps
from streamcheck.model.stream import Stream
from streamcheck.model.tokens import TokenTable
from streamcheck.rules.schemas.checker import SchemaChecker
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.parser_config import ParserConfig

NO_REQUEST = Message("the request is not known: pass --request FILE")
NOT_FINISHED = Message("the stream did not finish")
PAUSES = ("pause_turn", "compaction", "steered", "max_messages")
"""The finish reasons with which Messages and Responses leave the rest to a further response."""


class Sender(Enum):
    """Who produced an output."""

    SERVER = auto()
    ENGINE = auto()
    """A local engine with no parser. Its output is the text of its steps."""
    PARSER = auto()
    """A parser that streamcheck replayed."""


class Evidence(Struct, frozen=True, dict=True):
    output: Output
    request: Request
    config: ParserConfig
    """The parsers that the sender is expected to have."""
    families: FamilyTable
    table: TokenTable
    token_ids: Sequence[int] = ()
    """The IDs that came with the output. It is empty if they were inferred from logprobs."""
    loaded: Stream | StepRecording | None = None
    """What the output arrived in. It is None for a replayed parser."""
    dialect: str = "chat"
    is_excerpt: bool = False
    steps: Steps | None = None
    """None if the generated tokens are not known."""
    diff: ReplyDiff | None = None
    no_diff_reason: Message = Message("")
    """Why there is no diff. The rules that need one are skipped with this reason."""
    token_by_token: Output | None = None
    """In a sweep, the same parser's output at one token a step."""
    schema_checker: SchemaChecker = field(default_factory=SchemaChecker)
    """Evidence that shares one of these also shares its time limit."""

    def with_diff(self, steps: Steps, *, missing_tokens: int | None = 0) -> "Evidence":
        """Return this evidence with the diff of its output against these steps' tokens."""
        diff = diff_reply(
            steps, self.output, self.config, self.families, missing_tokens=missing_tokens
        )
        if isinstance(diff, ReplyDiff):
            return replace(self, steps=steps, diff=diff)
        # Complete tokens still show where the reply ended, even in a format that we cannot read.
        return replace(self, steps=steps if missing_tokens == 0 else None, no_diff_reason=diff)

    def is_closed(self, call: GeneratedCall) -> bool:
        """Say whether all of a call's closing markers were generated.

        A parser may wait for the outer one, such as `</tool_call>` after `</function>`. That counts
        only if the reply was truncated, since otherwise the marker would never have come.
        """
        assert self.steps
        if not (call.closed and (self.was_truncated or self.steps.stop)):
            return call.closed
        text = self.steps.generation.text[call.start : self.steps.reply_end]
        return all(
            each.section_end.strip() in text
            for each in self.config.calls
            if not each.calls_share_section and each.section_start.strip() in text
        )

    @property
    def stream(self) -> Stream | None:
        """The stream, if a server sent the output."""
        return self.loaded if isinstance(self.loaded, Stream) else None

    @property
    def is_first_choice(self) -> bool:
        """A finding about the whole stream is reported once, with its first choice."""
        if isinstance(self.loaded, StepRecording):
            return self.output.choice == min(self.loaded.unparsed_deltas)
        return not self.loaded or self.output.choice == min(self.loaded.by_choice)

    @property
    def has_gap(self) -> bool:
        """Whether something may be missing from the middle of the output."""
        return self.stream.has_gap if self.stream else self.is_excerpt

    @property
    def has_other_output(self) -> bool:
        """Whether the stream has output that is in no channel, such as audio."""
        return bool(self.stream and self.stream.has_other_output)

    @property
    def hit_token_limit(self) -> bool:
        return self.steps.hit_token_limit if self.steps else self.output.finish_reason == "length"

    @property
    def was_truncated(self) -> bool:
        """Whether a limit that the request set, on tokens or on repetition, ended the reply."""
        return self.hit_token_limit or self.output.ended_in_repetition

    @property
    def has_failed(self) -> bool:
        """Whether the reply broke off. A server may send an ordinary finish beside its error."""
        return not self.output.finished or bool(self.stream and self.stream.has_error_event)

    @property
    def is_incomplete(self) -> bool:
        """Whether the reply ended before the model was done, so that markup may be left open."""
        return self.was_truncated or self.has_failed or self.output.finish_reason in PAUSES

    @property
    def has_exact_tokens(self) -> bool:
        """Whether the tokens are all that the model generated, and not a guess from the deltas."""
        generation = self.steps.generation if self.steps else None
        return bool(
            generation
            and generation.origin is not TokenOrigin.DELTAS
            and generation.missing_tokens == 0
        )

    @property
    def has_only_reasoning(self) -> bool:
        """Whether the reply finished with "stop", and has reasoning but no answer."""
        output = self.output
        has_answer = output.content.strip() or output.calls or self.has_other_output
        # An answer follows the reasoning, so it cannot be in an excerpt's missing beginning.
        is_whole = output.finish_reason == "stop" and not (self.has_gap or self.has_failed)
        # Ollama's Responses API calls a reply complete even if the token limit ended it.
        limit = self.request.max_tokens
        is_whole &= not (limit and self.stream and self.stream.completion_tokens == limit)
        return is_whole and not has_answer and bool(output.reasoning.strip())

    @cached_property
    def tokenizer_special_tokens(self) -> frozenset[str]:
        return self.table.special_texts()

    @cached_property
    def special_tokens(self) -> frozenset[str]:
        """The tokenizer's special tokens, and those that delimit a turn in the family."""
        family = self.config.family
        return self.tokenizer_special_tokens.union(family.chat_template_tokens if family else ())
