"""Fuzzes the reference parser. It is run by hand, and what it finds becomes a test.

uv run --with atheris python -m tests.fuzz.reference CORPUS_FOLDER -max_total_time=300
"""

import random
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["streamcheck_parsers"]):
    from streamcheck_parsers.formats import Pythonic, Tagged
    from streamcheck_parsers.parser_config import ParserConfig
    from streamcheck_parsers.reference.grammar import grammar_for
    from streamcheck_parsers.reference.labeller import Labeller
    from streamcheck_parsers.reference.pieces import PieceKind, text_of
    from streamcheck_parsers.writing import write_prompt

from streamcheck.model.arguments import json_object
from streamcheck.sources.scenarios import TOOLS, scenarios_of
from tests.streams import FAMILIES

REQUESTS = [
    {},
    {"tools": TOOLS},
    {"tools": TOOLS, "tool_choice": "required"},
    {"tool_choice": {"function": {"name": "f"}}},
]


def meaning(pieces):
    """Each character's label, and each call with whether its arguments are complete."""
    labels = [piece.kind for piece in pieces for _ in piece.text]
    calls = []
    for kind, _, value in pieces:
        if kind is PieceKind.CALL_START:
            calls.append([value, "", False])
        elif kind is PieceKind.ARGUMENTS:
            calls[-1][1] += value
        elif kind is PieceKind.ARGUMENTS_COMPLETE:
            calls[-1][2] = True
        elif kind in (PieceKind.CALL_SYNTAX, PieceKind.CALL_MARKER, PieceKind.CALL_CLOSED):
            assert calls
    return labels, calls


def parse(data):
    """The first three bytes choose the family, the settings and the length of a step."""
    family_index, settings, size = data[:3].ljust(3)
    family, text = (
        FAMILIES.members[family_index % len(FAMILIES.members)],
        data[3:].decode(errors="ignore"),
    )
    config = ParserConfig.for_family(family, reasoning=settings % 7 > 0, calls=settings % 11 > 0)
    prompt = write_prompt(family, "", thinks=bool(settings & 4))
    results = []
    for step in (len(text) + 1, size % 5 + 1):
        labeller = Labeller(grammar_for(config, REQUESTS[settings % 4], prompt))
        pieces = [
            p for at in range(0, len(text), step) for p in labeller.feed(text[at : at + step])
        ]
        pieces += labeller.finish()
        assert text_of(pieces) == text
        results.append(meaning(pieces))
    assert results[0] == results[1]
    if settings % 4 < 2 and all(isinstance(f.syntax, Tagged | Pythonic) for f in family.calls):
        assert all(json_object(text) is not None for _, text, complete in results[0][1] if complete)


def mutate(data, max_size, seed):
    rng = random.Random(seed)
    if len(data) < 4 or rng.random() < 0.6:
        return atheris.Mutate(data, max_size)
    family, at = FAMILIES.members[data[0] % len(FAMILIES.members)], rng.randint(3, len(data))
    return (data[:at] + rng.choice([*family.markers, "`", "\n"]).encode() + data[at:])[:max_size]


def seed(folder):
    folder.mkdir(exist_ok=True)
    for family_index, family in enumerate(FAMILIES):
        for n, scenario in enumerate(
            scenarios_of(ParserConfig.for_family(family), FAMILIES).values()
        ):
            (folder / f"{family_index}-{n}").write_bytes(
                bytes([family_index, 5, 0]) + scenario.text.encode()
            )


if __name__ == "__main__":
    seed(Path(sys.argv[1]))
    atheris.Setup(sys.argv, parse, custom_mutator=mutate)
    atheris.Fuzz()
