"""Prepares what a sweep needs of one choice of an input."""

from msgspec import Struct

from streamcheck.analysis.check import check
from streamcheck.analysis.parser_io import context_for, intended_for
from streamcheck.analysis.replay import make_replayable
from streamcheck.analysis.result import Analysis
from streamcheck.engines.parser_under_test import ParserUnderTest
from streamcheck.errors import StreamcheckError
from streamcheck.model.generation import Generation
from streamcheck.model.inputs import LoadedInput
from streamcheck.model.intended import IntendedReply
from streamcheck.model.request import Request
from streamcheck.model.schedule import Schedule
from streamcheck.steps.simulate import simulate
from streamcheck.steps.step_model import StepModel
from streamcheck_parsers.boundary import ParserContext
from streamcheck_parsers.family import Family
from streamcheck_parsers.family_table import FamilyTable


class SweepJob(Struct, frozen=True, eq=False):
    source: str
    choice: int
    generation: Generation
    request: Request
    """The input's request without its stop strings, since each schedule brings its own."""
    had_stop_strings: bool
    context: ParserContext
    family: Family | None
    families: FamilyTable
    dialect: str
    is_excerpt: bool
    step_model: StepModel
    intended: IntendedReply | None = None
    """For a generated reply, the message that it was written from."""


def prepare_jobs(
    loaded: LoadedInput, parser: ParserUnderTest, families: FamilyTable
) -> list[SweepJob]:
    """Return a job for each choice. Choices that have the same tokens are swept only once."""
    analysis, _, problem = make_replayable(check(loaded, families), [parser.declared_config])
    if problem := problem or analysis.tokens.problem:
        raise StreamcheckError(f"{loaded.source}: cannot sweep it: {problem}")
    first_with_ids: dict[tuple[int, ...], int] = {}
    for choice, steps in analysis.steps.items():
        if steps.generation.token_ids:
            first_with_ids.setdefault(steps.generation.token_ids, choice)
    family = parser.family_for(analysis.config.family) or parser.declared_config.family
    return [_job(analysis, choice, family, parser) for choice in first_with_ids.values()]


def _job(
    analysis: Analysis, choice: int, family: Family | None, parser: ParserUnderTest
) -> SweepJob:
    generation, request = analysis.steps[choice].generation, analysis.loaded.request
    # With `include_stop_str_in_output` or SGLang's `no_stop_trim` on, nothing is held back.
    switches = {"no_stop_trim": False} if request.is_set("no_stop_trim", True) else {}
    plain_request = request.with_fields(include_stop_str_in_output=False, n=1, **switches)
    # A reply that never finished is swept as if the token limit had ended it.
    finished = analysis.result.outputs[choice].finished
    schedule = Schedule(stop=(), max_tokens=None if finished else len(generation.token_ids))
    model = analysis.step_model(parser)
    steps = simulate(generation, schedule, plain_request, model)
    return SweepJob(
        source=analysis.loaded.source,
        choice=choice,
        generation=steps.generation,
        request=steps.request,
        had_stop_strings=bool(request.stop_strings),
        context=context_for(analysis, steps.request, family, parser),
        family=family,
        families=analysis.families,
        dialect=analysis.dialect,
        is_excerpt=analysis.is_excerpt,
        step_model=model,
        intended=intended_for(analysis, parser),
    )
