"""Each tolerance has a healthy stream that would get a false alarm without it."""

import pytest

from streamcheck import check
from streamcheck.diff import compare, tolerances
from tests.rules.test_rules import NO_THINKING, PORT, TIDE, tools
from tests.streams import WITH_TOOLS, calling, end, found, row, stream, thinking

XML_CALL = "<function=get_tide><parameter=port>A</parameter></function>"
LLAMA_CALL = '{"name": "fly", "parameters": {}}'
JSON_LIST = f'[{{"name": "get_tide", "parameters": {PORT}}}]'

# Each case has the server's parsers and the stream.
NEEDS = {
    tolerances.starts_in_reasoning: ("qwen3", stream(row("a¦</think>¦b", r="a", c="b"), end())),
    tolerances.reasoning_parser_is_bypassed: (
        "qwen3",
        stream(row("<think>¦a¦</think>¦b", c="<think>a</think>b"), end(), prompt=NO_THINKING),
    ),
    tolerances.reasoning_reopens: (
        "qwen3",
        stream(*thinking(), row("b", c="b"), *thinking(), row("c", c="c"), end()),
    ),
    tolerances.call_stays_in_reasoning: (
        "qwen3",
        stream(row(["<think>", TIDE], r=TIDE), row(finish="length"), request=WITH_TOOLS),
    ),
    tolerances.calls_without_tools: ("qwen3", stream(row([TIDE], c=TIDE), end())),
    tolerances.call_needs_section_marker: (
        "qwen3",
        tools(row([XML_CALL], c=XML_CALL), finish="stop"),
    ),
    tolerances.bare_call_names_any_tool: (
        "llama3_json",
        stream(
            row([LLAMA_CALL], name="fly", args="{}"),
            row(["<|eot_id|>"], finish="tool_calls"),
            prompt=None,
            request=WITH_TOOLS,
        ),
    ),
    tolerances.tool_choice_was_required: (
        "qwen3",
        tools(*thinking(TIDE), row([JSON_LIST], name="get_tide", args=PORT), request=False),
    ),
    tolerances.tool_choice_named_the_tool: (
        "qwen3",
        tools(*thinking(), row([PORT], name="get_tide", args=PORT), request=False),
    ),
    tolerances.markers_count_inside_code: (
        "qwen3",
        tools(row("```\n", c="```\n"), *calling(PORT), row("\n```", c="\n```")),
    ),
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
