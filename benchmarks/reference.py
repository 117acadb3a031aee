"""The reference parser, against vLLM's and against itself on more text."""

import gc
from collections.abc import Iterator
from itertools import pairwise
from statistics import mean, median

from benchmarks.figures import Figure
from streamcheck.analysis.parser_io import make_context
from streamcheck.analysis.session import Session
from streamcheck.engines.parser_under_test import reference_parser
from streamcheck.families import builtin_families
from streamcheck.families.catalogue import MOST_USED
from streamcheck.model.decoded_tokens import DecodedTokens
from streamcheck.sources.scenarios import TOOLS, scenario_configs
from streamcheck.tokens.tokenizing import Tokenizer
from streamcheck_parsers.boundary import Parser, ParserContext, Step
from streamcheck_parsers.parser_config import ParserConfig
from streamcheck_parsers.writing import Call, write_prompt, write_reply

_Reply = tuple[ParserContext, list[Step]]
_SENTENCE = 'The tide "turns" at 6 < 7, then.\n'


def _reply(config: ParserConfig, text_length: int, argument: int) -> _Reply:
    """Reasoning and content of `text_length` characters each, then a call, one token a step."""
    family = config.family
    assert family
    text = (_SENTENCE * (text_length // len(_SENTENCE) + 1)).strip()
    # Llama's parsers in vLLM see a call only at the start.
    content = text if config.reasoning or not config.calls[0].allows_bare_calls else ""
    call = Call("add_note", {"text": _SENTENCE * (argument // len(_SENTENCE))})
    reply = write_reply(
        family, config.calls[0], text if config.reasoning else None, content, [call]
    )
    prompt = write_prompt(family, "Hi", thinks=bool(config.reasoning))
    tokenizer = Tokenizer(family, builtin_families())
    encoded_prompt, ids = tokenizer.encode_prompt(prompt), tokenizer.encode(reply)
    texts = DecodedTokens(ids, tokenizer.table).texts
    steps = [
        *map(Step, zip(ids), texts),
        Step(tuple(tokenizer.encode(family.stop_tokens[-1])), "", "stop"),
    ]
    request = {"tools": TOOLS, "chat_template_kwargs": {"enable_thinking": True}}
    return make_context(
        request, encoded_prompt, tokenizer.table, None, None, builtin_families()
    ), steps


def _seconds(parser: Parser, reply: _Reply) -> float:
    [run] = parser.run(reply[0], [reply[1]])
    assert not run.crash
    assert any(delta.tool_calls for delta in run.deltas)
    return run.seconds


def _against(ours: Parser, theirs: Parser, reply: _Reply) -> float:
    return median(_seconds(ours, reply) / _seconds(theirs, reply) for _ in range(15))


def _growth(parser: Parser, short: _Reply, long: _Reply) -> float:
    """The short reply runs after each tenth of the long one, so that both meet the same noise.

    Noise only adds time, so each of the twenty runs counts at its best of three.
    """
    context, steps = long
    edges = [len(steps) * n // 10 for n in range(11)]
    gc.freeze()  # Or a full collection of the inputs would be charged to one side.
    rounds: list[list[float]] = []
    for _ in range(3):
        live, seconds = parser.start_live(context), []
        for start, end in pairwise(edges):
            run = live.advance(steps[start:end])
            assert not run.crash
            seconds += [run.seconds, _seconds(parser, short)]
        rounds.append(seconds)
    gc.unfreeze()
    best: list[float] = [min(times) for times in zip(*rounds, strict=True)]
    return sum(best[::2]) / mean(best[1::2])


def measure(engine: str) -> Iterator[Figure]:
    """Each figure is that of the format for which it is worst."""
    per_token, longer, argument = [], [], []
    with Session() as session:
        for name, config in scenario_configs(session.families).items():
            if not (config.family and config.family.name in MOST_USED):
                continue
            ours = reference_parser(config)
            if name != "openai_gptoss":  # vLLM's needs the real vocabulary.
                [theirs] = session.parsers([f"{engine}:{config.name}"])
                reply = _reply(config, 2000, 600)
                per_token.append((_against(ours.runner, theirs.runner, reply), name))
            texts = [_reply(config, size, size) for size in (10_000, 100_000)]
            longer.append((_growth(ours.runner, *texts), name))
            calls = [_reply(config, 9, size) for size in (100_000, 1_000_000)]
            argument.append((_growth(ours.runner, *calls), name))
    for what, ratios, target in (
        ("the reference parser's time per token ÷ vLLM's", per_token, 0.5),
        ("the reference parser on ten times the text", longer, 12),
        ("the same in one argument of 1 MB", argument, 12),
    ):
        yield Figure(what, max(ratios)[0], target, f"{max(ratios)[1]}; best {min(ratios)[0]:.2f}")
