"""What is in an exported test file: the reply's data, and an assertion of only what is broken."""

import ast

import pytest

from streamcheck.analysis.session import Session
from streamcheck.sources.loading import Loader
from streamcheck.sweeping.export import export_tests, exportable
from streamcheck.sweeping.search import sweep_input
from tests.streams import EOS, FAMILIES, end, row, stream

# The parser is the reference parser, with one fault applied to each of its deltas.
PARSER = """\
from streamcheck_parsers.boundary import ParserContext, Step
from streamcheck.families import builtin_families
from streamcheck_parsers.parser_config import parse_config
from streamcheck_parsers.reference.parser import ReferenceDriver
from streamcheck.wire.chat import encode_delta

class P:
    setup = "qwen3+hermes"

    def __init__(self, request, prompt):
        driver = ReferenceDriver(parse_config(self.setup, builtin_families()))
        self.reference = driver.prepare(ParserContext(request, prompt))()

    def step(self, text, ids, finished):
        step = Step(tuple(ids), text, "stop" if finished else None)
        delta = encode_delta(self.reference.step(step))
        # FAULT
        return delta
"""


@pytest.fixture
def export(tmp_path):
    def run(source, fault):
        (tmp_path / "p.py").write_text(PARSER.replace("# FAULT", fault))
        loaded = Loader(FAMILIES).load(source) if isinstance(source, str) else source
        with Session() as session:
            [parser] = session.parsers([f"{tmp_path}/p.py:P"])
            faults = exportable(sweep_input(loaded, parser, FAMILIES, budget=0).faults)
        return export_tests(faults, parser.origin, tmp_path / "test_p.py")

    return run


def first_assertions(text):
    tests = (n for n in ast.parse(text).body if getattr(n, "name", "").startswith("test_"))
    return [ast.unparse(node) for node in next(tests).body if isinstance(node, ast.Assert)]


def test_it_has_the_last_turn_of_the_prompt_and_only_the_tokens_that_it_needs(export):
    turns = ["<|im_start|>", "user\nSECRET", EOS, "<|im_start|>", "user\nHi", EOS]
    prompt = [*turns, "<tool_call>", "<|x|>", "<|im_start|>", "assistant\n"]
    rows = [row("<think>¦a b¦</think>¦c", r="a b", c="c"), end()]
    text = export(stream(*rows, prompt=prompt), "delta.pop('content', None)")
    [case] = [
        ast.literal_eval(n.value) for n in ast.parse(text).body if "CASE_1 =" in ast.unparse(n)
    ]
    assert "SECRET" not in text
    assert case["prompt"] == "<|im_start|>assistant\n"
    assert set(case["markers"]) == {"<think>", "</think>", "<tool_call>"}
    assert set(case["special"]) == {"<|im_start|>", EOS}
    ordinary = set(case["tokens"].values()) - {*case["markers"], *case["special"]}
    assert ordinary == {"assistantĊ", "aĠb", "c"}


@pytest.mark.parametrize(
    ("scenario", "fault", "assertion"),
    [
        (
            "reasoning",
            "delta.pop('content', None)",
            "assert got['content'] == 'High tide is at noon.'",
        ),
        (
            "reasoning",
            "delta = {}",
            "assert got['reasoning'] == 'The tide table will know.'",
        ),
        (
            "text-around-call",
            "delta.pop('content', None)",
            "assert ''.join(got['content'].split()) == 'Checkingnow.Onemoment.'",
        ),
        (
            "call",
            "delta.pop('tool_calls', None)",
            "assert [(name, json.loads(text)) for name, text in got['calls']] "
            "== [('get_tide', {'port': 'Brest'})]",
        ),
    ],
    ids=["one channel", "two channels get a test each", "text around a call", "a call"],
)
def test_a_test_asserts_only_what_its_fault_breaks(export, scenario, fault, assertion):
    text = export(f"scenario:qwen3/{scenario}", fault)
    assert first_assertions(text) == [assertion]
    assert ("\nimport json\n" in text) is ("json.loads" in assertion)
