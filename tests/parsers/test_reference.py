import ast
import json
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamcheck_parsers
from streamcheck_parsers.boundary import ParserContext, Step
from streamcheck_parsers.in_process import InProcessParser
from streamcheck_parsers.parser_config import SpecError, parse_config
from streamcheck_parsers.reference.grammar import grammar_for
from streamcheck_parsers.reference.labeller import Labeller
from streamcheck_parsers.reference.parser import ReferenceDriver
from tests.rig.script import call
from tests.streams import FAMILIES

SPECS = ["qwen3+hermes", "qwen3+none", "none+hermes", "none"]
OPENED = "<|im_start|>assistant\n<think>\n"
NAMED = {"tool_choice": {"type": "function", "function": {"name": "f"}}}
REQUIRED = {"tool_choice": "required"}
F = call("f", a=1)
FA = [("f", '{"a": 1}')]


def run_all(spec, context, schedules):
    runs = InProcessParser(ReferenceDriver(parse_config(spec, FAMILIES))).run(context, schedules)
    assert [run.crash for run in runs] == [None] * len(schedules)
    return [run.deltas for run in runs]


def deltas(texts, spec="qwen3", request=None, prompt=None):
    steps = [Step((), text) for text in texts[:-1]] + [Step((), texts[-1], "stop")]
    return run_all(spec, ParserContext(request or {}, prompt), [steps])[0]


def assembled(run):
    calls = {}
    for part in (part for delta in run for part in delta.tool_calls):
        name, arguments = calls.get(part.index, (part.name, ""))
        calls[part.index] = name, arguments + part.arguments
    reasoning, content = ("".join(delta[n] for delta in run) for n in (0, 1))
    return reasoning, content, list(calls.values())


def parsed(text, **settings):
    """Parse whole and character by character, which must agree."""
    whole = assembled(deltas([text], **settings))
    assert assembled(deltas([*text, ""], **settings)) == whole
    return whole


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Hi. ", ("", "Hi. ", [])),
        ("<think>\na\n\nb\n</think>\n\nHi.", ("a\n\nb", "Hi.", [])),
        ("\n<think></think>Hi", ("", "Hi", [])),
        (f"<think>a</think>{F}", ("a", "", FA)),
        (f"{F}\n{call('g')}\n", ("", "", [*FA, ("g", "{}")])),
        (f"Before.\n{F}\nAfter.", ("", "Before.\nAfter.", FA)),
        # Markers that frame nothing.
        ("<think>a</think>The tag </think> ends it", ("a", "The tag </think> ends it", [])),
        ("Say <think> first", ("", "Say <think> first", [])),
        ("Use <tool_call> tags", ("", "Use <tool_call> tags", [])),
        ('<tool_call>{"a": 1}</tool_call>', ("", '<tool_call>{"a": 1}</tool_call>', [])),
        (f"```\n{F}\n```\n{F}", ("", f"```\n{F}\n```", FA)),
        ("<think>`</think>` ends it</think>Hi", ("`</think>` ends it", "Hi", [])),
        ("<think>one ` tick`</think>`Hi`", ("one ` tick`", "`Hi`", [])),
        ("<think>a `</think>Hi", ("a `", "Hi", [])),
        (call("f", a="</tool_call>"), ("", "", [("f", '{"a": "</tool_call>"}')])),
        # Drafts.
        (f"<think>\nTry {F} next\n</think>{F}", (f"Try {F} next", "", FA)),
        (f"<think>\nNow.\n{F}\nDone", ("Now.", "Done", FA)),
        (f"<think>{call('f', a='</think>')}", ("", "", [("f", '{"a": "</think>"}')])),
        ('<think><tool_call>{"name": "f</think>Hi', ('<tool_call>{"name": "f', "Hi", [])),
        ("<think>No <tool_call> needed", ("No <tool_call> needed", "", [])),
        # Other ways to write a call.
        ('<tool_call>{"arguments": {"a": 1}, "name": "f"}</tool_call>', ("", "", FA)),
        ('<tool_call>{"name": "f", "arguments": "{\\"a\\": 1}"}</tool_call>', ("", "", FA)),
        ('<tool_call>{"name": "f"}</tool_call>', ("", "", [("f", "{}")])),
        ('<tool_call>{"name": "f", "arguments": null}</tool_call>', ("", "", [("f", "{}")])),
        ('<tool_call>{"name": "f", "arguments": {"a": 1}\n</tool_call>', ("", "", FA)),
        ('<tool_call>{"name": "f", "arguments": {"a": 1}}}</tool_call>', ("", "", FA)),
        ('<tool_call>{"name": "f", "arguments": {"a": 1}}', ("", "", FA)),
        # Truncated replies are never completed.
        ("<think>so x <", ("so x <", "", [])),
        ("Hi <tool_c", ("", "Hi <tool_c", [])),
        ('Hi <tool_call>{"name": "ge', ("", "Hi", [])),
        ('<tool_call>{"name": "f", "arguments": {"a": "x', ("", "", [("f", '{"a": "x')])),
        ('<tool_call>{"name": "f"', ("", "", [("f", "")])),
    ],
)
def test_replies(text, expected):
    assert parsed(text) == expected


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("qwen3+hermes", ("a", "", FA)),
        ("qwen3+none", ("a", F, [])),
        ("none+hermes", ("", "<think>a</think>", FA)),
        ("none", ("", f"<think>a</think>\n{F}", [])),
    ],
)
def test_setups(spec, expected):
    assert parsed(f"<think>a</think>\n{F}", spec=spec) == expected


def test_a_call_ends_unclosed_reasoning_even_with_no_tool_parser():
    assert parsed(f"<think>a{F}", spec="qwen3+none") == ("a", F, [])


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        (OPENED, ("a", "b")),
        ("<think>", ("a", "b")),
        (f"{OPENED}\n</think>\n\n", ("", "a</think>b")),
        ("<|im_start|>user\nWhat is <think>?<|im_end|><|im_start|>assistant\n", ("", "a</think>b")),
    ],
)
def test_only_the_last_turn_of_the_prompt_opens_the_reasoning(prompt, expected):
    assert parsed("a</think>b", prompt=prompt)[:2] == expected


@pytest.mark.parametrize(
    ("request_", "text", "expected"),
    [
        (NAMED, '<think>a</think>\n{"a": 1}', ("a", "", FA)),
        (NAMED, F, ("", "", FA)),
        (
            REQUIRED,
            '[{"name": "f", "parameters": {"a": 1}} , {"name": "f", "parameters": {"a": 1}}]',
            ("", "", FA * 2),
        ),
        (REQUIRED, "[1] is a list", ("", "[1] is a list", [])),
        ({}, '{"name": "f"}', ("", '{"name": "f"}', [])),
        ({"tool_choice": "none"}, F, ("", F, [])),
        ({"parallel_tool_calls": False}, F + call("g"), ("", "", FA)),
        ({"include_reasoning": False}, "<think>a</think>b", ("", "b", [])),
    ],
)
def test_the_request_changes_what_is_parsed(request_, text, expected):
    assert parsed(text, request=request_) == expected


def test_hidden_reasoning_is_not_sent_from_a_step_that_holds_nothing_else():
    texts = ["<think>", "One", " two", " three", "</think>", "Hi", ""]
    assert assembled(deltas(texts)) == ("One two three", "Hi", [])
    assert assembled(deltas(texts, request={"include_reasoning": False})) == ("", "Hi", [])


def test_text_is_sent_as_soon_as_it_is_safe():
    run = deltas(["<thi", "nk>\nA <", "b", " c\n</th", "ink>\n\nD", ""])
    assert [delta[:2] for delta in run] == [
        ("", ""),
        ("A", ""),
        (" <b", ""),
        (" c", ""),
        ("", "D"),
        ("", ""),
    ]


def test_arguments_are_streamed_and_the_reasoning_before_them_is_kept():
    run = deltas(["<think>", 'end.</think><tool_call>{"name": "f"', ', "arguments": {"a', '": 1}}'])
    assert run[1].reasoning == "end."
    assert [[part[2:] for part in delta.tool_calls] for delta in run[1:]] == [
        [("f", "")],
        [(None, '{"a')],
        [(None, '": 1}')],
    ]


BITS = [
    *("<think>", "</think>", "<tool_call>", "</tool_call>", "</thi", "<tool_", "<", F, call("g")),
    *('<tool_call>{"name": "f", "arguments": ', '{"name": "f"', '"arguments": {', '{"a": "'),
    *(
        "{",
        "}",
        "[",
        "]",
        '"',
        "\\",
        ",",
        ":",
        "null",
        "`",
        "```",
        "~",
        "~~~",
        " ",
        "\n",
        "\n\n",
        "a",
        "日",
        "🦀",
    ),
]
soups = st.lists(st.sampled_from(BITS), max_size=14).map("".join)


@st.composite
def schedules(draw, text):
    """Any division of the text into steps, any lag, and IDs that have nothing to do with either."""
    cuts = sorted(draw(st.lists(st.integers(0, len(text)), max_size=12)))
    lag = draw(st.integers(0, 48))
    edges = [0, *(max(cut - lag, 0) for cut in cuts), len(text)]
    steps = [Step((n,), text[edges[n] : edges[n + 1]]) for n in range(len(edges) - 1)]
    return [*steps[:-1], steps[-1]._replace(finish_reason="stop")]


@given(
    st.data(),
    soups,
    st.sampled_from(SPECS),
    st.sampled_from([{}, NAMED, REQUIRED]),
    st.sampled_from([None, OPENED]),
)
def test_every_chunking_and_lag_parses_the_same(data, text, spec, request_, prompt):
    expected = parsed(text, spec=spec, request=request_, prompt=prompt)
    every_split = [[Step((), text[:n]), Step((), text[n:], "stop")] for n in range(len(text))]
    drawn = data.draw(schedules(text))
    runs = run_all(spec, ParserContext(request_, prompt), [drawn, *every_split])
    assert [assembled(run) for run in runs] == [expected] * len(runs)


@given(soups, st.tuples(*[st.booleans()] * 6), st.integers(1, 9))
def test_the_pieces_are_the_text(text, switches, size):
    config = parse_config("qwen3", FAMILIES)
    parses_calls, opened, required, quotes, reopens, ends = switches
    grammar = replace(
        grammar_for(config, REQUIRED if required else {}, None),
        calls=config.calls * parses_calls,
        calls_ending_reasoning=config.calls * ends,
        starts_in_reasoning=opened,
        ignores_markers_in_code=quotes,
        reasoning_can_reopen=reopens,
    )
    labeller = Labeller(grammar)
    pieces = [
        piece for at in range(0, len(text), size) for piece in labeller.feed(text[at : at + size])
    ]
    assert "".join(piece.text for piece in pieces + labeller.finish()) == text


words = st.text(st.characters(exclude_characters="<`", exclude_categories=["Cs"])).map(str.strip)
values = st.recursive(
    st.none() | st.integers() | st.text() | st.sampled_from(BITS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(
    st.data(), words, words, st.lists(st.dictionaries(st.text(), values, max_size=3), max_size=3)
)
def test_a_written_reply_is_read_back(data, reasoning, content, calls):
    bodies = [json.dumps({"name": "f", "arguments": a}, ensure_ascii=False) for a in calls]
    text = f"<think>\n{reasoning}\n</think>\n\n{content}"
    text += "".join(f"\n<tool_call>\n{body}\n</tool_call>" for body in bodies)
    [run] = run_all("qwen3", ParserContext({}), [data.draw(schedules(text))])
    got = assembled(run)
    assert (*got[:2], [json.loads(a) for _, a in got[2]]) == (reasoning, content, calls)


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        ("hermes", "qwen3"),
        ("Qwen3 + Hermes", "qwen3+hermes"),
        ("none+none", "none"),
        ("qwen3+qwen3_coder", "qwen3+qwen3_xml"),
        ("deepseek_r1+hermes", "deepseek_r1+hermes"),
        ("deepseek-r1+deepseekv3", "deepseek_r1+deepseek_v3"),
        ("deepseek_v3", "deepseek_v3"),
        ("gpt-oss", "openai_gptoss"),
        ("pythonic", "llama4_pythonic"),
    ],
)
def test_specs_resolve(spec, name):
    assert parse_config(spec, FAMILIES).name == name


@pytest.mark.parametrize(("spec", "nearest"), [("qwem3", "qwen3"), ("qwen3+herms", "hermes")])
def test_an_unknown_spec_suggests_the_nearest(spec, nearest):
    with pytest.raises(SpecError) as raised:
        parse_config(spec, FAMILIES)
    assert str(raised.value).endswith(f"did you mean {nearest}?")


def test_the_package_needs_only_the_standard_library():
    imported = set()
    for path in Path(streamcheck_parsers.__file__).parent.rglob("*.py"):
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    assert imported - sys.stdlib_module_names == {"streamcheck_parsers"}
