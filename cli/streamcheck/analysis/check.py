"""Checks an input as it is: what the server sent, or what the engine's detokenizer gave."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from streamcheck.analysis.result import Analysis
from streamcheck.detect.engine import detect_engine
from streamcheck.detect.family import DetectedFamily, detect_family_of_reply
from streamcheck.detect.parser_config import infer_server_config
from streamcheck.model.finding import Finding
from streamcheck.model.generation import TokenOrigin
from streamcheck.model.inputs import LoadedInput, RawText, StepRecording
from streamcheck.model.message import Message
from streamcheck.model.model_family import model_family_in, with_model_family
from streamcheck.model.output import Output
from streamcheck.model.recovered import RecoveredTokens
from streamcheck.model.steps import Steps
from streamcheck.model.stream import ChunkChoice, Stream, joined_token_ids
from streamcheck.rules import desync
from streamcheck.rules.evidence import Evidence, Sender
from streamcheck.rules.running import CheckResult, rules_for, run_rules
from streamcheck.steps.inferring import with_inferred_steps
from streamcheck.steps.models import STEP_MODELS, VLLM
from streamcheck.steps.simulate import simulate_choices
from streamcheck.steps.step_model import StepModel
from streamcheck.steps.vllm import detokenizer_that_gave
from streamcheck.tokens.recover import recover_tokens
from streamcheck_parsers.boundary import Delta, Detokenizer
from streamcheck_parsers.family import Family
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.parser_config import ParserConfig, config_in_family, known_config


def check(
    loaded: LoadedInput, families: FamilyTable, server_config: ParserConfig | None = None
) -> Analysis:
    """Return the findings on an input, with all that was worked out on the way to them.

    `server_config` is the server's parsers. Without it, they are taken from the recording, or else
    inferred. It does not apply to recorded steps or raw text, which no server has parsed.
    """
    families = _families_for(loaded, families)
    tokens = recover_tokens(loaded, families)
    match loaded:
        case Stream():
            return _check_stream(loaded, tokens, families, server_config)
        case StepRecording():
            return _check_step_recording(loaded, tokens, families)
        case RawText():
            return _check_raw_text(loaded, tokens, families)


def _families_for(loaded: LoadedInput, families: FamilyTable) -> FamilyTable:
    """Add the input's own family. A template alone does not say which markers are special."""
    families = with_model_family(families, loaded.model_family)
    own = model_family_in(families)
    if not own or isinstance(loaded, RawText):
        return families
    special = loaded.token_table.special_texts().intersection(own.family.marker_tokens)
    return families.with_special_markers(special)


def with_markup_judged(analysis: Analysis) -> Analysis:
    """For `check`, where no parser is replayed: plain output is judged by its markup."""
    if not isinstance(loaded := analysis.loaded, RawText):
        return analysis
    from streamcheck.analysis.plain_output import judge_plain_output

    return judge_plain_output(analysis, loaded)


def check_steps(
    steps: Mapping[int, Steps], family: Family | None, families: FamilyTable
) -> CheckResult:
    """Find the desyncs in steps that no server has parsed. Every marker of the family counts."""
    config = ParserConfig.for_family(family)
    evidence = {
        choice: Evidence(
            Output(choice), each.request, config, families, each.generation.table
        ).with_diff(each)
        for choice, each in steps.items()
    }
    return run_rules([desync.RULE], evidence)


def _check_stream(
    stream: Stream,
    tokens: RecoveredTokens,
    families: FamilyTable,
    server_config: ParserConfig | None,
) -> Analysis:
    echoed = stream.request.echoed_text
    outputs = [Output(n, _without_echo(sent, echoed)) for n, sent in stream.by_choice.items()]
    detected, inferred_from = detect_family_of_reply(tokens, outputs, stream.model, families), None
    # A later release may have recorded parsers that this one does not know. Those are inferred.
    recorded = known_config(stream.server_parser, families) if stream.server_parser else None
    config = server_config or recorded
    if families.given and (spec := config.name if config else stream.server_parser):
        config = config_in_family(spec, families.given)
    if config is None:
        config, inferred_from = infer_server_config(stream, tokens, outputs, detected)
    elif config.family:
        detected = detected if families.given else DetectedFamily.given(config.family)
    else:  # The spec is `none`, which names no family.
        config = ParserConfig.without_parsers(detected.family)

    without_diffs = [
        Evidence(
            output,
            stream.request,
            config,
            families,
            stream.token_table,
            token_ids=stream.token_ids(output.choice),
            loaded=stream,
            dialect=stream.dialect,
            is_excerpt=stream.is_excerpt,
        )
        for output in outputs
    ]
    # A server that cannot be recognised may be a gateway, most often one in front of vLLM.
    engine = detect_engine(stream)
    model = STEP_MODELS[engine] if engine else VLLM
    if tokens.origin is TokenOrigin.FINAL_IDS and not tokens.problem:
        tokens = with_inferred_steps(tokens, stream.by_choice, stream.request, model)
    content = "".join(output.content for output in outputs)
    detokenizer = model.server_detokenizer(stream.request, config, content)
    evidence = _with_diffs(without_diffs, tokens, model, detokenizer)
    result = run_rules(rules_for(Sender.SERVER), evidence)
    if stream.has_error_event:
        from streamcheck.analysis.quoted_output import findings_on_quotations

        result = result.with_findings(findings_on_quotations(stream, families))
    if stream.pasted_twin:
        twin = check(stream.pasted_twin, families, server_config)
        result = result.with_findings(_findings_on_twin(twin, result, len(stream.chunks)))
    return Analysis(
        stream,
        families,
        detected,
        config,
        inferred_from,
        tokens,
        result=result,
        steps={choice: each.steps for choice, each in evidence.items() if each.steps},
        engine=engine,
    )


def _findings_on_twin(twin: Analysis, own: CheckResult, last_chunk: int) -> Iterator[Finding]:
    """A fault may be in the non-streamed reply alone. One that both have is reported once."""
    own_rules = {finding.rule for finding in own.findings if finding.severity != "note"}
    for finding in twin.result.findings:
        if finding.severity != "note" and finding.rule not in own_rules:
            yield replace(finding, chunk=last_chunk).with_remark("in the non-streamed reply")


def _check_step_recording(
    recording: StepRecording, tokens: RecoveredTokens, families: FamilyTable
) -> Analysis:
    """Check the engine's text against its tokens, and look for desyncs in its real steps."""
    outputs = [Output(choice, sent) for choice, sent in recording.unparsed_deltas.items()]
    detected = detect_family_of_reply(tokens, outputs, recording.model, families)
    no_parsers = ParserConfig.without_parsers(detected.family)
    without_diffs = [
        Evidence(
            output,
            recording.request,
            no_parsers,
            families,
            recording.token_table,
            token_ids=joined_token_ids(output.deltas),
            loaded=recording,
        )
        for output in outputs
    ]
    text = "".join(output.content for output in outputs)
    detokenizer = detokenizer_that_gave(text, skips_special_tokens=recording.skips_special_tokens)
    evidence = _with_diffs(without_diffs, tokens, VLLM, detokenizer)
    result = run_rules(rules_for(Sender.ENGINE), evidence)

    simulated = {choice: each.steps for choice, each in evidence.items() if each.steps}
    steps = with_recorded_texts(simulated, recording)
    step_result = check_steps(steps, detected.family, families)
    return Analysis(
        recording,
        families,
        detected,
        no_parsers,
        None,
        tokens,
        result=replace(result, findings=[*result.findings, *step_result.findings]),
        steps=steps,
        step_result=step_result,
        steps_differ_at=min(_chunks_that_differ(simulated, steps), default=None),
        engine=VLLM.name,
    )


def _check_raw_text(raw: RawText, tokens: RecoveredTokens, families: FamilyTable) -> Analysis:
    """Nobody sent this text, so nothing in it can be lost or leaked. It can only have desyncs."""
    generation, no_parsers = raw.generation, ParserConfig(raw.family)
    delta = Delta(content=raw.reply_text)
    whole = ChunkChoice(len(generation.token_ids), 0, delta, finish_reason="stop")
    evidence = Evidence(Output(0, [whole]), raw.request, no_parsers, families, raw.token_table)
    steps = simulate_choices(tokens, raw.request, VLLM)
    step_result = check_steps(steps, raw.family, families)
    return Analysis(
        raw,
        families,
        DetectedFamily(raw.family, raw.family_reason),
        no_parsers,
        None,
        tokens,
        result=CheckResult({0: evidence}, step_result.findings),
        steps=steps,
        step_result=step_result,
    )


def with_recorded_texts(steps: Mapping[int, Steps], recording: StepRecording) -> dict[int, Steps]:
    return {n: each.with_recorded_texts(recording.step_texts(n)) for n, each in steps.items()}


def _with_diffs(
    choices: Sequence[Evidence], tokens: RecoveredTokens, model: StepModel, detokenizer: Detokenizer
) -> dict[int, Evidence]:
    """Add the steps and the diff to each choice's evidence, or else the reason for having none."""
    steps: dict[int, Steps] = {}
    if not tokens.problem:
        steps = simulate_choices(tokens, choices[0].request, model, detokenizer)
    by_choice = {}
    for evidence in choices:
        choice = evidence.output.choice
        if choice in steps:
            missing = steps[choice].generation.missing_tokens
            by_choice[choice] = evidence.with_diff(steps[choice], missing_tokens=missing)
        else:
            reason = tokens.problem or Message(f"choice {choice} has no tokens")
            by_choice[choice] = replace(evidence, no_diff_reason=reason)
    return by_choice


def _without_echo(deltas: Sequence[ChunkChoice], echoed: str) -> Sequence[ChunkChoice]:
    """Leave out the request's last message, which `echo` sends before the reply."""
    for index, sent in enumerate(deltas if echoed else ()):
        if sent.delta.content:
            rest = sent.delta._replace(content=sent.delta.content.removeprefix(echoed))
            return [*deltas[:index], replace(sent, delta=rest), *deltas[index + 1 :]]
    return deltas


def _chunks_that_differ(one: Mapping[int, Steps], other: Mapping[int, Steps]) -> Iterator[int]:
    for choice, steps in one.items():
        pairs = zip(steps.chunks, steps.items, other[choice].items, strict=True)
        yield from (chunk for chunk, step, other_step in pairs if step != other_step)
