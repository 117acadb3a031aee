"""Streams whose chunks carry no IDs."""

import json

import pytest
from msgspec.structs import replace

import streamcheck
from streamcheck.model.request import Request
from streamcheck_parsers.boundary import Token
from tests.streams import WITH_TOOLS, found, read_saved, row, sse, stream


def logged(*rows, usage="all", finish="stop", request=None, details=None):
    """The rows' tokens go in the logprobs. `usage` is a count, or how it differs from theirs."""
    events, total = [{"choices": [{"delta": {"role": "assistant"}}]}], 0
    for each in rows:
        named = [{"token": token, "logprob": -1.0} for token in each["tokens"]]
        total += len(named)
        events.append({"choices": [{"delta": each["delta"], "logprobs": {"content": named}}]})
    events.append({"choices": [{"delta": {}, "finish_reason": finish}]})
    if usage is not None:
        count = {"all": total, "one more": total + 1}.get(usage, usage)
        counts = {"completion_tokens": count, "completion_tokens_details": details}
        events.append({"choices": [], "usage": counts})
    built = read_saved(sse(*events, "[DONE]"), "test")
    return built if request is None else replace(built, request=Request(request))


def rules(source):
    return [(rule, severity) for rule, severity, _ in found(streamcheck.check(source))]


THOUGHT = row("<think>¦Hm¦.¦</think>", r="Hm.")
ANALYSIS = "<|channel|>¦analysis¦<|message|>¦Hm¦<|end|>¦"
XML = "<tool_call>¦\n<function=f>\n<parameter=n>\n¦7¦\n</parameter>\n</function>\n¦</tool_call>"
INTEGER = {
    "tools": [{"function": {"name": "f", "parameters": {"properties": {"n": {"type": "integer"}}}}}]
}


def called(arguments, **settings):
    return logged(row(XML, name="f", args=arguments), finish="tool_calls", **settings)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (logged(THOUGHT, row("Yes", c="Yes")), []),
        (logged(THOUGHT, row("Yes", c="Yes"), usage="one more"), []),
        (logged(row("<think>¦Hm¦.¦</think>¦Yes", r="Hm", c="Yes")), [("lost-text", "error")]),
        (logged(row("A¦ b¦ c", c="A c"), usage=None), [("lost-text", "error")]),
        (logged(row("a¦ <", r="a "), finish="length"), [("lost-text", "error")]),
        (logged(row("One¦ two", c="One two two")), [("extra-text", "error")]),
        # One missing token cannot explain two extra words, or a long one.
        (logged(row("One¦ two", c="One x two y"), usage="one more"), [("extra-text", "error")] * 2),
        (logged(row("One", c=f"One {'x' * 30}"), usage="one more"), [("extra-text", "error")]),
        # What the logprobs lack can explain these.
        (logged(row("Some long text comes first", c="Some long text comes first x"), usage=2), []),
        (logged(row("Hm¦Yes", r="Hm", c="Yes"), usage="one more"), []),
        (logged(row("Hi", c="Hi", name="f", args="{}"), finish="tool_calls", usage="one more"), []),
        (logged(row("One", c="One two"), usage="one more"), []),
        (logged(row("One", c="One two three"), usage=None), []),
        (logged(row("Hm¦Yes", r="Hm", c="Yes"), usage=None), []),
        (logged(row("Hi ¦\ufffd¦\ufffd", c="Hi 🦀")), []),
        (logged(row('{"¦a¦":1}', name="f", args='{"a":1}'), finish="tool_calls", usage=None), []),
        # Markup of no known family, and tokens as a vocabulary file writes them.
        (logged(row("Hi¦<seed:eos>", c="Hi")), []),
        (logged(THOUGHT, row("<¦answer¦>¦Hi¦</¦answer¦>", c="Hi")), []),
        (logged(row("Hi¦Ġyou¦Ċ", c="Hi you\n")), []),
        (logged(row("▁Hi¦▁¦<0xC3>¦<0xA9>", c="Hi é")), []),
        (logged(row("Hi¦Ġyou¦Ġtwo", c="Hi two")), [("lost-text", "error")]),
        (logged(row("Use¦ [¦ARGS¦]", c="Use [ARGS]")), []),
        (
            logged(
                row(f"{ANALYSIS}<|channel|>¦commentary to=browser.open¦<|message|>¦{{}}", r="Hm")
            ),
            [],
        ),
        (
            logged(row(f"{ANALYSIS}<|channel|>¦commentary to=f¦<|message|>¦{{}}", r="Hm", c="{}")),
            [("lost-call", "error")],
        ),
        # Only a schema says what type a tagged value has.
        (called('{"n": 7}'), []),
        (called('{"n": "7"}'), []),
        (called('{"n": 8}'), [("wrong-arguments", "error")]),
        (called('{"n": "7"}', request=INTEGER), [("wrong-arguments", "error")]),
    ],
)
def test_logprobs_prove_what_they_can_and_no_more(source, expected):
    assert rules(source) == expected


def test_ids_that_come_at_the_end_find_a_loss():
    deltas = [{"role": "assistant"}, {"content": "One"}, {"content": " three"}]
    source = read_saved(
        sse(
            *({"choices": [{"delta": delta}]} for delta in deltas),
            {"choices": [{"delta": {}, "finish_reason": "stop"}]},
            {"choices": [], "sglext": {"output_ids": [[1, 2, 3]]}},
        ),
        "test",
    )
    source.token_table.add(Token(n, text) for n, text in enumerate([b"One", b" two", b" three"], 1))
    report = streamcheck.check(source)
    assert (found(report), report.token_ids) == ([("lost-text", "error", 3)], "recorded")


def bare(*rows, **settings):
    return logged(*rows, **{"usage": None, **settings})


OFF = {"chat_template_kwargs": {"enable_thinking": False}}
CALL = '{"name": "get_tide", "parameters": {"port": "Vigo"}}'


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (bare(row(r="Five."), request=OFF), ("misrouted-text", "error")),
        (bare(row(r="Five.")), ("misrouted-text", "warning")),
        (bare(row(r="Five"), finish="length"), None),
        (bare(row(r="Five"), request={"stop": ["."]}), ("stop-string", "warning")),
        (bare(usage=40), ("lost-text", "warning")),
        (bare(usage=40, details={"reasoning_tokens": 39}, finish="length"), None),
        (bare(usage=40, request={"include_reasoning": False}, finish="length"), None),
        (bare(usage=1), None),
        (bare(row(c="Go"), row(c="Go west"), row(c="Go west now")), ("extra-text", "warning")),
        (bare(row(c="The sea"), row(c="The sea is")), ("extra-text", "warning")),
        (bare(row(c="Hello"), row(c="Hello"), row(c=" you")), ("extra-text", "warning")),
        (bare(*[row(c="Hello")] * 5), None),
        (bare(row(c="never"), row(c=" never")), None),
        (bare(row(c="ha"), row(c="ha"), row(c="haha")), None),
        (bare(row(r="Add them up"), row(c="Add them up")), ("extra-text", "warning")),
        (bare(row(r="4"), row(c="4")), None),
        (bare(row(c=CALL), request=WITH_TOOLS), ("lost-call", "warning")),
        (bare(row(c="[get_tide(port='A')]"), request=WITH_TOOLS), ("lost-call", "warning")),
        (bare(row(c=CALL.replace("get_tide", "Ada")), request=WITH_TOOLS), None),
        (bare(row(c="analysisThey ask.assistantfinalFive.")), ("marker-leak", "warning")),
        (bare(row(c="analysis of the final score")), None),
        (bare(row(c="thought\nEasy.Five.")), ("marker-leak", "warning")),
        (bare(row(c="Done.<|eot_id|>")), ("marker-leak", "error")),
        (bare(row(c="Done.<|END_REPLY|>")), ("marker-leak", "warning")),
        (bare(row(c="Usage: tool [ARGS], then <eos>")), None),
        (bare(row(c="Done.<eos>")), ("marker-leak", "warning")),
        (bare(row(c="Done.<|end|>")), ("marker-leak", "error")),
        (bare(row(c=f"Now: {CALL}"), request=WITH_TOOLS), ("lost-call", "warning")),
        (bare(row(c=f"```json\n{CALL}\n```"), request=WITH_TOOLS), ("lost-call", "warning")),
        (bare(row(c=f"Like so:\n```json\n{CALL}\n```"), request=WITH_TOOLS), None),
        (bare(row(c='get_tide{"port": "A"}'), request=WITH_TOOLS), ("lost-call", "warning")),
        (bare(row(c="Wait.<tool_"), request=WITH_TOOLS), ("marker-leak", "error")),
        (
            bare(row(name="functions.f:0", args="{}"), finish="tool_calls"),
            ("marker-leak", "warning"),
        ),
        (bare(row(c="HelloĠworld")), ("bad-encoding", "warning")),
        (bare(row(c="cafÃ©")), ("bad-encoding", "warning")),
        (bare(row(c="Il-Ġimgħa, ▁▂▃")), None),
        (bare(row(c="A END"), request={"stop": "END", "no_stop_trim": True}), None),
        (bare(row(c="think>Five.")), ("marker-leak", "warning")),
        (bare(row(c="Wait.<tool_"), request=WITH_TOOLS, finish="length"), None),
        (bare(row(c="Was <s>ten</s> five")), None),
        (bare(row(c="<a>\n<function>f</function></a>")), None),
        (bare(row(c="<｜｜DSML｜｜invoke")), ("marker-leak", "warning")),
        (bare(row(r="Hm"), row(c="THINK]Five")), ("marker-leak", "error")),
    ],
)
def test_text_and_usage_alone(source, expected):
    assert rules(source) == ([expected] if expected else [])


@pytest.mark.parametrize(
    ("value", "faulty"),
    [
        ("x</parameter>", True),
        ("x</arg_", True),
        ('<|"|>x<|"|>', True),
        ("<parameter=a>x</parameter>", False),
        ("a <b> </think>", False),
    ],
)
def test_markup_in_a_string_counts_if_it_would_close_the_argument(value, faulty):
    source = bare(row(name="f", args=json.dumps({"a": value})), finish="tool_calls")
    assert rules(source) == [("marker-leak", "warning")] * faulty


@pytest.mark.parametrize(
    ("content", "flag"),
    [
        ("<|channel>thought\nHm<channel|>Hi", "--reasoning-parser gemma4"),
        ("<tool_call>\n<function=f>\n</function>\n</tool_call>", "--tool-call-parser qwen3_xml"),
        ("<tool_call>f\n</tool_call>", "--tool-call-parser glm45"),
        ("[TOOL_CALLS]f[ARGS]{}", "--tool-call-parser mistral"),
    ],
)
def test_the_missing_flag_is_that_of_the_format(content, flag):
    report = streamcheck.check(bare(row(c=content)))
    assert [f.rule for f in report.findings if f.severity != "note"] == ["not-separated"]
    assert any(flag in fix.text for fix in report.diagnoses[0].fixes)


def test_a_tokenizer_shows_that_the_usage_counts_more_than_was_sent(tokenizer_folder, tmp_path):
    def check(usage):
        events = [
            {
                "choices": [
                    {"delta": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}
                ]
            },
            {"choices": [], "usage": {"completion_tokens": usage}},
        ]
        (tmp_path / "s").write_bytes(sse(*events))
        return rules(streamcheck.load(tmp_path / "s", tokenizer=tokenizer_folder))

    assert (check(3), check(60)) == ([], [("lost-text", "warning")])


@pytest.mark.parametrize("spec", ["qwen3+qwen3_xml", "gemma4", "openai_gptoss", "kimi_k3"])
def test_a_parsed_stream_is_written_again_for_the_parser_that_replays_it(spec):
    rows = row(r="Hm"), row(r=" so."), row(c="Ok."), row(name="f", args='{"a": "x"}')
    source = stream(*rows, row(finish="tool_calls"), ids=False, request=False)
    report = streamcheck.replay(source, spec)
    [replay], [sent] = report.replays, report.choices
    [choice] = replay.choices
    assert (choice.reasoning, choice.content) == (sent.reasoning, sent.content)
    assert [(call.name, call.arguments) for call in choice.tool_calls] == [("f", '{"a": "x"}')]
    assert (report.token_ids, found(replay)) == ("inferred", [])
    # The server is never checked against tokens that were made from its own text.
    assert report.skipped == streamcheck.check(source).skipped


def test_output_in_no_channel_explains_the_usage():
    usage = {"choices": [], "usage": {"completion_tokens": 90}}
    finish = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
    heard = {"choices": [{"delta": {"role": "assistant", "audio": {"data": "AAAA"}}}]}
    searched = [
        {"type": "message_start", "message": {}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "server_tool_use"}},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"output_tokens": 90},
        },
        {"type": "message_stop"},
    ]
    assert [rules(read_saved(sse(*e), "")) for e in ([heard, finish, usage], searched)] == [[], []]


def test_an_echoed_prompt_is_no_part_of_the_reply():
    prompt = "<|im_start|>user\nHi<|im_end|>\n"
    source = read_saved(sse({"choices": [{"text": f"{prompt}Yes", "finish_reason": "stop"}]}), "")
    source = replace(source, request=Request({"messages": [{"content": prompt}], "echo": True}))
    report = streamcheck.check(source)
    assert (found(report), report.choices[0].content) == ([], "Yes")
