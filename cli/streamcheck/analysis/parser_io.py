"""What goes into a replayed parser, and how what comes out of it becomes evidence for the rules."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from streamcheck.analysis.result import Analysis
from streamcheck.detect.family import added_token_texts
from streamcheck.detect.parser_config import infer_config
from streamcheck.engines.parser_under_test import ParserUnderTest
from streamcheck.model.inputs import RawText
from streamcheck.model.intended import IntendedReply
from streamcheck.model.output import Output, ParserCrash
from streamcheck.model.recovered import RecoveredTokens
from streamcheck.model.request import Request
from streamcheck.model.steps import Steps
from streamcheck.model.stream import ChunkChoice
from streamcheck.model.tokens import Prompt, TokenTable
from streamcheck.rules.evidence import Evidence
from streamcheck.steps.models import SGLANG
from streamcheck_parsers.boundary import ParserContext, ParserRun
from streamcheck_parsers.family import Family
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.parser_config import ParserConfig, known_config
from streamcheck_parsers.reference.grammar import grammar_for
from streamcheck_parsers.reference.labeller import Labeller
from streamcheck_parsers.reference.pieces import PieceKind


def make_context(
    body: Mapping[str, object],
    prompt: Prompt,
    table: TokenTable,
    tokenizer: str | None,
    family: Family | None,
    families: FamilyTable,
    parser_family: Family | None = None,
) -> ParserContext:
    # A parser may choose among formats by what its vocabulary has. So it gets the markers of every
    # family only if it is not known which are its own.
    needed = families.non_special_marker_tokens
    if parser_family and not families.given:
        needed = tuple(
            t for t in parser_family.marker_tokens if not parser_family.is_special_token(t)
        )
    # A reply with no markers may be recorded without any: Mistral's `/tokenize` never returns them.
    # If it has some, no more are added, as their presence tells a parser which format to expect.
    own_markers = own.marker_tokens if (own := family or parser_family) else ()
    if not added_token_texts(table).isdisjoint(set(own_markers) & families.marker_tokens):
        own_markers = ()
    return ParserContext(
        request=body,
        prompt=prompt.text,
        prompt_ids=prompt.ids,
        vocabulary=tuple(table.by_id.values()),
        tokenizer=tokenizer,
        family=family.name if family else None,
        extra_markers=tuple(dict.fromkeys([*needed, *own_markers])),
    )


def context_for(
    analysis: Analysis, request: Request, family: Family | None, parser: ParserUnderTest
) -> ParserContext:
    """Return what a parser is told before its first step."""
    body, tokens, tokenizer = request.body, analysis.tokens, analysis.loaded.tokenizer
    # An engine drops a call to a tool that is not offered, so an unknown request must offer them.
    if not request.known and (names := _called_tools(analysis, family)):
        functions = [{"name": name, "parameters": {"type": "object"}} for name in names]
        body = {**body, "tools": [{"type": "function", "function": each} for each in functions]}
    if family and parser.engine == SGLANG.name and analysis.engine != SGLANG.name:
        body = _with_sglang_switches(body, family, tokens)
    location = tokenizer.location if tokenizer else None
    context = make_context(
        body,
        tokens.prompt,
        tokens.table,
        location,
        family,
        analysis.families,
        _family_read_by(parser, family),
    )
    return replace(context, family_definition=family) if parser.follows_reply else context


def _family_read_by(parser: ParserUnderTest, family: Family | None) -> Family | None:
    """Two families can share a parser, as Hy3's do. The reply's own is then the one that counts."""
    declared = parser.declared_config
    own = known_config(declared.name, FamilyTable((family,), family)) if family else None
    return family if own and own.family else declared.family


def _with_sglang_switches(
    body: Mapping[str, Any], family: Family, tokens: RecoveredTokens
) -> Mapping[str, Any]:
    """Turn thinking on or off as a request to SGLang must, to get this prompt and this reply.

    Its reasoning parsers go by the request and never read the prompt. Its DeepSeek and Kimi parsers
    read `thinking`, its Mistral parser `reasoning_effort`, and most others `enable_thinking`.
    """
    prompt, reply = tokens.prompt.text or "", tokens.text.lstrip()
    thinks = family.opens_reasoning(prompt) or any(
        each.start_tag.pattern.match(reply) for each in family.reasoning
    )
    if not (thinks or family.closes_reasoning(prompt)):
        return body
    given = body.get("chat_template_kwargs")
    switches = {"thinking": thinks, "enable_thinking": thinks}
    switches |= given if isinstance(given, dict) else {}
    effort = {"reasoning_effort": "high"} if reply.startswith("[THINK]") else {}
    return {**effort, **body, "chat_template_kwargs": switches}


def _called_tools(analysis: Analysis, family: Family | None) -> list[str]:
    sent = () if analysis.step_result else analysis.result.outputs.values()
    names = [call.name for output in sent for call in output.calls]
    grammar = grammar_for(ParserConfig.for_family(family), {}, analysis.tokens.prompt.text)
    for steps in analysis.steps.values():
        labeller = Labeller(grammar)
        pieces = labeller.feed(steps.generation.text) + labeller.finish()
        names += [piece.value for piece in pieces if piece.kind is PieceKind.CALL_START]
    return list(dict.fromkeys(names))


def intended_for(analysis: Analysis, parser: ParserUnderTest) -> IntendedReply | None:
    """Return a generated reply's intended message, unless the parser is for another family."""
    loaded = analysis.loaded
    if not (isinstance(loaded, RawText) and loaded.family):
        return None
    family = parser.family_for(loaded.family)
    return loaded.intended if family and family.name == loaded.family.name else None


def output_of_run(run: ParserRun, steps: Steps, choice: int) -> Output:
    """Return a parser's deltas as a server would send them, with their chunks and finish reason."""
    finish_reason = steps.finish_reason
    has_calls = any(delta.tool_calls for delta in run.deltas)
    if finish_reason == "stop" and has_calls and not steps.request.named_tool:
        finish_reason = "tool_calls"
    last_chunk = steps.chunks[-1]
    deltas = [
        ChunkChoice(n, choice, delta) for n, delta in zip(steps.chunks, run.deltas, strict=False)
    ]
    if finish_reason and not run.crash:
        reason = run.finish_reason or finish_reason  # An engine's own server code knows better.
        deltas[-1] = ChunkChoice(last_chunk, choice, run.deltas[-1], finish_reason=reason)
    crash = ParserCrash(steps.chunks[run.crash.step], run.crash) if run.crash else None
    return Output(choice, deltas, crash, run.reports_error)


def config_of_parser(
    parser: ParserUnderTest,
    family: Family | None,
    outputs: Sequence[Output],
    steps: Sequence[Steps],
) -> ParserConfig:
    """Return what the parser is expected to parse, inferring that from its outputs if need be."""
    if not (parser.infers_config and family):
        return parser.config_for(family)
    generated = "".join(each.generation.text for each in steps)
    return infer_config(family, outputs, generated, steps[0].generation.prompt.text)


def parser_evidence(
    output: Output,
    steps: Steps,
    config: ParserConfig,
    families: FamilyTable,
    *,
    dialect: str,
    is_excerpt: bool,
) -> Evidence:
    """Diff a parser's output. It got exactly these tokens, so none counts as missing."""
    generation = steps.generation
    return Evidence(
        output,
        steps.request,
        config,
        families,
        generation.table,
        token_ids=generation.token_ids[: steps.token_ends[len(output.deltas) - 1]],
        dialect=dialect,
        is_excerpt=is_excerpt,
    ).with_diff(steps)
