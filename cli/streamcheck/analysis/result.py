"""The result of checking one input, and of replaying parsers on it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct, field

from streamcheck.detect.family import DetectedFamily
from streamcheck.diff.outputs import Comparison, Position
from streamcheck.engines.parser_under_test import ParserUnderTest
from streamcheck.model.diagnosis import Diagnosis
from streamcheck.model.finding import Finding
from streamcheck.model.inputs import LoadedInput, RawText
from streamcheck.model.message import Message
from streamcheck.model.recovered import RecoveredTokens
from streamcheck.model.request import Request
from streamcheck.model.schedule import UNCHANGED, Schedule
from streamcheck.model.steps import Steps
from streamcheck.model.stream import Stream
from streamcheck.rules import desync
from streamcheck.rules.running import CheckResult
from streamcheck.steps.models import SGLANG, STEP_MODELS, VLLM
from streamcheck.steps.step_model import StepModel
from streamcheck_parsers.boundary import ParserContext, Trace
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.parser_config import ParserConfig

if TYPE_CHECKING:
    from streamcheck.analysis.diagnoses import Proof
    from streamcheck.detect.well_formed import Reading


class Replay(Struct, frozen=True):
    """What one parser made of the steps."""

    parser_name: str
    result: CheckResult
    steps: Mapping[int, Steps] = field(default_factory=dict)
    """By choice. They can differ between parsers, as some need special tokens in their text."""
    context: ParserContext | None = None
    inferred_config: ParserConfig | None = None
    """The config that it was checked by, if that had to be inferred from its output."""
    tokenizer: str | None = None
    """Which tokenizer an engine's parser was given: "real" or "stand-in"."""
    trace: Trace | None = None
    comparison: Comparison | None = None
    """How it compares with the server. None if no server had these steps."""
    not_replayed: Message | None = None
    """Why the parser was not replayed, if it was not."""
    failed: bool = False
    """True if the parser could not be run. False if it ran, or if the input had no tokens."""

    @property
    def own_findings(self) -> list[Finding]:
        """Its findings without the desyncs, which are about the steps and not about the parser."""
        return [finding for finding in self.result.findings if finding.rule != desync.RULE.name]


class Analysis(Struct, frozen=True, dict=True):
    loaded: LoadedInput
    families: FamilyTable
    detected: DetectedFamily
    config: ParserConfig
    """The server's parsers. It is empty, apart from the family, if there was no server."""
    config_inferred_from: str | None
    """None if the config was not inferred."""
    tokens: RecoveredTokens
    result: CheckResult
    """The findings on the input as it is. A what-if does not change them."""
    steps: Mapping[int, Steps]
    """By choice, the steps that the views show. A choice whose tokens are unknown has none."""
    step_result: CheckResult | None = None
    """The desyncs in `steps` if no server had those steps: under a what-if, or with no server."""
    steps_differ_at: int | None = None
    """For recorded steps, the first chunk whose step is not the simulated one."""
    what_if: Schedule = UNCHANGED
    replays: Sequence[Replay] = ()
    divergence: Position | None = None
    """Where the replayed parsers first diverge from one another."""
    engine: str | None = None
    """The engine that the input came from, if that is known."""
    reading: "Reading | None" = None
    """For plain output that `check` has judged, what the reference parser made of it."""
    proofs: "Sequence[Proof]" = ()
    """What the replays have shown about the fixes for the server's fault."""
    revised_diagnoses: Sequence[Diagnosis] | None = None
    """The diagnoses, if the other turns of its conversation have changed them."""

    @cached_property
    def diagnoses(self) -> Sequence[Diagnosis]:
        """The causes of `result`'s findings, the most severe first."""
        if self.revised_diagnoses is not None:
            return self.revised_diagnoses
        if not any(each.severity != "note" or each.cause for each in self.result.findings):
            return []
        from streamcheck.analysis.diagnoses import diagnoses_of

        are_given = self.config_inferred_from is None
        return diagnoses_of(self.loaded, self.result, self.proofs, parsers_are_given=are_given)

    def step_model(self, parser: ParserUnderTest | None = None) -> StepModel:
        """Return the step model under which a parser is replayed or swept.

        An engine's parser gets that engine's steps. Any other gets SGLang's if the stream came from
        SGLang, and otherwise vLLM's, which are the hardest for a parser.
        """
        if parser and parser.engine:
            return STEP_MODELS[parser.engine]
        return SGLANG if self.engine == SGLANG.name else VLLM

    @property
    def stream(self) -> Stream | None:
        """The input, if a server sent it."""
        return self.loaded if isinstance(self.loaded, Stream) else None

    @property
    def dialect(self) -> str:
        return self.stream.dialect if self.stream else "chat"

    @property
    def is_excerpt(self) -> bool:
        return bool(self.stream and self.stream.is_excerpt)

    @property
    def unread_lines(self) -> Sequence[int]:
        return self.loaded.unread_lines if isinstance(self.loaded, Stream | RawText) else ()

    @property
    def unread_count(self) -> int:
        """How many lines or responses of the file look like evidence and were not understood."""
        return len(self.unread_lines) + (self.stream.unread_responses if self.stream else 0)

    @property
    def has_what_if(self) -> bool:
        return self.what_if != UNCHANGED

    @property
    def shown_result(self) -> CheckResult:
        """The findings that go with `steps`. Under a what-if, those are only its desyncs."""
        return self.step_result if self.step_result and self.has_what_if else self.result

    @property
    def request(self) -> Request:
        """The request that goes with `steps`: the input's own, as the what-if changes it."""
        return self.what_if.applied_to(self.loaded.request)

    @property
    def choices(self) -> list[int]:
        return list(self.steps if self.has_what_if else self.result.evidence)

    def ids_by_chunk(self, choice: int) -> dict[int, tuple[int, ...]]:
        """Return the token IDs of each of the choice's steps, even if their text is unknown."""
        if self.has_what_if:
            return {n: step.token_ids for n, step in self.steps[choice].by_chunk().items()}
        return self.tokens.choices[choice].ids_by_chunk() if choice in self.tokens.choices else {}
