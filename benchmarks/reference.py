"""The reference parser, against vLLM's and against itself on more text."""

from collections.abc import Iterator, Sequence

from benchmarks.figures import Figure
from streamcheck.engines.builtin import reference
from streamcheck.engines.pool import Pool
from streamcheck.judge.generation import Spelling
from streamcheck.judge.tokenizing import Tokenizer
from streamcheck.model.tokens import TokenTable
from streamcheck.sources.scenarios import TOOLS, scenario_setups
from streamcheck_parsers.boundary import Context, Parser, Step
from streamcheck_parsers.setups import Setup
from streamcheck_parsers.writing import Call, write_prompt, write_reply

_Reply = tuple[Context, list[Step]]
_SENTENCE = 'The tide "turns" at 6 < 7, then.\n'


def _reply(setup: Setup, words: int, argument: int) -> _Reply:
    """Reasoning and content of about `words` characters each, then a call, one token a step."""
    family = setup.family
    assert family
    text = (_SENTENCE * (words // len(_SENTENCE) + 1)).strip()
    # Llama's parsers in vLLM see a call only at the start.
    content = text if setup.reasoning or not setup.calls[0].bare else ""
    call = Call("add_note", {"text": _SENTENCE * (argument // len(_SENTENCE))})
    reply = write_reply(family, setup.calls[0], text if setup.reasoning else None, content, [call])
    prompt = write_prompt(family, "Hi", thinks=bool(setup.reasoning))
    tokenizer = Tokenizer(family, TokenTable())
    prompt_ids, ids = tokenizer.cut(prompt), tokenizer.cut(reply)
    texts = Spelling(tokenizer.table.each(ids)).texts
    steps = [
        *map(Step, zip(ids), texts),
        Step(tuple(tokenizer.cut(family.turn_ends[-1])), "", "stop"),
    ]
    request = {"tools": TOOLS, "chat_template_kwargs": {"enable_thinking": True}}
    return Context(request, prompt, prompt_ids, tuple(tokenizer.table.by_id.values())), steps


def _seconds(parser: Parser, context: Context, steps: Sequence[Step], rounds: int) -> float:
    runs = [run for _ in range(rounds) for run in parser.run(context, [steps])]
    assert all(not run.crash and any(delta.tool_calls for delta in run.deltas) for run in runs)
    return min(run.seconds for run in runs)


def _growth(parser: Parser, short: _Reply, long: _Reply) -> float:
    """The short reply runs ten times over, so that both sides meet as much noise."""
    rounds = [
        [
            sum(run.seconds for run in parser.run(context, [steps] * times)) / times
            for (context, steps), times in ((short, 10), (long, 1))
        ]
        for _ in range(3)
    ]
    once, tenfold = (min(each[side] for each in rounds) for side in (0, 1))
    return tenfold / once


def measure(engine: str) -> Iterator[Figure]:
    """Each figure is that of the format for which it is worst."""
    per_token, longer, argument = [], [], []
    with Pool() as pool:
        for name, setup in scenario_setups().items():
            ours = reference(setup)
            if name != "openai_gptoss":  # vLLM's needs the real vocabulary.
                [theirs] = pool.candidates([f"{engine}:{setup.name}"])
                times = [_seconds(c.parser, *_reply(setup, 2000, 600), 5) for c in (ours, theirs)]
                per_token.append((times[0] / times[1], name))
            texts = [_reply(setup, size, size) for size in (10_000, 100_000)]
            longer.append((_growth(ours.parser, *texts), name))
            calls = [_reply(setup, 9, size) for size in (100_000, 1_000_000)]
            argument.append((_growth(ours.parser, *calls), name))
    for what, ratios, target in (
        ("the reference parser's time a token, to vLLM's", per_token, 0.5),
        ("the reference parser on ten times the text", longer, 12),
        ("the same in one argument of 1 MB", argument, 12),
    ):
        yield Figure(what, max(ratios)[0], target, f"{max(ratios)[1]}; best {min(ratios)[0]:.2f}")
