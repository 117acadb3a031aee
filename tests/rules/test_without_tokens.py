"""The findings on streams with no token IDs, where the rules have only the sent text to go by."""

import pytest
from msgspec.structs import replace

from streamcheck import check
from tests.rules.test_rules import TIDE, XML_CALL, text_only, usage
from tests.streams import EOS, WITH_TOOLS, found, row, stream

HM = row(r="Hm.")
AT_LIMIT = {"request": {"max_tokens": 2}, "tail": usage(2)}


def call_with(*argument_deltas, **settings):
    rows = [row(name="f", args=""), *(row(args=each) for each in argument_deltas)]
    return text_only(*rows, finish="tool_calls", **settings)


def leak(severity, chunk):
    return [("marker-leak", severity, chunk)]


MARKERS = {
    "all of a marker but its last character": (
        text_only(row(r="Hm."), row(r="</think"), row(r="\n"), row(c="Hi")),
        leak("error", 3),
    ),
    "the first two characters of a marker": (
        text_only(row(r="Hm.</"), row(c="Hi")),
        leak("warning", 2),
    ),
    "all of a marker but its first character": (
        text_only(HM, row(c="\n"), row(c="/think>"), row(c="Hi")),
        leak("error", 4),
    ),
    "the tail of the opening marker": (text_only(row(r="ink>Hm."), row(c="Hi")), leak("error", 2)),
    "the stop token": (text_only(row(c="Hi"), row(c=EOS)), leak("error", 3)),
    "the stop token, if the request keeps special tokens": (
        text_only(row(c="Hi"), row(c=EOS), request={"skip_special_tokens": False}),
        leak("warning", 3),
    ),
    "the token that starts a turn": (text_only(HM, row(c="Hi<|im_start|>")), leak("error", 3)),
    "a token of no known family": (text_only(HM, row(c="Hi<|muse|>")), leak("warning", 3)),
    "a marker with a space on one side only": (
        text_only(HM, row(c="a </think>b")),
        leak("error", 3),
    ),
    "a stop token after unparsed reasoning": (
        text_only(row(c="<think>a</think>b"), row(c=EOS)),
        [("marker-leak", "error", 3), ("not-separated", "warning", 2)],
    ),
    "a marker after a drafted call": (
        text_only(row(r=TIDE), row(r="\n</think>\n"), row(c="Hi")),
        leak("error", 3),
    ),
    "HTML strikethrough": (text_only(HM, row(c="<s>old</s>new")), []),
    "a marker after HTML strikethrough": (
        text_only(HM, row(c="<s>old</s>"), row(c="\n</think>\n")),
        leak("error", 4),
    ),
    "an XML tag that is no marker token": (text_only(HM, row(c="End it with\n</function>\n")), []),
    "a marker after such a tag": (
        text_only(HM, row(c="\n</function>\n"), row(c="</think>\n")),
        leak("error", 4),
    ),
    "such a tag after a call": (
        text_only(HM, row(name="f", args="{}"), row(c="</function>"), finish="tool_calls"),
        [("not-separated", "warning", 4)],
    ),
    "a call in XML without its section": (
        text_only(HM, row(c=XML_CALL)),
        [("not-separated", "warning", 3)],
    ),
    "gpt-oss's markup with its special tokens skipped": (
        text_only(row(c="analysisHm.assistantfinalHi")),
        leak("warning", 2),
    ),
}

ARGUMENTS = {
    "a marker between values": (
        call_with('{"a": 1}', "</tool_call>"),
        [*leak("error", 4), ("invalid-arguments", "error", 4)],
    ),
    "a closing tag in a later value": (
        call_with('{"a": "some text", ', '"b": "', 'x</parameter>"}'),
        leak("warning", 5),
    ),
    "a pair of tags in a value": (call_with('{"a": "<tool_call>x</tool_call>"}'), []),
    "a value that ends in the head of a closing tag": (
        call_with('{"a": "<b>x', '</param"', "}"),
        leak("warning", 4),
    ),
    "a value that ends in a less-than sign": (call_with('{"a": "x <"}'), []),
}

REPLIES = {
    "a stop string at the very start": (
        text_only(row(c="END"), row(c=" a END"), request={"stop": "END"}),
        [("stop-string", "error", 2)],
    ),
    "the server names a stop string that matched in the reasoning": (
        stream(HM, row(finish="stop", stop_reason="END"), ids=False),
        [("stop-string", "warning", 3)],
    ),
    "the server names a stop string that matched in the answer": (
        stream(HM, row(c="Hi"), row(finish="stop", stop_reason="END"), ids=False),
        [],
    ),
    "the server names a stop token": (
        stream(HM, row(finish="stop", stop_reason=7), ids=False),
        [],
    ),
    "JSON as reasoning under a response_format": (
        text_only(row(r='{"a": 1}'), request={"response_format": {"type": "json_object"}}),
        [("misrouted-text", "error", 2), ("invalid-output", "error", 3)],
    ),
    "JSON as reasoning with no response_format": (
        text_only(row(r='{"a": 1}')),
        [("misrouted-text", "warning", 2)],
    ),
    "an empty reply with the tokens of empty reasoning": (text_only(tail=usage(6)), []),
    "an empty reply with more tokens": (text_only(tail=usage(7)), [("lost-text", "warning", 2)]),
    "an empty choice beside another that the usage also counts": (
        text_only(row(c="Hi there. " * 5, choice=1, finish="stop"), tail=usage(50)),
        [],
    ),
    "an empty choice beside another that is too short for the usage": (
        text_only(row(c="Hi", choice=1, finish="stop"), tail=usage(50)),
        [("lost-text", "warning", 3)],
    ),
    "an empty excerpt": (replace(text_only(tail=usage(50)), is_excerpt=True), []),
    "a finished sentence at the limit": (text_only(row(c="Hi."), **AT_LIMIT), []),
    "a word at the limit, and a stop string that matched": (
        stream(row(c="Hi"), row(finish="stop", stop_reason="END"), ids=False, **AT_LIMIT),
        [],
    ),
    "a word at the limit, in one of two choices": (
        text_only(row(c="Hi"), row(c="Ho", choice=1, finish="stop"), **AT_LIMIT),
        [],
    ),
    "a word at the limit, in an excerpt": (
        replace(text_only(row(c="Hi"), **AT_LIMIT), is_excerpt=True),
        [],
    ),
    "arguments that come after the finish": (
        text_only(row(name="f", finish="tool_calls"), row(args="{}"), finish="tool_calls"),
        [("finish-reason", "error", 2)],
    ),
    "byte tokens that were not decoded": (
        text_only(row(c="A <0xE6><0x97><0xA5>")),
        [("bad-encoding", "warning", 2)],
    ),
}

CASES = MARKERS | ARGUMENTS | REPLIES


@pytest.mark.parametrize("name", CASES)
def test_findings(name):
    source, expected = CASES[name]
    assert found(check(source)) == expected


@pytest.mark.parametrize(
    ("request_", "server_parser", "expected"),
    [
        (WITH_TOOLS, "qwen3+hermes", ("marker-leak", "error")),
        (False, "qwen3+hermes", ("marker-leak", "error")),
        ({}, "qwen3+hermes", ("not-separated", "warning")),
        (WITH_TOOLS, "qwen3+none", ("not-separated", "warning")),
    ],
)
def test_a_call_as_content_is_a_leak_only_if_a_parser_should_have_taken_it(
    request_, server_parser, expected
):
    report = check(text_only(HM, row(c=TIDE), request=request_), server_parser=server_parser)
    assert {(rule, severity) for rule, severity, _ in found(report)} == {expected}


def test_skipped_special_tokens_are_an_error_if_the_reasoning_parser_was_on():
    source = text_only(HM, row(c="assistantfinalHi"))
    assert found(check(source, server_parser="openai_gptoss")) == leak("error", 3)
    assert found(check(source, server_parser="qwen3")) == leak("warning", 3)
