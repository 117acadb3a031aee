"""Formats that no model has are invented, written as templates, and learned back."""

import json
import random

import pytest

from streamcheck.families.files import read_family_file, write_family_file
from streamcheck.learning.learn import learn
from streamcheck.learning.proof import Status
from streamcheck.learning.template import ChatTemplate, Conversation
from streamcheck.sources.scenarios import TOOLS, scenarios_of
from streamcheck_parsers.parser_config import ParserConfig
from streamcheck_parsers.reference.grammar import grammar_for
from streamcheck_parsers.reference.labeller import Labeller
from streamcheck_parsers.reference.pieces import PieceKind
from streamcheck_parsers.writing import write_prompt
from tests.learning.invented import invent, renderer
from tests.streams import FAMILIES

CALLS = [
    ("get_tide", {"port": "Saint-Malo, FR"}),
    ("get_time", {}),
    ("add_note", {"text": "a < b", "place": {"at": [1.5, None]}}),
    ("edit_file", {"code": "x = 1\ny = 2", "zip": "007", "line": -3, "save": True}),
]


def read(family, prompt, fragments):
    labeller = Labeller(grammar_for(ParserConfig.for_family(family), {"tools": TOOLS}, prompt))
    pieces = [piece for each in fragments for piece in labeller.feed(each)] + labeller.finish()
    calls = []
    for kind, _, value in pieces:
        if kind is PieceKind.CALL_START:
            calls.append([value, ""])
        elif kind is PieceKind.ARGUMENTS:
            calls[-1][1] += value
    reasoning, content = (
        "".join(piece.text for piece in pieces if piece.kind is kind).strip()
        for kind in (PieceKind.REASONING, PieceKind.CONTENT)
    )
    return reasoning, content, [(name, json.loads(arguments)) for name, arguments in calls]


@pytest.mark.parametrize("seed", [*range(100), 522])
def test_an_invented_format_is_learned_back(seed):
    invented, rng = invent(seed), random.Random(seed)
    render = renderer(invented.template)
    learned = learn(ChatTemplate(invented.template), "invented", render)
    assert [(proof.name, proof.reason, proof.text) for proof in learned.failures] == []
    unwritten = {proof.name for proof in learned.proofs if proof.status is Status.NOT_WRITTEN}
    assert unwritten == (set() if invented.reasoning_key else {"reasoning", "call-after-reasoning"})
    assert learned.reasoning_key == invented.reasoning_key
    assert learned.family.stop_tokens == (invented.stop_token,)
    assert learned.family.thinking_on_kwargs == invented.thinking_on
    for each in learned.family.reasoning:
        assert {each.start_marker, each.end_marker} <= {*learned.family.marker_tokens}

    # The family as its file gives it must read a reply that the learner has never seen.
    family = read_family_file(write_family_file(learned.family), "invented.toml", "")
    reasoning = "First, 1 < 2.\n\nThen ask." if invented.reasoning_key else ""
    content, calls = rng.choice(["", "Checking [3] ports."]), rng.sample(CALLS, 3)
    reply = {"role": "assistant", "content": content, invented.reasoning_key or "unread": reasoning}
    reply["tool_calls"] = [
        {"id": f"call_{n}x", "function": {"name": name, "arguments": arguments}}
        for n, (name, arguments) in enumerate(calls)
    ]
    question = {"role": "user", "content": "When?"}
    prompt = render(Conversation([question], TOOLS, True, invented.thinking_on)).text
    whole = render(Conversation([question, reply], TOOLS, False, invented.thinking_on)).text
    generated = whole.removeprefix(prompt).rstrip().removesuffix(invented.stop_token)
    assert read(family, prompt, [generated]) == (reasoning, content, calls)
    assert read(family, prompt, generated) == (reasoning, content, calls)

    for name, scenario in scenarios_of(ParserConfig.for_family(family), FAMILIES).items():
        prompt = write_prompt(family, "When?", thinks=scenario.reasoning is not None)
        meant = scenario.reasoning or "", scenario.content, list(scenario.calls)
        assert read(family, prompt, [scenario.text]) == meant, name
