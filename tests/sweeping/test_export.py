"""What is in an exported test file, and that only tests which fail are written."""

import ast
import runpy

import pytest

from streamcheck.analysis.session import Session
from streamcheck.sources.loading import Loader
from streamcheck.sweeping.export import export_tests
from streamcheck.sweeping.literals import literal
from streamcheck.sweeping.search import sweep_input
from tests.streams import EOS, FAMILIES, end, row, stream
from tests.sweeping.parsers import WITH_CALLS, write_parser

DROPS_UNCLOSED_CALL = """self.text = getattr(self, "text", "") + text
        self.calls = getattr(self, "calls", []) + delta.pop("tool_calls", [])
        if finished and "}}" in self.text: delta["tool_calls"] = self.calls"""


@pytest.fixture(scope="module")
def session():
    with Session() as session:
        yield session


@pytest.fixture
def export(session, tmp_path):
    def run(source, *faults, code=WITH_CALLS):
        loaded = Loader(FAMILIES).load(source) if isinstance(source, str) else source
        session.pool.forget_parsers()
        [parser] = session.parsers([write_parser(tmp_path / "p.py", *faults, source=code)])
        found = sweep_input(loaded, parser, FAMILIES, budget=0).faults
        exported = export_tests(found, parser, tmp_path / "test_p.py")
        (tmp_path / "test_p.py").write_text(exported.source)
        return exported, runpy.run_path(tmp_path / "test_p.py")

    return run


def expectations(module):
    """Return the expected values of each test's cases."""
    tests = {name: test for name, test in module.items() if name.startswith("test_")}
    return {n: [each.values[1:] for each in t.pytestmark[0].args[1]] for n, t in tests.items()}


def test_it_has_the_last_turn_of_the_prompt_and_only_the_tokens_that_it_needs(export):
    turns = ["<|im_start|>", "user\nSECRET", EOS, "<|im_start|>", "user\nHi", EOS]
    prompt = [*turns, "<tool_call>", "<|x|>", "<|im_start|>", "assistant\n"]
    rows = [row("<think>¦a b¦</think>¦c", r="a b", c="c"), end()]
    exported, module = export(stream(*rows, prompt=prompt), "delta.pop('content', None)")
    assert "SECRET" not in exported.source
    assert module["PROMPT_1"] == ["<|im_start|>", "assistant\n"]
    assert set(module["MARKERS"]) == {"<think>", "</think>", "<tool_call>"}
    assert set(module["SPECIAL_TOKENS"]) == {"<|im_start|>", EOS}
    ordinary = set(module["TOKEN_IDS"]) - {*module["MARKERS"], *module["SPECIAL_TOKENS"]}
    assert ordinary == {"assistant\n", "a b", "c"}


@pytest.mark.parametrize(
    ("scenario", "fault", "expected"),
    [
        ("reasoning", "delta.pop('content', None)", {"test_content": [("High tide is at noon.",)]}),
        (
            "reasoning",
            "delta = {}",
            {
                "test_reasoning": [("The tide table will know.",)],
                "test_content": [("High tide is at noon.",)],
            },
        ),
        (
            "call",
            "delta.pop('tool_calls', None)",
            {"test_tool_calls": [([("get_tide", {"port": "Brest"})],)]},
        ),
        ("nested-arguments", "if finished: 1 / 0", {"test_does_not_raise": [()]}),
        (
            "parallel-calls",
            "for call in delta.get('tool_calls', []): call.pop('id', None)",
            {"test_call_ids": [(2,)]},
        ),
        (
            '{"calls":[{"name":"f","arguments":{"a":"Oslo"}}],"defect":"missing-brace"}',
            DROPS_UNCLOSED_CALL,
            {"test_nothing_vanishes": [(["Oslo"],)]},
        ),
    ],
)
def test_a_test_asserts_only_what_its_fault_breaks(export, scenario, fault, expected):
    exported, module = export(f"scenario:qwen3/{scenario}", fault)
    assert (expectations(module), exported.left_out_count) == (expected, 0)
    assert max(map(len, exported.source.splitlines())) <= 88
    assert "TOOL_2" not in module


def test_text_around_a_call_is_exact_but_for_the_whitespace_at_the_call(export):
    _, module = export("scenario:qwen3/text-around-call", "delta.pop('content', None)")
    [[expected], *_] = expectations(module)["test_content"]
    texts = ["Checking now.\n\nOne moment.", "Checking now.One moment.", "Checkingnow.One moment."]
    assert [text == expected for text in texts] == [True, True, False]


@pytest.mark.parametrize("without_question", ["pass", "delta = {'content': 'x'}", "1 / 0"])
def test_a_test_that_passes_or_fails_for_another_reason_is_not_written(export, without_question):
    """The exported request has none of the user's messages."""
    knows = "self.knows = 'tide' in prompt\n        self.reference ="
    faults = "if self.knows: delta.pop('content', None)", f"else: {without_question}"
    code = WITH_CALLS.replace("self.reference =", knows)
    exported, _ = export("scenario:qwen3/reasoning", *faults, code=code)
    assert exported == ("", 0, 1)


@pytest.mark.parametrize(
    "value",
    [
        "'''\"\"\"\\\n+1/0",
        "it's",
        "a'\n" * 90,
        "\ud800\u2028\u202e",
        b"\xe6'",
        ("a",),
        [{"k": "x" * 50}] * 3,
    ],
)
def test_a_literal_reads_back_as_its_value(value):
    assert ast.literal_eval(literal(value)) == value
    assert max(map(len, literal(value).splitlines())) <= 88


def test_a_parser_that_gets_no_markers_in_its_text_is_held_to_the_right_reply(export):
    """vLLM's Harmony parser is one: it reads the IDs."""
    code = "class P:\n    setup = 'openai_gptoss'\n    def step(self, text, ids, done): pass"
    _, module = export("scenario:openai_gptoss/call", code=code)
    assert expectations(module) == {
        "test_reasoning": [("The tide table will know.",)],
        "test_tool_calls": [([("get_tide", {"port": "Brest"})],)],
    }


SWITCHES_ON_TEXT = """
class P:
    channel = "content"

    def step(self, text, token_ids, finished):
        if "think>" not in text:
            return {self.channel: text}
        self.channel = "content" if "</" in text else "reasoning"
"""


def test_no_test_demands_what_a_complete_parser_would_not_send(cli, tmp_path):
    """The class parses no calls yet, and ignores `include_reasoning`."""
    (tmp_path / "p.py").write_text(SWITCHES_ON_TEXT)
    replies = "scenario:call-after-reasoning", "scenario:hidden-reasoning*"
    cli("sweep", *replies, "-p", "p.py:P", "--family", "qwen3", "--export", "test_p.py")
    above_the_test = (tmp_path / "test_p.py").read_text().partition("def test_reasoning")[0]
    its_cases = above_the_test.rpartition("@pytest")[2]
    assert "include_reasoning=False" not in its_cases
    expected = expectations(runpy.run_path(tmp_path / "test_p.py"))
    assert expected["test_reasoning"]
    assert "<tool_call>" not in str(expected)
