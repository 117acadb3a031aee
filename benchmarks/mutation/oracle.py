"""Decides whether a mutant can change a result, by running it on random replies in random steps.

It shares no replies, schedules or comparison with `diff`, so that it is a fair judge of what `diff`
misses. A quarter of its replies are damaged, by dropping, doubling or swapping a token.
"""

import json
import random
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from streamcheck.engines.parser_under_test import ParserUnderTest
from streamcheck_parsers.boundary import ParserContext, ParserRun, Step, Token, Unreplayable

REPLIES = 600
_BATCH_ENDS = (0, 10, 100, REPLIES)
_WHOLE_REPLIES = 60
_STOP = "<|stop|>"
_PROSE = ["", "", "Sure.", "One moment.\n", "a < b", " x <", "See {this}: é\n\n"]
_VALUES = ["Oslo", "", 'a "b" }', "two\nlines", "日本", -3, 2.5, True, None, [1, {}], {"name": "x"}]


class Format(NamedTuple):
    section: tuple[str, str]
    call: str
    """With `NAME` and `ARGUMENTS` to fill in."""
    markers: tuple[str, ...]


_BEGIN, _END, _CALL, _SEP, _DONE = (
    f"<｜tool▁{each}｜>" for each in ("calls▁begin", "calls▁end", "call▁begin", "sep", "call▁end")
)
FORMATS = {
    "hermes": Format(
        ("", ""),
        '<tool_call>\n{"name": "NAME", "arguments": ARGUMENTS}\n</tool_call>',
        ("<tool_call>", "</tool_call>"),
    ),
    "deepseek_v31": Format(
        (_BEGIN, _END), f"{_CALL}NAME{_SEP}ARGUMENTS{_DONE}", (_BEGIN, _END, _CALL, _SEP, _DONE)
    ),
}


class Oracle:
    def __init__(self, written: Format, original: ParserUnderTest) -> None:
        chance = random.Random(0)
        self._replies = [_tokens(_reply(written, chance), written, chance) for _ in range(REPLIES)]
        texts = dict.fromkeys([*written.markers, _STOP, *(t for r in self._replies for t in r)])
        ids = {text: number for number, text in enumerate(texts)}
        added = {*written.markers, _STOP}
        functions = [{"name": name, "parameters": {"type": "object"}} for name in ("f", "get_it")]
        self._context = ParserContext(
            {
                "messages": [{"role": "user", "content": "Hi"}],
                "tools": [{"type": "function", "function": each} for each in functions],
            },
            vocabulary=[Token(n, t.encode(), t in added, t == _STOP) for t, n in ids.items()],
        )
        self._steps = [_steps(reply, ids, chance) for reply in self._replies]
        self._whole = [
            Step(tuple(ids[each] for each in reply), "".join(reply), "stop")
            for reply in self._replies[:_WHOLE_REPLIES]
        ]
        self._streamed = list(map(_result, original.runner.run(self._context, self._steps)))
        self._unstreamed = [self._run_whole(original, each) for each in self._whole]

    def witness(self, mutant: ParserUnderTest) -> str | None:
        """Describe a reply that the mutant reads in another way. Return None if none is found."""
        try:
            for start, end in pairwise(_BATCH_ENDS):
                runs = mutant.runner.run(self._context, self._steps[start:end])
                for index, run in enumerate(runs, start):
                    if _result(run) != self._streamed[index]:
                        return repr([step.text for step in self._steps[index]])
            for step, result in zip(self._whole, self._unstreamed, strict=True):
                if self._run_whole(mutant, step) != result:
                    return f"without streaming, {step.text!r}"
        except Unreplayable as error:
            return str(error)
        return None

    def _run_whole(self, parser: ParserUnderTest, reply: Step) -> object:
        run = parser.runner.run_whole(self._context, reply)
        return run and _result(run)


def _reply(written: Format, chance: random.Random) -> str:
    calls = []
    for _ in range(chance.choice([0, 1, 1, 1, 2, 3])):
        arguments = {key: chance.choice(_VALUES) for key in "ab"[: chance.randint(0, 2)]}
        text = json.dumps(arguments, ensure_ascii=False, indent=chance.choice([None] * 5 + [1]))
        call = written.call.replace("NAME", chance.choice(["f", "get_it"]))
        call = call.replace("\n", "") if chance.random() < 0.2 else call
        calls.append(call.replace("ARGUMENTS", text))
    start, end = written.section if calls else ("", "")
    after = chance.choice(_PROSE) if chance.random() < 0.2 else ""
    return chance.choice(_PROSE) + start + chance.choice(["", "\n"]).join(calls) + end + after


def _tokens(text: str, written: Format, chance: random.Random) -> list[str]:
    """A marker is one token, and any other token has one to four characters."""
    tokens = []
    for piece in re.split(f"({'|'.join(written.markers)})", text):
        while piece:
            size = len(piece) if piece in written.markers else chance.randint(1, 4)
            tokens.append(piece[:size])
            piece = piece[size:]
    if len(tokens) > 1 and chance.random() < 0.25:
        at = chance.randrange(len(tokens) - 1)
        one, other = tokens[at : at + 2]
        tokens[at : at + 2] = chance.choice([[other], [one, one, other], [other, one]])
    return tokens or ["Hi"]


def _steps(tokens: Sequence[str], ids: dict[str, int], chance: random.Random) -> list[Step]:
    """Group the tokens at random, perhaps with text held back, and perhaps up to a token limit."""
    is_cut = chance.random() < 0.15
    tokens = tokens[: chance.randint(1, len(tokens))] if is_cut else [*tokens, _STOP]
    largest, hold_back = chance.choice([1, 1, 2, 4, 12]), chance.choice([0, 0, 0, 3, 9])
    steps, start, sent = [], 0, 0
    while start < len(tokens):
        end = min(start + chance.randint(1, largest), len(tokens))
        text = "".join(tokens[:end]).removesuffix(_STOP)
        finish = ("length" if is_cut else "stop") if end == len(tokens) else None
        ready = len(text) if finish else max(len(text) - hold_back, 0)
        steps.append(Step(tuple(ids[each] for each in tokens[start:end]), text[sent:ready], finish))
        start, sent = end, ready
    return steps


def _result(run: ParserRun) -> object:
    """Return what a client has at the end: the text, the calls, and how the reply ended."""
    calls: dict[int | None, list[str]] = {}
    for call in (each for delta in run.deltas for each in delta.tool_calls):
        fields = calls.setdefault(call.index, ["", "", ""])
        for n, more in enumerate(["id" if call.id else "", call.name or "", call.arguments]):
            fields[n] += more
    content = "".join(delta.content for delta in run.deltas)
    return content, calls, run.finish_reason, run.crash and run.crash.exception_type
