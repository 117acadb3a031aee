"""For each rule, streams on which it fires, and healthy ones that look like them."""

import pytest
from msgspec.structs import replace

from streamcheck import check
from streamcheck.model.stream import Ending
from streamcheck.rules import RULES
from streamcheck.wire.chat import decode_reply
from tests.rig.script import call
from tests.streams import EOS, PROMPT, WITH_TOOLS, calling, end, found, row, sse, stream, thinking

PORT = '{"port": "Oslo"}'
TIDE = call("get_tide", port="Oslo")
XML_CALL = "<function=get_tide><parameter=port>A</parameter></function>"
NAMED = {**WITH_TOOLS, "tool_choice": {"type": "function", "function": {"name": "get_tide"}}}
NO_THINKING = (*PROMPT, "<think>", "\n\n", "</think>", "\n\n")
HALF = "🦀".encode()[:2]


def tools(*rows, finish="tool_calls", **settings):
    return stream(*rows, end(finish), **{"request": WITH_TOOLS, **settings})


def text_only(*rows, finish="stop", **settings):
    return stream(*rows, row(finish=finish), ids=False, **settings)


def usage(count):
    return [{"choices": [], "usage": {"completion_tokens": count}}]


def recorded(source, ending=None, twin=None):
    twin = twin and decode_reply(sse({"choices": [twin]})[6:])
    return replace(source, is_recording=True, ending=ending, twin=twin)


def twinned(content, **twin):
    source = stream(row("Hi", c="Hi"), end())
    return recorded(
        source,
        twin={"message": {"content": content}, "token_ids": list(source.token_ids(0)), **twin},
    )


FAULTY = {
    "call invented after the reasoning named its tool": (
        tools(*thinking("No get_tide."), row("Hi", name="get_tide", args=PORT)),
        [("lost-text", "error", 5), ("extra-text", "error", 5)],
    ),
    "no IDs: marker after a stray backtick": (
        text_only(row(r="a ` b"), row(r="</think>"), row(r="c", c="d")),
        [("marker-leak", "error", 3)],
    ),
    "no IDs: marker in bold": (
        text_only(row(r="a"), row(c="The **</think>** tag")),
        [("marker-leak", "warning", 3)],
    ),
    "other arguments, truncated": (
        stream(
            *calling(PORT)[:2],
            row(' "arguments": {"po', args='{"zz', finish="length"),
            request=WITH_TOOLS,
        ),
        [("wrong-arguments", "warning", 4)],
    ),
    "large integer rounded": (
        tools(
            *calling('{"port": "A", "n": 9007199254740993}', '{"port": "A", "n": 9007199254740992}')
        ),
        [("wrong-arguments", "error", 4)],
    ),
    "whole marker": (
        stream(row("<think>¦a", r="a"), row("</think>¦b", c="</think>b"), end()),
        [("marker-leak", "error", 3)],
    ),
    "one character of a marker": (
        stream(row("<think>¦a", r="a"), row("</think>"), row("\n¦b", c=">\nb"), end()),
        [("marker-leak", "error", 4)],
    ),
    "stop token": (stream(row("a", c="a"), end(c=EOS)), [("marker-leak", "error", 3)]),
    "marker sent a second time": (
        stream(*thinking(), row("b", c="b"), end(c="</think>")),
        [("marker-leak", "error", 6)],
    ),
    "stray marker, sent": (
        stream(*thinking(), row("a ¦</think>¦ b", c="a </think> b"), end()),
        [("marker-leak", "warning", 5)],
    ),
    "stray marker, dropped": (
        stream(*thinking(), row("a ¦</think>¦ b", c="a  b"), end()),
        [("lost-text", "warning", 5)],
    ),
    "marker in a name": (
        text_only(row(name="f</tool_call>", args="{}"), finish="tool_calls"),
        [("marker-leak", "error", 2)],
    ),
    "closer in a string argument": (
        text_only(row(name="f", args='{"a": "b</tool_call>"}'), finish="tool_calls"),
        [("marker-leak", "warning", 2)],
    ),
    "no IDs: marker": (
        text_only(row(r="a"), row(c="b\n</th"), row(c="ink>\nc")),
        [("marker-leak", "error", 3)],
    ),
    "no IDs: tail": (text_only(row(r="a"), row(c="ink>\nb")), [("marker-leak", "error", 3)]),
    "no IDs: short tail": (text_only(row(r="a"), row(c="k>b")), [("marker-leak", "warning", 3)]),
    "no IDs: head": (
        text_only(row(c="<tool_ca"), row(name="f", args="{}"), finish="tool_calls"),
        [("marker-leak", "error", 2)],
    ),
    "no IDs: marker in prose": (
        text_only(row(r="a"), row(c="The tag </think> ends it")),
        [("marker-leak", "warning", 3)],
    ),
    "no reasoning parser": (
        stream(row("<think>¦a¦</think>¦b", c="<think>a</think>b"), end()),
        [("not-separated", "warning", 2)],
    ),
    "reasoning despite the prompt": (
        stream(row("<think>¦a¦</think>¦b", c="<think>a</think>b"), end(), prompt=NO_THINKING),
        [("not-separated", "warning", 2)],
    ),
    "no IDs: no tool parser": (text_only(row(c=TIDE)), [("not-separated", "warning", 2)]),
    "end of the reasoning": (
        stream(row("<think>¦a", r="a"), row(" b¦</think>"), row("c", c="c"), end()),
        [("lost-text", "error", 3)],
    ),
    "space inside a sentence": (stream(row("a¦ b", c="ab"), end()), [("lost-text", "error", 2)]),
    "held bracket at the limit": (
        stream(row("a¦ <", c="a "), row(finish="length")),
        [("lost-text", "error", 2)],
    ),
    "text after a call": (tools(*calling(PORT), row("Bye")), [("lost-text", "error", 6)]),
    "loss before an abort": (
        stream(row("one"), row(" two", c=" two"), row(" held")),
        [("lost-text", "error", 2), ("aborted", "warning", 4)],
    ),
    "invented text": (stream(row("a", c="a"), end(c=" Bye.")), [("extra-text", "error", 3)]),
    "reasoning repeated as content": (
        stream(*thinking("Let me see."), row("Yes", c="Let me see.Yes"), end()),
        [("extra-text", "error", 5)],
    ),
    "draft sent as a call": (
        tools(row(["<think>", TIDE, "</think>", "No"], r=TIDE, c="No", name="get_tide", args=PORT)),
        [("extra-text", "error", 2)],
    ),
    "answer as reasoning": (
        stream(row("Rome", r="Rome"), end(), prompt=NO_THINKING),
        [("misrouted-text", "error", 2)],
    ),
    "call dropped": (
        tools(*thinking(), row([TIDE]), finish="stop"),
        [("lost-call", "error", 5)],
    ),
    "call as content": (
        tools(row([TIDE], c=TIDE), finish="stop"),
        [("marker-leak", "error", 2), ("lost-call", "error", 2)],
    ),
    "call renamed": (
        tools(
            row("<tool_call>"),
            row(f'\n{{"name": "get_tide", "arguments": {PORT}}}\n', name="tide", args=PORT),
            row("</tool_call>"),
            request=False,
        ),
        [("lost-call", "error", 3)],
    ),
    "second call dropped": (tools(*calling(PORT), row([TIDE])), [("lost-call", "error", 6)]),
    "required call absent": (
        text_only(row(c="No."), request={**WITH_TOOLS, "tool_choice": "required"}),
        [("lost-call", "error", 3)],
    ),
    "malformed call dropped": (
        tools(
            row(['<tool_call>{"name": "get_tide", "arguments": {port}}</tool_call>']), finish="stop"
        ),
        [("lost-call", "warning", 2)],
    ),
    "a brace too many": (tools(*calling(PORT, PORT + "}")), [("invalid-arguments", "error", 4)]),
    "not an object": (tools(*calling("[1]")), [("invalid-arguments", "error", 4)]),
    "NaN": (tools(*calling('{"port": NaN}')), [("invalid-arguments", "error", 4)]),
    "arguments lost": (tools(*calling(PORT, "")), [("invalid-arguments", "error", 3)]),
    "whole call broken before the limit": (
        stream(*calling(PORT, PORT[:-1]), row("a", c="a", finish="length"), request=WITH_TOOLS),
        [("invalid-arguments", "error", 4)],
    ),
    "value trimmed": (
        tools(*calling('{"port": " Oslo"}', PORT)),
        [("wrong-arguments", "error", 4)],
    ),
    "true as 1": (
        tools(*calling('{"port": "A", "b": true}', '{"port": "A", "b": 1}')),
        [("wrong-arguments", "error", 4)],
    ),
    "schema broken": (tools(*calling('{"port": 1}')), [("wrong-arguments", "warning", 4)]),
    "unknown tool": (tools(*calling("{}", name="fly")), [("wrong-arguments", "warning", 3)]),
    "tool_calls with none": (
        stream(row("a", c="a"), end("tool_calls")),
        [("finish-reason", "error", 3)],
    ),
    "tool_calls at the limit": (
        stream(
            *calling(PORT)[:2], row(finish="tool_calls"), request={**WITH_TOOLS, "max_tokens": 2}
        ),
        [("finish-reason", "error", 4)],
    ),
    "stop with exactly as many tokens as the limit, and no stop token": (
        stream(row("a¦b", c="ab", finish="stop"), request={"max_tokens": 2}),
        [("finish-reason", "error", 2)],
    ),
    "no IDs: stop in the middle of a word, with the usage at the limit": (
        text_only(row(c="Hig"), request={"max_tokens": 2}, tail=usage(2)),
        [("finish-reason", "warning", 3)],
    ),
    "length after a stop token, one token before the limit": (
        stream(row("a", c="a"), end("length"), request={"max_tokens": 3}),
        [("finish-reason", "warning", 3)],
    ),
    "stop after a call": (tools(*calling(PORT), finish="stop"), [("finish-reason", "error", 6)]),
    "stop after a call, no request": (
        tools(*calling(PORT), finish="stop", request=False),
        [("finish-reason", "warning", 6)],
    ),
    "stop string sent": (
        stream(row("a", c="a"), row(" END", c=" EN", finish="stop"), request={"stop": "END"}),
        [("stop-string", "error", 3)],
    ),
    "no IDs: stop string sent": (
        text_only(row(c="a"), row(c="END b"), request={"stop": "END"}),
        [("stop-string", "error", 3)],
    ),
    "stop string in the reasoning": (
        stream(
            row("<think>¦a¦END", r="a", finish="stop", stop_reason="END"), request={"stop": "END"}
        ),
        [("stop-string", "warning", 2)],
    ),
    "IDs missing": (
        stream(row("a", c="a b"), end(), tail=usage(3)),
        [("token-count", "error", 4)],
    ),
    "error event": (
        stream(row("a", c="a"), tail=[{"error": {"message": "dead"}}]),
        [("aborted", "error", 3)],
    ),
    "abort": (stream(row("a¦b", c="a", finish="abort")), [("aborted", "error", 2)]),
    "capture with no finish": (
        recorded(stream(row("a", c="a")), Ending("server")),
        [("aborted", "error", 2)],
    ),
    "event that is not JSON": (
        recorded(stream(row("a", c="a"), end(), tail=["{oops"])),
        [("aborted", "error", 4)],
    ),
    "twin differs": (twinned("Ho"), [("twin-mismatch", "warning", 2)]),
}

HEALTHY = {
    "closing marker truncated": stream(
        row([TIDE.removesuffix("</tool_call>")], finish="length"), request=WITH_TOOLS
    ),
    "call in a tilde fence": tools(
        row([f"~~~\n{TIDE}\n~~~"], c=f"~~~\n{TIDE}\n~~~"), finish="stop"
    ),
    "no IDs: marker in HTML code": text_only(row(r="a"), row(c="<code></think></code>")),
    "fraction read as a double": tools(
        *calling('{"port": "A", "x": 0.10000000000000000001}', '{"port": "A", "x": 0.1}')
    ),
    "truncated after the opener": stream(
        *thinking(), row("<tool_call>¦\n", finish="length"), request=WITH_TOOLS
    ),
    "bare arguments, no request": tools(
        *thinking(), row([PORT], name="get_tide", args=PORT), request=False
    ),
    "whitespace trimmed": stream(row("<think>¦\n¦a¦\n¦</think>¦\n\n¦b¦\n", r="a", c="b"), end()),
    "whitespace moved": stream(row("<think>¦a¦\n", r="a"), row("</think>¦b", c="\nb"), end()),
    "opened by the prompt": stream(
        row("a¦</think>¦b", r="a", c="b"), end(), prompt=(*PROMPT, "<think>")
    ),
    "opened by an unknown prompt": stream(
        row("a", r="a"), row(finish="length"), prompt=None, model="qwen3"
    ),
    "opener left out": stream(row("a¦</think>¦b", r="a", c="b"), end()),
    "reasoning opened again": stream(
        *thinking(), row("b", c="b"), *thinking(), row("c", c="c"), end()
    ),
    "thinking off": stream(row("Rome", c="Rome"), end(), prompt=NO_THINKING),
    "reasoning declined": stream(
        row("<think>¦a¦</think>¦b", c="b"), end(), request={"include_reasoning": False}
    ),
    "marker in code": stream(*thinking(), row("`¦</think>¦`", c="`</think>`"), end()),
    "no IDs: marker in code": text_only(row(r="a"), row(c="```\n</think>\n```")),
    "no IDs: comparison": text_only(row(r="is a <"), row(c="> b")),
    "call in a fence, kept": tools(
        row([f"```\n{TIDE}\n```"], c=f"```\n{TIDE}\n```"), finish="stop"
    ),
    "call in a fence, parsed": tools(
        row("```\n", c="```\n"), *calling(PORT), row("\n```", c="\n```")
    ),
    "marker in an argument": tools(*calling('{"port": "</tool_call>"}')),
    "drafted call": tools(*thinking(f"Maybe {TIDE}"), *calling(PORT)),
    "no IDs: drafted call": text_only(row(r=TIDE), row(name="f", args="{}"), finish="tool_calls"),
    "draft at the limit": stream(
        row(["<think>", TIDE], r=TIDE), row(finish="length"), request=WITH_TOOLS
    ),
    "call ends the reasoning": tools(row("<think>¦a", r="a"), *calling(PORT)),
    "special token skipped": stream(row("a¦<|x|>¦b", c="ab"), end()),
    "character truncated": stream(row("a", c="a"), row([b" " + HALF], finish="length")),
    "arguments spaced and escaped differently": tools(
        *calling('{"port": "é", "n": 1.0}', '{"n":1,"port":"\\u00e9"}')
    ),
    "arguments truncated": stream(
        *calling(PORT)[:2],
        row(' "arguments": {"po', args='{"po', finish="length"),
        request=WITH_TOOLS,
    ),
    "name truncated": stream(row('<tool_call>¦{"name": "ge', finish="length"), request=WITH_TOOLS),
    "one call asked for": tools(
        *calling(PORT), row([TIDE]), request={**WITH_TOOLS, "parallel_tool_calls": False}
    ),
    "named choice": tools(
        *thinking(), row([PORT], name="get_tide", args=PORT), finish="stop", request=NAMED
    ),
    "stop string withheld": stream(
        row("a¦ EN¦Ds", c="a ", finish="stop", stop_reason="END"), request={"stop": "END"}
    ),
    "stop string included": stream(
        row("a¦END", c="aEND", finish="stop"),
        request={"stop": "END", "include_stop_str_in_output": True},
    ),
    "stop token of the request": stream(
        row("a¦;", c="a", finish="stop", stop_reason=16), request={"stop_token_ids": [16]}
    ),
    "stop token at the limit": stream(row("a", c="a"), end(), request={"max_tokens": 2}),
    "length with a stop token as the last token that fits": stream(
        row("a", c="a"), end("length"), request={"max_tokens": 2}
    ),
    "length after a stop token that the request ignores": stream(
        row("a", c="a"), end("length"), request={"max_tokens": 3, "ignore_eos": True}
    ),
    "length before the limit, after an ordinary token": stream(
        row("a¦b", c="ab", finish="length"), request={"max_tokens": 3}
    ),
    "stop one token before the limit": stream(
        row("a¦b", c="ab", finish="stop"), request={"max_tokens": 3}
    ),
    "no IDs: stop in the middle of a word, one token before the limit": text_only(
        row(c="Hig"), request={"max_tokens": 3}, tail=usage(2)
    ),
    "unknown finish reason": stream(row("a", c="a"), end("eos")),
    "echo": stream(
        row(c="Well"),
        row(" a", c=" a"),
        end(),
        request={"echo": True, "messages": [{"content": "Well"}]},
    ),
    "IDs add up": stream(row("a", c="a"), end(), tail=usage(2)),
    "Ctrl-C": recorded(stream(row("a¦ b", c="a")), Ending("client", "Ctrl-C")),
    "twin agrees": twinned("\nHi"),
    "twin is another sample": twinned("Ho", token_ids=[1]),
}


@pytest.mark.parametrize("name", FAULTY)
def test_faulty(name):
    source, expected = FAULTY[name]
    assert found(check(source)) == expected


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy(name):
    assert found(check(HEALTHY[name])) == []


def test_every_rule_fires_somewhere():
    fired = {rule for _, expected in FAULTY.values() for rule, *_ in expected}
    wire = {"call-identity", "bad-encoding", "event-order", "stall", "compat"}  # test_wire_rules.py
    others = {"desync", "invalid-output", "parser-crash", "schedule-mismatch", "altered-history"}
    assert fired | wire | others == set(RULES)


def test_a_lag_is_noted_as_the_cause():
    rows = [
        row("<think>"),
        row("abc."),
        row("\n"),
        row("</think>", r="abc"),
        row("xyz", c="nk>"),
        end(c="xyz"),
    ]
    report = check(stream(*rows, request={"stop": "STOP"}))
    assert [(f.rule, f.chunk, f.cause_chunk, f.message) for f in report.findings[:2]] == [
        ("lost-text", 5, 5, 'reasoning "." never reached the client'),
        ("marker-leak", 6, 5, '"nk>", the tail of </think>, was sent as content'),
    ]
    assert report.findings[-1].message == (
        '</think> arrived as an ID before its text: stop "STOP" holds back 3 characters'
    )


def test_a_step_across_a_boundary_is_noted_but_whitespace_beside_a_marker_is_not():
    rows = [row("<think>¦\n"), row("a", r="a"), row("b¦</think>", r="b"), row("c", c="c"), end()]
    assert found(check(stream(*rows)), "note") == [("desync", "note", 4)]


def test_the_given_parser_config_turns_a_warning_into_an_error():
    source, _ = FAULTY["no reasoning parser"]
    assert ("marker-leak", "error", 2) in found(check(source, server_parser="qwen3"))


def test_a_check_without_its_evidence_is_listed_as_skipped():
    skipped = {skip.rule: skip.why for skip in check(text_only(row(c="a"), request=False)).skipped}
    assert {"desync", "lost-text", "extra-text", "misrouted-text", "lost-call"} < set(skipped)
    assert "return_token_ids" in skipped["lost-text"]
    assert "--request" in skipped["stop-string"]


@pytest.mark.parametrize("schema", [{"type": 7}, {"$ref": "file:///nowhere.json"}, "text"])
def test_a_schema_that_cannot_be_used_is_skipped(schema):
    request = {"tools": [{"function": {"name": "get_tide", "parameters": schema}}]}
    report = check(tools(*calling(PORT), request=request))
    assert found(report) == []
    assert "wrong-arguments" in {skip.rule for skip in report.skipped}
