"""Where a finding names a cause or a fix, it names the right one."""

import pytest

from streamcheck import check
from streamcheck.model.stream import Ending
from tests.rules.test_rules import NO_THINKING, PORT, TIDE, recorded, text_only, tools, usage
from tests.streams import WITH_TOOLS, calling, end, row, stream, thinking

UNPARSED = row("<think>¦a¦</think>¦b", c="<think>a</think>b")
MODELS_OWN = "the model generated"

# Each case has the stream, a text that its first finding has, and maybe a text that it lacks.
CASES = {
    "no reasoning parser": (stream(UNPARSED, end()), "no reasoning parser separated it"),
    "reasoning although it is off": (
        stream(UNPARSED, end(), prompt=NO_THINKING),
        "the prompt turned thinking off",
    ),
    "no tool parser": (text_only(row(c=TIDE), request=False), "no tool parser read it"),
    "no tools": (text_only(row(c=TIDE)), "the request offers no tools"),
    "the middle of a marker": (
        stream(*thinking()[:2], row("</think>", c="hink"), row("b", c="b"), end()),
        '"hink", the middle of </think>',
    ),
    "the parser adds a brace": (
        tools(*calling(PORT, PORT + "}")),
        'have "}" after their end',
        MODELS_OWN,
    ),
    "the parser drops a brace": (tools(*calling(PORT, PORT[:-1])), "are incomplete", MODELS_OWN),
    "the parser drops the end of a string": (tools(*calling(PORT, PORT[:-3])), "are incomplete"),
    "the model writes invalid JSON": (tools(*calling('{"port": Oslo}')), MODELS_OWN),
    "invalid JSON of unknown origin": (
        text_only(row(name="f", args='{"port": Oslo}'), finish="tool_calls"),
        'are not JSON from "Oslo}" on',
        MODELS_OWN,
    ),
    "the arguments are sent again": (
        text_only(row(name="f", args=PORT), row(args=PORT), finish="tool_calls"),
        "one delta repeats all of them",
    ),
    "other arguments follow": (
        text_only(row(name="f", args=PORT), row(args='{"a": 1}'), finish="tool_calls"),
        "after their end",
        "repeats",
    ),
    "a stop string inside the arguments": (
        stream(
            *calling(PORT)[:2],
            row(' "arguments": {"port": "Os¦END', args='{"port": "Os', finish="tool_calls"),
            request={**WITH_TOOLS, "stop": "END"},
        ),
        "a stop string truncated them",
    ),
    "the model breaks the schema": (
        tools(*calling('{"port": 1}')),
        f'({MODELS_OWN} it that way): "port": 1 is not',
    ),
    "a broken schema of unknown origin": (
        text_only(
            row(name="get_tide", args='{"port": 1}'), finish="tool_calls", request=WITH_TOOLS
        ),
        "breaks its schema",
        MODELS_OWN,
    ),
    "a nested value changes": (
        tools(*calling('{"at": {"x": [1, 2]}}', '{"at": {"x": [1, 3]}}')),
        '"at.x[1]" was generated as 2 and sent as 3',
    ),
    "a list loses an item": (
        tools(*calling('{"at": [1, 2]}', '{"at": [1]}')),
        '"at" was generated as [',
    ),
    "an object becomes a string": (
        tools(*calling('{"at": {"x": "é"}}', '{"at": "x"}')),
        '"at" was generated as {"x": "é"} and sent as "x"',
    ),
    "a list becomes a number": (tools(*calling('{"at": [1]}', '{"at": 1}')), "and sent as 1"),
    "a repeated word": (
        stream(row("One¦ two", c="One two two"), end()),
        "was sent twice",
    ),
    "arguments that are also sent as text": (
        tools(*calling(PORT)[:-1], row("\n</tool_call>", c='"port"')),
        "is part of a call",
    ),
    "an invented word": (stream(row("One", c="One six"), end()), "is not in the tokens"),
    "an error event": (
        stream(row("a", c="a"), tail=[{"error": {"message": "dead"}}]),
        "the server sent an error: dead",
    ),
    "too few IDs": (stream(row("a", c="a"), end(), tail=usage(3)), "leaves out the tokens"),
    "too many IDs": (stream(row("a", c="a"), end(), tail=usage(1)), "sent twice"),
    "the connection breaks": (
        recorded(stream(row("a", c="a")), Ending("network", "reset")),
        "the stream broke off: reset",
    ),
    "the engine fails": (
        recorded(stream(row("a", c="a")), Ending("server", "OOM")),
        "the engine failed: OOM",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_message(name):
    source, present, *absent = CASES[name]
    message = check(source).findings[0].message
    assert present in message
    assert not any(each in message for each in absent)


@pytest.mark.parametrize(
    ("generated", "severity"), [("get_tide", "error"), ("get_tide</think>", "warning")]
)
def test_a_marker_in_a_name_is_only_a_warning_if_the_model_wrote_it(generated, severity):
    call = f'<tool_call>¦{{"name": "{generated}", "arguments": {PORT}}}¦</tool_call>'
    report = check(tools(row(call, name="get_tide</think>", args=PORT), request=False))
    assert [f.severity for f in report.findings if f.rule == "marker-leak"] == [severity]


@pytest.mark.parametrize(("added", "severity"), [("</think>", "error"), ("<|im_end|>", "warning")])
def test_markup_that_the_parser_adds_to_a_value_is_an_error_unless_it_is_special(added, severity):
    report = check(tools(*calling(PORT, f'{{"port": "Oslo{added}"}}')))
    [leak] = [finding for finding in report.findings if finding.rule == "marker-leak"]
    assert (leak.severity, leak.message) == (severity, f"{added} is in the arguments of get_tide")
