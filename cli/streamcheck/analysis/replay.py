"""Runs parsers on an input's steps, and checks their output by the same rules as a server's."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from streamcheck.analysis.check import check_steps, with_recorded_texts
from streamcheck.analysis.diagnoses import Proof
from streamcheck.analysis.parser_io import (
    config_of_parser,
    context_for,
    intended_for,
    output_of_run,
    parser_evidence,
)
from streamcheck.analysis.result import Analysis, Replay
from streamcheck.analysis.twin import run_twin, twin_findings
from streamcheck.diff.outputs import compare_with_server, first_divergence
from streamcheck.diff.reliability import INCOMPLETE_LOGPROBS
from streamcheck.engines.parser_under_test import EngineParsers, ParserUnderTest, WorkerFailed
from streamcheck.engines.specs import SERVERS
from streamcheck.errors import StreamcheckError
from streamcheck.model.generation import TokenOrigin
from streamcheck.model.inputs import RawText, StepRecording
from streamcheck.model.message import Message, message
from streamcheck.model.schedule import UNCHANGED, Schedule
from streamcheck.model.steps import Steps
from streamcheck.rules import twin_mismatch
from streamcheck.rules.evidence import Sender
from streamcheck.rules.intended import judged_by_intent
from streamcheck.rules.running import CheckResult, rules_for, run_rules
from streamcheck.steps.models import STEP_MODELS, VLLM
from streamcheck.steps.simulate import simulate_choices
from streamcheck.tokens.rewrite import tokens_from_deltas
from streamcheck_parsers.boundary import Detokenizer, StepPosition, Trace, Unreplayable
from streamcheck_parsers.family import Family
from streamcheck_parsers.parser_config import ParserConfig

_LONGEST_REASON = 2000


class Replayable(NamedTuple):
    analysis: Analysis
    family: Family | None
    """The family whose format the analysis's tokens are in."""
    problem: Message | None = None
    """Why there are no tokens to replay, if there are none."""


def replay(
    analysis: Analysis,
    parsers: Sequence[ParserUnderTest],
    what_if: Schedule = UNCHANGED,
    trace_chunk: int | None = None,
) -> Analysis:
    """Return the analysis with a `Replay` for each parser, under the what-if if there is one.

    A parser that cannot be replayed gets a `Replay` that says why. StreamcheckError is raised if
    the what-if has no tokens to apply to, or if `trace_chunk` has no step.
    """
    if not parsers and what_if == UNCHANGED:
        return analysis
    analysis, family, problem = make_replayable(
        analysis, [parser.declared_config for parser in parsers]
    )
    source = analysis.loaded.source
    if what_if != UNCHANGED:
        if problem:
            raise StreamcheckError(f"{source}: cannot simulate other steps: {problem}")
        analysis = _under_what_if(analysis, what_if, family)
    if problem:
        return replace(analysis, replays=[_not_replayed(parser, problem) for parser in parsers])

    replays = [_replay_one(analysis, parser, family, trace_chunk) for parser in parsers]
    ran = [each for each in replays if not each.not_replayed]
    if ran and (analysis.has_what_if or isinstance(analysis.loaded, RawText)):
        # No server or engine had these steps, so the ones to show are those that a parser got.
        step_result = check_steps(ran[0].steps, family, analysis.families)
        analysis = replace(analysis, steps=ran[0].steps, step_result=step_result)
    chunks = sorted(chunk for each in ran[:1] for s in each.steps.values() for chunk in s.chunks)
    if trace_chunk is not None and chunks and trace_chunk not in chunks:
        raise StreamcheckError(
            f"{source}: chunk {trace_chunk} has no step: the steps are in chunks {chunks[0]} to "
            f"{chunks[-1]}"
        )
    divergence = first_divergence([each.result.outputs for each in ran])
    proofs = [
        _proof(analysis, parser, family, replayed)
        for parser, replayed in zip(parsers, replays, strict=True)
        if parser.engine and replayed.comparison and analysis.diagnoses
        if analysis.tokens.origin is not TokenOrigin.DELTAS
    ]
    return replace(analysis, replays=replays, divergence=divergence, proofs=proofs)


def _proof(
    analysis: Analysis, parser: ParserUnderTest, family: Family | None, replayed: Replay
) -> Proof:
    """If the parser has the server's fault, run it again in the steps that each fix would give."""

    def is_right(each: Replay) -> bool:
        is_checked = not (each.not_replayed or each.result.unchecked_text_reasons)
        streamed = (finding for finding in each.result.findings if not finding.is_non_streaming)
        return is_checked and all(finding.severity == "note" for finding in streamed)

    is_servers_own = replayed.comparison and replayed.comparison.same_deltas
    fixes = (fix for each in analysis.diagnoses for fix in each.fixes if is_servers_own)
    fixed_by = [
        what_if
        for what_if in {fix.what_if for fix in fixes if fix.what_if}
        if is_right(_replay_one(_under_what_if(analysis, what_if, family), parser, family, None))
    ]
    names = parser.origin.names if isinstance(parser.origin, EngineParsers) else None
    # A parser that is off would pass too, as it is then expected to send the markup on.
    parses_all = bool(names and names.reasoning and names.tool)
    return Proof(parser.name, names and names.tool, is_right(replayed), parses_all, fixed_by)


def make_replayable(analysis: Analysis, declared_configs: Sequence[ParserConfig]) -> Replayable:
    """Make sure that the analysis has tokens, by guessing them from the deltas if need be.

    The findings on the server were made before this, and never rest on guessed tokens.
    """
    tokens, stream, families = analysis.tokens, analysis.stream, analysis.families
    all_have_diffs = all(evidence.diff for evidence in analysis.result.evidence.values())
    if not tokens.problem and (tokens.are_complete or all_have_diffs):
        return Replayable(analysis, analysis.config.family)
    outputs = list(analysis.result.outputs.values())
    # A reply that the server parsed can be written in any format, so the parser's own is best.
    # One that it did not parse still has its markup, in the format that was detected.
    was_parsed = any(output.reasoning or output.calls for output in outputs)
    own = analysis.config
    preferred = [*declared_configs, own] if was_parsed else [own, *declared_configs]
    fallback = ParserConfig.for_family(families.fallback)
    config = next((each for each in preferred if each.family), fallback)
    if not (stream and (guessed := tokens_from_deltas(stream, outputs, config, families))):
        return Replayable(analysis, config.family, tokens.problem or INCOMPLETE_LOGPROBS)
    steps = simulate_choices(guessed, stream.request, analysis.step_model())
    return Replayable(replace(analysis, tokens=guessed, steps=steps), config.family)


def trace_step(parser: ParserUnderTest, replayed: Replay, chunk: int, choice: int) -> Trace | None:
    """Run the parser again up to one step, and trace that step. Return None if there is none."""
    steps = replayed.steps.get(choice)
    if not (replayed.context and steps) or (index := steps.step_of_chunk(chunk)) is None:
        return None
    [run] = parser.runner.run(replayed.context, [steps.items[: index + 1]], StepPosition(0, index))
    return run.trace


def _under_what_if(analysis: Analysis, what_if: Schedule, family: Family | None) -> Analysis:
    request, model = analysis.loaded.request, analysis.step_model()
    detokenizer = model.server_detokenizer(request, ParserConfig.for_family(family), "")
    steps = simulate_choices(analysis.tokens, request, model, detokenizer, what_if)
    step_result = check_steps(steps, family, analysis.families)
    return replace(analysis, what_if=what_if, steps=steps, step_result=step_result)


def _replay_one(
    analysis: Analysis, parser: ParserUnderTest, family: Family | None, trace_chunk: int | None
) -> Replay:
    context = context_for(analysis, analysis.request, family, parser)
    steps: Mapping[int, Steps] = {}
    try:
        steps = _steps_for_parser(analysis, parser, parser.runner.detokenizer(context))
        traced = (
            StepPosition(index, step)
            for index, each in enumerate(steps.values())
            if trace_chunk is not None and (step := each.step_of_chunk(trace_chunk)) is not None
        )
        runs = parser.runner.run(context, [s.items for s in steps.values()], next(traced, None))
    except Unreplayable as error:
        reason = str(error)
        if isinstance(error, WorkerFailed) and error.step_list >= 0:
            chunk = list(steps.values())[error.step_list].chunks[error.step]
            reason = f"{error.what} at chunk {chunk}: {error.detail}"
        return _not_replayed(parser, message("$why", _LONGEST_REASON, why=reason), failed=True)

    outputs = [output_of_run(run, steps[n], n) for n, run in zip(steps, runs, strict=True)]
    config = config_of_parser(parser, family, outputs, list(steps.values()))
    evidence = {
        output.choice: parser_evidence(
            output,
            steps[output.choice],
            config,
            analysis.families,
            dialect=analysis.dialect,
            is_excerpt=analysis.is_excerpt,
        )
        for output in outputs
    }
    result = run_rules(rules_for(Sender.PARSER), evidence)
    intended = intended_for(analysis, parser)
    if intended:
        result = replace(result, findings=judged_by_intent(result.findings, evidence[0], intended))
    try:
        for streamed in evidence.values():
            if twin := run_twin(parser, context, streamed):
                skipped = [each for each in result.skipped if each.rule != twin_mismatch.RULE.name]
                result = replace(result, skipped=skipped)
                result = result.with_findings(twin_findings(streamed, twin, intended))
    except Unreplayable as error:
        why = message("without streaming, $why", _LONGEST_REASON, why=str(error))
        return _not_replayed(parser, why, failed=True)
    server_had_these_steps = analysis.step_result is None
    return Replay(
        parser.name,
        result,
        steps,
        context,
        inferred_config=config if parser.infers_config else None,
        tokenizer=parser.tokenizer_kind(context),
        trace=next((run.trace for run in runs if run.trace), None),
        comparison=(
            compare_with_server(analysis.result.outputs, result.outputs, steps)
            if server_had_these_steps
            else None
        ),
    )


def _steps_for_parser(
    analysis: Analysis, parser: ParserUnderTest, detokenizer: Detokenizer
) -> dict[int, Steps]:
    """Simulate the steps for one parser. Recorded steps are used where they suit it."""
    loaded, model = analysis.loaded, analysis.step_model(parser)
    if analysis.engine and not (parser.engine or analysis.has_what_if):
        model = STEP_MODELS[analysis.engine]  # Nothing is varied, so it gets the server's steps.
    tokens = analysis.tokens
    if parser.engine in SERVERS and not analysis.what_if.changes_step_sizes:
        # However a stream was chunked, these servers' parsers would have got one token at a time.
        tokens = replace(tokens, choices={n: c.token_by_token() for n, c in tokens.choices.items()})
    steps = simulate_choices(tokens, loaded.request, model, detokenizer, analysis.what_if)
    if analysis.has_what_if or not isinstance(loaded, StepRecording) or model is not VLLM:
        return steps
    has_special_tokens = any(
        token.special and token != each.generation.stop_token
        for each in steps.values()
        for token in each.generation.decoded.by_id.values()
    )
    if has_special_tokens and detokenizer.skips_special_tokens != loaded.skips_special_tokens:
        return steps
    return with_recorded_texts(steps, loaded)


def _not_replayed(parser: ParserUnderTest, reason: Message, *, failed: bool = False) -> Replay:
    why = message("not replayed: $reason", reason=reason)
    skipped = [rule.skipped(why) for rule in rules_for(Sender.PARSER)]
    return Replay(parser.name, CheckResult({}, (), skipped), not_replayed=reason, failed=failed)
