"""Each tolerance has a healthy stream that would get a false alarm without it."""

import pytest

from streamcheck import check
from streamcheck.diff import compare, tolerances
from tests.rules.test_rules import FAULTY, HEALTHY, NO_THINKING, PORT, TIDE, XML_CALL, tools
from tests.streams import EOS, WITH_TOOLS, calling, end, found, row, stream, thinking

LLAMA_CALL = '{"name": "fly", "parameters": {}}'
SECTION = "<|tool_calls_section_begin|>"
JSON_LIST = f'[{{"name": "get_tide", "parameters": {PORT}}}]'

# Each case has the server's parsers and the stream.
NEEDS = {
    tolerances.starts_in_reasoning: ("qwen3", HEALTHY["opener left out"]),
    tolerances.reasoning_parser_is_bypassed: (
        "qwen3",
        FAULTY["reasoning despite the prompt"][0],  # Its only finding is a warning.
    ),
    tolerances.reasoning_reopens: ("qwen3", HEALTHY["reasoning opened again"]),
    tolerances.call_stays_in_reasoning: ("qwen3", HEALTHY["draft at the limit"]),
    tolerances.calls_without_tools: ("qwen3", stream(row([TIDE], c=TIDE), end())),
    tolerances.call_needs_section_marker: (
        "qwen3",
        tools(row([XML_CALL], c=XML_CALL), finish="stop"),
    ),
    tolerances.section_needs_a_call: (
        "kimi_k2",
        stream(row([SECTION, "Hi"], c=f"{SECTION}Hi"), end(), request=WITH_TOOLS),
    ),
    tolerances.frame_is_text: (
        "hunyuan_a13b",
        stream(row("<answer>¦5¦</answer>", c="<answer>5</answer>"), end()),
    ),
    tolerances.bare_call_names_any_tool: (
        "llama3_json",
        stream(
            row([LLAMA_CALL[:8]]),
            row([LLAMA_CALL[8:]], name="fly", args="{}"),
            row(["<|eot_id|>"], finish="tool_calls"),
            prompt=None,
            request=WITH_TOOLS,
        ),
    ),
    tolerances.tool_choice_was_required: (
        "qwen3",
        tools(*thinking(TIDE), row([JSON_LIST[1:-1]], name="get_tide", args=PORT), request=False),
    ),
    tolerances.tool_choice_named_the_tool: ("qwen3", HEALTHY["bare arguments, no request"]),
    tolerances.markers_count_inside_code: ("qwen3", HEALTHY["call in a fence, parsed"]),
}


@pytest.mark.parametrize("needed", tolerances.TOLERANCES, ids=lambda each: each.__name__)
def test_a_stream_has_no_error_with_the_tolerance_and_has_one_without_it(needed, monkeypatch):
    server_parser, source = NEEDS[needed]
    report = check(source, server_parser=server_parser)
    assert found(report, "error") == []
    assert "lost-text" not in {skip.rule for skip in report.skipped}

    others = [each for each in tolerances.TOLERANCES if each is not needed]
    monkeypatch.setattr(compare, "TOLERANCES", others)
    assert found(check(source, server_parser=server_parser), "error")


def test_an_end_tag_at_the_token_limit_may_be_part_of_a_value():
    source = stream(
        row("<tool_call>¦get_tide¦<arg_key>¦port¦</arg_key>", name="get_tide", args='{"port": '),
        row("<arg_value>¦a¦</tool_call>", args='"a</tool_call>', finish="length"),
        request=WITH_TOOLS,
    )
    assert found(check(source, server_parser="glm47"), "error") == []


THINKING_AS_TEXT = row("a¦ b", r="a b")
CALL_IN_REASONING = row(["<think>", TIDE], r=TIDE)


@pytest.mark.parametrize(
    ("source", "is_tolerated"),
    [
        # A reply may start in the reasoning only if that cannot be ruled out.
        (stream(THINKING_AS_TEXT, end(), prompt=None), True),
        (stream(THINKING_AS_TEXT, row(finish="length")), True),
        (stream(THINKING_AS_TEXT, end()), False),
        (stream(THINKING_AS_TEXT, row(finish="length"), prompt=NO_THINKING), False),
        # A call that ends a finished reply's reasoning is a call, if the request allows calls.
        (stream(CALL_IN_REASONING, end(), request=WITH_TOOLS), False),
        (stream(CALL_IN_REASONING, end()), True),
        # With tool_choice "none", a server may still parse a call.
        (tools(*calling(PORT), request={**WITH_TOOLS, "tool_choice": "none"}), True),
        # Plain JSON may be a call only if the request is unknown, or asks for one.
        (tools(*thinking(TIDE), row([JSON_LIST], name="get_tide", args=PORT)), False),
        # A stop string may be sent if the request is unknown, or asks for it.
        (stream(row("a¦END", c="aEND", finish="stop", stop_reason="END"), request=False), True),
        (stream(row("a", c="a"), end(c=EOS), request={"include_stop_str_in_output": True}), True),
        # Declining the reasoning does not excuse a loss in the content.
        (stream(row("<think>¦a¦</think>¦b"), end(), request={"include_reasoning": False}), False),
    ],
)
def test_a_reading_is_tolerated_only_where_it_is_defensible(source, is_tolerated):
    errors = found(check(source, server_parser="qwen3"), "error")
    assert (errors == []) is is_tolerated
