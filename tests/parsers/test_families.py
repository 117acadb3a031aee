import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamcheck
from streamcheck.families.catalogue import MOST_USED
from streamcheck.sources.scenarios import TOOLS, scenarios_of
from streamcheck_parsers.boundary import ParserContext, Step
from streamcheck_parsers.formats import Pythonic, Tagged
from streamcheck_parsers.parser_config import ParserConfig, parse_config
from streamcheck_parsers.reference.grammar import grammar_for
from streamcheck_parsers.reference.labeller import Labeller
from streamcheck_parsers.reference.schemas import json_type_of
from streamcheck_parsers.writing import Call, write_prompt, write_reply
from tests.parsers.test_reference import assembled, parsed, run_all, schedules
from tests.streams import FAMILIES, SERVER_ONLY_RULES

EACH_CALL_FORMAT = pytest.mark.parametrize(
    ("family", "call_format"),
    [
        pytest.param(family, call_format, id=f"{family.name}-{n}")
        for family in FAMILIES
        for n, call_format in enumerate(family.calls)
    ],
)
EACH_FAMILY = pytest.mark.parametrize("family", FAMILIES.members, ids=lambda family: family.name)


def tools(**types):
    properties = {key: t if isinstance(t, dict) else {"type": t} for key, t in types.items()}
    function = {"name": "f", "parameters": {"type": "object", "properties": properties}}
    return {"tools": [{"type": "function", "function": function}]}


def read(text, spec, request=None, prompt=None):
    reasoning, content, calls = parsed(text, spec=spec, request=request, prompt=prompt)
    return reasoning, content, [(name, json.loads(arguments)) for name, arguments in calls]


F = [("f", {"s": "x", "n": 2})]
DS = "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>{}<｜tool▁call▁end｜><｜tool▁calls▁end｜>"
JSON = '{"s": "x", "n": 2}'


def dsml(section, bar="｜DSML｜"):
    return (
        f'\n\n<{bar}{section}>\n<{bar}invoke name="f">\n'
        f'<{bar}parameter name="s" string="true">x</{bar}parameter>\n'
        f'<{bar}parameter name="n" string="false">2</{bar}parameter>\n'
        f"</{bar}invoke>\n</{bar}{section}>"
    )


# These are written out as each chat template has them, so that they do not depend on `writing.py`.
WRITTEN = [
    (
        "qwen3",
        "<think>\nHm.\n</think>\n\nOk.\n\n<tool_call>\n<function=f>\n<parameter=s>\nx\n"
        "</parameter>\n<parameter=n>\n2\n</parameter>\n</function>\n</tool_call>",
    ),
    (
        "deepseek_r1",
        "Hm.\n</think>\n\nOk." + DS.format(f"function<｜tool▁sep｜>f\n```json\n{JSON}\n```"),
    ),
    ("deepseek_v31", "Hm.</think>Ok." + DS.format(f"f<｜tool▁sep｜>{JSON}")),
    ("deepseek_v32", "Hm.</think>Ok." + dsml("function_calls")),
    ("deepseek_v4", "Hm.</think>Ok." + dsml("tool_calls")),
    ("deepseek_v41", "Hm.</think>Ok." + dsml("calls", "｜DSML｜ ")),
    (
        "glm45",
        "\n<think>Hm.</think>\nOk.\n<tool_call>f\n<arg_key>s</arg_key>\n<arg_value>x</arg_value>\n"
        "<arg_key>n</arg_key>\n<arg_value>2</arg_value>\n</tool_call>",
    ),
    (
        "glm47",
        "Hm.</think>Ok.<tool_call>f<arg_key>s</arg_key><arg_value>x</arg_value>"
        "<arg_key>n</arg_key><arg_value>2</arg_value></tool_call>",
    ),
    (
        "kimi_k2",
        "<think>Hm.</think>Ok.<|tool_calls_section_begin|><|tool_call_begin|>functions.f:0"
        f"<|tool_call_argument_begin|>{JSON}<|tool_call_end|><|tool_calls_section_end|>",
    ),
    (
        "kimi_k3",
        "Hm.<|close|>think<|sep|><|open|>response<|sep|>Ok.<|close|>response<|sep|>"
        '<|open|>tools<|sep|><|open|>call tool="f" index="1"<|sep|>'
        '<|open|>argument key="s" type="string"<|sep|>x<|close|>argument<|sep|>'
        '<|open|>argument key="n" type="number"<|sep|>2<|close|>argument<|sep|>'
        "<|close|>call<|sep|><|close|>tools<|sep|><|close|>message<|sep|>",
    ),
    (
        "minimax_m2",
        'Hm.\n</think>\n\nOk.\n<minimax:tool_call>\n<invoke name="f">\n'
        '<parameter name="s">x</parameter>\n<parameter name="n">2</parameter>\n'
        "</invoke>\n</minimax:tool_call>",
    ),
    (
        "gemma4",
        '<|channel>thought\nHm.<channel|>Ok.<|tool_call>call:f{s:<|"|>x<|"|>,n:2}<tool_call|>',
    ),
    (
        "openai_gptoss",
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary"
        "<|message|>Ok.<|end|><|start|>assistant<|channel|>commentary to=functions.f "
        f"<|constrain|>json<|message|>{JSON}<|call|>",
    ),
    (
        "openai_gptoss",
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary"
        "<|message|>Ok.<|end|><|start|>assistant to=functions.f<|channel|>commentary json"
        f"<|message|>{JSON}",
    ),
    ("mistral", f"[THINK]Hm.[/THINK]Ok.[TOOL_CALLS]f[ARGS]{JSON}"),
    ("mistral", f"<think>\nHm.\n</think>\nOk.[TOOL_CALLS]f[CALL_ID]aB3dE6gH9[ARGS]{JSON}"),
    (
        "mistral",
        f'[THINK]Hm.[/THINK]Ok.[TOOL_CALLS] [{{"name": "f", "arguments": {JSON}, "id": "aB3"}}]',
    ),
]


@pytest.mark.parametrize(("spec", "text"), WRITTEN)
def test_a_reply_as_its_template_writes_it(spec, text):
    reply = streamcheck.parse(text, spec, **tools(s="string", n="integer"))
    calls = [(call.name, json.loads(call.arguments)) for call in reply.tool_calls]
    assert (reply.reasoning, reply.content, calls) == ("Hm.", "Ok.", F)


@pytest.mark.parametrize(
    ("spec", "text", "expected"),
    [
        ("llama3_json", f'{{"name": "f", "parameters": {JSON}}}', ("", F)),
        ("llama3_json", f'Ok.<|python_tag|>{{"name": "f", "parameters": {JSON}}}', ("Ok.", F)),
        ("llama3_json", "; ".join([f'{{"name": "f", "parameters": {JSON}}}'] * 2), ("", F * 2)),
        ("llama4_pythonic", '[f(s=\'x\', n=2), f(s="x", n="2",)]', ("", F * 2)),
        ("llama3_json", '<|python_tag|>f.call(s="x", n="2")', ("", F)),
        ("llama4_pythonic", '<|python_start|>[f(s="x", n=2)]<|python_end|>', ("", F)),
        ("llama4_pythonic", 'Ok. [f(s="x", n=2)]', ("Ok.", F)),
        ("qwen3", "<function=f><parameter=s>x</parameter></function>", ("", [("f", {"s": "x"})])),
        ("minimax_m2", "<minimax:tool_call><invoke name='f'></invoke>", ("", [("f", {})])),
        ("qwen3", f"<tool_call><function=f>{JSON}</function></tool_call>", ("", F)),
        (
            "qwen3",
            "<function=f><parameter=s>\nx\n<parameter=n>\n2\n</parameter></function>",
            ("", F),
        ),
        ("gemma4", '<|tool_call>call:f{"s":"x",n:2}<tool_call|>', ("", F)),
        ("gpt-oss", f"<|channel|>commentary to=f <|constrain|>json<|message|>{JSON}", ("", F)),
        (
            "gpt-oss",
            f"<|channel|>commentary<|constrain|>json to=functions.f<|message|>{JSON}",
            ("", F),
        ),
        ("gpt-oss", "<|channel|>commentary to=browser.open<|message|>{}", ("", [])),
        ("gpt-oss", " to=python<|channel|>analysis<|message|>1 + 1", ("", [])),
        ("glm47", "<tool_call>f</tool_call>", ("", [("f", {})])),
        ("gemma4", "<|tool_call>:f{}<tool_call|>", ("", [("f", {})])),
        (
            "kimi_k2",
            "<|tool_call_begin|> f:3 <|tool_call_argument_begin|><|tool_call_end|>",
            ("", [("f", {})]),
        ),
    ],
)
def test_other_ways_in_which_models_write_calls(spec, text, expected):
    assert read(text, spec, tools(s="string", n="integer"))[1:] == expected


@pytest.mark.parametrize(
    ("spec", "text"),
    [
        ("llama3_json", '{"name": "Ada", "born": 1815}'),
        ("llama3_json", '{"name": "g", "parameters": {}}'),
        ("llama4_pythonic", "[1, 2] is a list, and [g(a=1)] calls no tool"),
        ("llama4_pythonic", "[f(x) for x in xs]"),
        ("llama4_pythonic", "Use [f() for _ in xs] here"),
        ("llama4_pythonic", 'Write `[f(s="x")]` to call it'),
        ("glm47", "Use <tool_call> tags</b> or a <tool_call> tag."),
        ("qwen3", "In XML, </function> and </parameter> are just tags"),
        ("mistral", "See [TOOL] and [1]"),
    ],
)
def test_look_alikes_stay_text(spec, text):
    assert read(text, spec, tools(s="string")) == ("", text, [])


def xml(value):
    return f"<tool_call>\n<function=f>\n<parameter=a>\n{value}\n</parameter>\n</function>"


@pytest.mark.parametrize(
    ("schema", "written", "expected"),
    [
        ("string", "  007\n", '"  007\\n"'),
        ("string", "null", '"null"'),
        ("integer", " 12345678901234567890123 ", "12345678901234567890123"),
        ("number", "1.10", "1.10"),
        ("integer", "many", '"many"'),
        ("boolean", "True", "true"),
        ("object", "{'k': (1, None)}", '{"k": [1, null]}'),
        ("array", '[1, "2"]', '[1, "2"]'),
        (["string", "null"], "None", "null"),
        (["string", "null"], "5", '"5"'),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, "5", "5"),
        ({"enum": ["1", "2"]}, "1", '"1"'),
        ({"$ref": "#/properties/b"}, "5", "5"),
        ({"$ref": "#/properties/a"}, "5", '"5"'),
        ({}, "5", '"5"'),
    ],
)
def test_tagged_arguments_take_their_types_from_the_schema(schema, written, expected):
    [(_, arguments)] = parsed(xml(written), request=tools(a=schema, b="integer"))[2]
    assert arguments == f'{{"a": {expected}}}'


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (r"'a\n\x41\101\u00e9\U0001F980\q\''", "a\nAAé🦀\\q'"),
        ('"""two\n"lines" """', 'two\n"lines" '),
        ("''", ""),
        ("{'k': (1, -2.5e3, None,), \"\": [True, []]}", {"k": [1, -2500.0, None], "": [True, []]}),
    ],
)
def test_python_literals(written, expected):
    assert read(f"[f(a={written})]", "llama4_pythonic")[2] == [("f", {"a": expected})]


def test_the_schema_outranks_the_model_s_own_quotes():
    request = tools(zip="string", n="integer")
    assert read("[f(zip=10115, n='7')]", "llama4_pythonic", request)[2] == [
        ("f", {"zip": "10115", "n": 7})
    ]


@EACH_FAMILY
def test_a_stop_token_at_the_end_of_a_whole_text_is_no_content(family):
    text = write_reply(family, None, None, "Hi", []) + family.stop_tokens[0]
    assert streamcheck.parse(text, family.name).content.strip() == "Hi"


def test_a_value_can_hold_its_own_closing_tag():
    assert read(xml("a </parameter> b"), "qwen3")[2] == [("f", {"a": "a </parameter> b"})]


INVOKE = '<｜DSML｜invoke name="f"'
SECTION, SECTION_END = "<|tool_calls_section_begin|>", "<|tool_calls_section_end|>"
KIMI_CALL = f"<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{JSON}<|tool_call_end|>"
UNCLOSED = "<tool_call>\n<function=f>\n<parameter=s>\nx\n</function>\n</tool_call>"
NONE, X = [("f", {})], [("f", {"s": "x"})]


@pytest.mark.parametrize(
    ("spec", "text", "expected"),
    [
        ("deepseek_v4", f"<｜DSML｜tool_calls>\n{INVOKE}/>\n</｜DSML｜tool_calls>", ("", "", NONE)),
        (
            "deepseek_v32",
            dsml("function_calls").replace(INVOKE, f"{INVOKE} />\n{INVOKE}"),
            ("", "", NONE + F),
        ),
        (
            "deepseek_v4",
            dsml("tool_calls").replace("invoke>", f"invoke>\n{INVOKE}/>") + "Done.",
            ("", "Done.", F + NONE),
        ),
        ("kimi_k2", f"Ok.{SECTION}{SECTION_END}", ("", "Ok.", [])),
        ("kimi_k2", f"{SECTION} noise {KIMI_CALL} more {KIMI_CALL}.{SECTION_END}", ("", "", F * 2)),
        ("kimi_k2", f"<think>Hm.{SECTION} noise {KIMI_CALL}{SECTION_END}", ("Hm.", "", F)),
        ("kimi_k2", f"<think>Use {SECTION} here.</think>Ok.", (f"Use {SECTION} here.", "Ok.", [])),
        ("kimi_k2", f"Write `{SECTION}` first.", ("", f"Write `{SECTION}` first.", [])),
        ("qwen3", UNCLOSED, ("", "", X)),
        ("qwen3", f"{UNCLOSED}\n{UNCLOSED}", ("", "", X * 2)),
        ("qwen3", f"{UNCLOSED}\nDone.", ("", "Done.", X)),
        ("glm47", "<tool_call>f<arg_key>s</arg_key><arg_value>x</tool_call>", ("", "", X)),
        (
            "minimax_m2",
            '<minimax:tool_call><invoke name="f"><parameter name="s">x</invoke>'
            '<invoke name="f"></invoke></minimax:tool_call>',
            ("", "", X + NONE),
        ),
        (
            "qwen3",
            xml("a</function></tool_call>b"),
            ("", "", [("f", {"a": "a</function></tool_call>b"})]),
        ),
    ],
)
def test_slips_that_the_engines_forgive(spec, text, expected):
    assert read(text, spec, tools(s="string", n="integer")) == expected


def test_harmony_may_return_to_a_channel():
    messages = [("analysis", "A."), ("commentary", "B."), ("analysis", "C."), ("final", "D.")]
    text = "<|end|><|start|>assistant".join(f"<|channel|>{c}<|message|>{t}" for c, t in messages)
    assert read(text, "openai_gptoss") == ("A.C.", "B.D.", [])


prose = st.text("ab é🦀\n>]{\"'", max_size=8).map(lambda text: f"A{text}.")
keys = st.from_regex(r"[a-z_][a-z0-9_]{0,4}", fullmatch=True)


def strings(family, call_format):
    """Any text and any marker, except for what the format cannot distinguish from its markup."""
    bits = [*family.markers, " ", "\n", "a", '"', "'", "\\", "<", "é", "}", ")", ",", "1", "null"]
    texts = st.lists(st.sampled_from(bits), max_size=4).map("".join)
    if isinstance(call_format.syntax, Tagged):
        closer = call_format.syntax.templates[0].partition("{value}")[2].strip()
        return texts.map(
            lambda text: (
                text.replace(closer, f"{closer}.") + "." * closer.startswith(text[-1:] or ".")
            )
        )
    if isinstance(call_format.syntax, Pythonic) and call_format.syntax.quote:
        return texts.filter(lambda text: call_format.syntax.quote not in text)
    return texts


@st.composite
def replies(draw, family, call_format):
    leaves = (
        st.none() | st.booleans() | st.integers() | st.just(-1.5) | strings(family, call_format)
    )
    values = st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=2),
        max_leaves=4,
    )
    arguments = draw(st.lists(st.dictionaries(keys, values, max_size=3), max_size=3))
    calls = [Call(f"f{n}", each) for n, each in enumerate(arguments)]
    thinks = family.thinking_on_suffix is not None and (
        family.thinking_off_suffix is None or draw(st.booleans())
    )
    reasoning = draw(prose) if thinks else None
    content = draw(prose | st.just(""))
    offered = [
        {
            "function": {
                "name": name,
                "parameters": {
                    "properties": {k: {"type": json_type_of(v)} for k, v in given.items()}
                },
            }
        }
        for name, given in calls
    ]
    context = ParserContext({"tools": offered}, write_prompt(family, "Hi", thinks=thinks))
    text = write_reply(family, call_format, reasoning, content, calls)
    return context, text, (reasoning or "", content, calls)


@EACH_CALL_FORMAT
@settings(max_examples=settings().max_examples // 40)
@given(data=st.data())
def test_a_random_reply_is_read_back_under_any_chunking(family, call_format, data):
    context, text, expected = data.draw(replies(family, call_format))
    by_character = [*(Step((), char) for char in text), Step((), "", "stop")]
    for run in run_all(family.name, context, [data.draw(schedules(text)), by_character]):
        reasoning, content, calls = assembled(run)
        assert (reasoning, content, [(name, json.loads(a)) for name, a in calls]) == expected


@EACH_CALL_FORMAT
def test_a_call_that_is_truncated_anywhere_is_never_completed(family, call_format):
    calls = [Call("edit_file", {"code": "a\nb", "line": 17, "save": True}), Call("get_time", {})]
    text = write_reply(family, call_format, None, "", calls)
    context = ParserContext({"tools": TOOLS}, write_prompt(family, "Hi", thinks=None))
    truncations = [[Step((), text[:n], "length")] for n in range(len(text) + 1)]
    step_lists = [*truncations, [Step((), text, "stop")]]
    *runs, (_, _, whole) = map(assembled, run_all(family.name, context, step_lists))
    assert [(name, json.loads(arguments)) for name, arguments in whole] == calls
    for n, (_, content, got) in enumerate(runs):
        assert not family.has_marker_token_in(content)
        for (name, arguments), (whole_name, whole_arguments) in zip(got, whole, strict=False):
            assert name == whole_name
            assert whole_arguments.startswith(arguments)
        if got and got[0][1] == whole[0][1]:
            assert re.search("[Tt]rue.", text[:n], re.DOTALL)


@EACH_FAMILY
@settings(max_examples=settings().max_examples // 30)
@given(data=st.data())
def test_scraps_of_markup_parse_the_same_however_they_are_split(family, data):
    texts = [each.text for each in scenarios_of(ParserConfig.for_family(family), FAMILIES).values()]
    scrap = st.builds(
        lambda text, start, length: text[start % len(text) :][:length],
        st.sampled_from(texts),
        st.just(0) | st.integers(0, 300),
        st.integers(1, 300),
    )
    text = "".join(data.draw(st.lists(scrap | st.sampled_from([*family.markers, "`"]), max_size=5)))
    prompt = write_prompt(family, "Hi", thinks=data.draw(st.booleans()))
    parsed(text, spec=family.name, request={"tools": TOOLS}, prompt=prompt)
    labeller = Labeller(grammar_for(parse_config(family.name, FAMILIES), {"tools": TOOLS}, prompt))
    pieces = [piece for char in text for piece in labeller.feed(char)] + labeller.finish()
    assert "".join(piece.text for piece in pieces) == text


@EACH_FAMILY
def test_every_scenario_means_what_it_says_under_every_schedule(family):
    for name, scenario in scenarios_of(ParserConfig.for_family(family), FAMILIES).items():
        [choice] = streamcheck.replay(name, family.name).replays[0].choices
        calls = tuple((call.name, json.loads(call.arguments)) for call in choice.tool_calls)
        expected = scenario.reasoning or "", scenario.content, scenario.calls
        assert (choice.reasoning, choice.content, calls) == expected, name
        is_swept = family.name in MOST_USED and name.endswith("/call")
        if not (is_swept or settings.get_current_profile_name() == "long"):
            continue  # A sweep takes half a second, and there are 600 scenarios.
        report = streamcheck.sweep(name, family.name)
        assert (report.faults, report.schedules) == ([], report.planned), name
        assert {skip["rule"] for skip in report.skipped} == SERVER_ONLY_RULES, name
