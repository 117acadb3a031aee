"""What hosted providers and gateways send beyond the standard fields, and how it is judged."""

import pytest

from streamcheck import StreamcheckError, check
from streamcheck.wire import DIALECTS
from tests.events import (
    CREATED,
    MESSAGE_START,
    ROLE,
    block,
    block_delta,
    block_stop,
    call_item,
    chat,
    item,
    line,
    message_end,
    reply_of,
    response,
    response_end,
    saved,
    text_item,
    usage,
)
from tests.streams import WITH_TOOLS, end, found, read_saved, row, stream

HI, STOP = chat(content="Hi."), chat("stop")
TEXT = [block(0, "text", text=""), block_delta(0, "text", "Hi."), block_stop(0)]
SAID = item(0, text_item("Hi."), "Hi.")
FORCED = {**WITH_TOOLS, "tool_choice": "required"}


def incomplete(reason):
    return response_end(status="incomplete", incomplete_details={"reason": reason})


@pytest.mark.parametrize(
    ("events", "quoted"),
    [
        ([ROLE, HI, STOP | {"x_groq": {"error": "over_capacity"}}], "over_capacity"),
        ([ROLE, HI, STOP | {"base_resp": {"status_code": 1002, "status_msg": "busy"}}], "busy"),
        ([ROLE, HI, chat("stop", choice={"error": "upstream died"})], "upstream died"),
        ([ROLE, HI, chat("insufficient_system_resource")], "insufficient_system_resource"),
        ([ROLE, HI, chat("network_error")], "network_error"),
        ([ROLE, HI, chat("MALFORMED_FUNCTION_CALL")], "MALFORMED_FUNCTION_CALL"),
        ([ROLE, HI, chat("cancelled")], "cancelled"),
        ([ROLE, HI, chat("stop", choice={"native_finish_reason": "ERROR"})], "ERROR"),
        (
            [
                ROLE,
                HI,
                chat(
                    "stop", choice={"provider_specific_fields": {"native_finish_reason": "ERROR"}}
                ),
            ],
            "ERROR",
        ),
        ([ROLE, HI, chat("stop", choice={"matched_stop": "NaN happened"})], "NaN happened"),
        ([ROLE, HI, {"code": 503, "message": "no workers"}, STOP], "no workers"),
        ([ROLE, HI, {"detail": "worker lost"}, STOP], "worker lost"),
        ([MESSAGE_START, *TEXT, *message_end("server_timeout")], "server_timeout"),
        ([MESSAGE_START, *TEXT[:2], *message_end("schema_enforcement_failed")], "enforcement"),
        ([MESSAGE_START, *TEXT, {"code": 503, "message": "no workers"}], "no workers"),
        ([CREATED, *SAID, incomplete("reasoning_deadline_exceeded")], "deadline"),
        ([line(content="Hi."), line(True) | {"done_reason": "error"}], "error"),
    ],
)
def test_a_providers_own_failure_is_the_only_error(events, quoted):
    request = FORCED | {"response_format": {"type": "json_object"}}
    report = check(saved(*events, request=request))
    assert [finding[:2] for finding in found(report)] == [("aborted", "error")]
    assert quoted in report.findings[0].message


@pytest.mark.parametrize(
    ("events", "finish_reason"),
    [
        ([ROLE, HI, STOP | {"x_groq": {"id": "req_1", "error": None}}], "stop"),
        ([ROLE, HI, STOP | {"base_resp": {"status_code": 0, "status_msg": ""}}], "stop"),
        ([ROLE, HI, {"type": "keepalive", "message": "still here"}, STOP], "stop"),
        ([ROLE, HI, {"code": 0, "message": "Success"}, STOP], "stop"),
        ([ROLE, HI, chat("stop", choice={"native_finish_reason": "end_turn"})], "stop"),
        ([ROLE, chat(content="Hi.", choice={"logprobs": -0.1, "text": "Hi."}), STOP], "stop"),
        ([ROLE, HI, chat("MAX_TOKENS")], "length"),
        ([ROLE, HI, chat("ERROR_TOXIC")], "content_filter"),
        ([ROLE, HI, chat("sensitive")], "content_filter"),
        ([MESSAGE_START, *TEXT, *message_end("pause_turn")], "pause_turn"),
        ([CREATED, *SAID, incomplete("steered")], "steered"),
        ([CREATED, *SAID, incomplete("max_output_tokens")], "length"),
        ([CREATED, *SAID, response("steer.failed", error={"code": "x"}), response_end()], "stop"),
    ],
)
def test_a_providers_own_way_to_end_well_is_no_fault(events, finish_reason):
    report = check(saved(*events))
    assert report.findings == []
    assert (report.choices[0].content, report.choices[0].finish_reason) == ("Hi.", finish_reason)


def test_an_unknown_finish_reason_is_noted():
    report = check(saved(ROLE, HI, chat("tired")))
    assert found(report, "error", "warning", "note") == [("finish-reason", "note", 3)]


@pytest.mark.parametrize("finish", ["repetition", "stop"])
@pytest.mark.parametrize("ids", [True, False])
def test_detected_repetition_is_not_a_stop_string(finish, ids):
    rows = (
        row("<think>"),
        row("la¦ la", r="la la", finish=finish, stop_reason="repetition_detected"),
    )
    report = check(stream(*rows, ids=ids, request=FORCED | {"stop": "END"}))
    assert found(report) == []
    assert any("repeating itself" in finding.message for finding in report.findings)


REFUSAL_ITEM = {"id": "message", "type": "message", "content": [{"refusal": "No."}]}


@pytest.mark.parametrize(
    ("events", "is_lost"),
    [
        ([ROLE, chat(refusal="No."), STOP], False),
        ([ROLE, chat(content=[{"type": "refusal", "refusal": "No."}]), STOP], False),
        ([ROLE, chat("content_filter")], False),
        ([MESSAGE_START, *message_end("refusal")], False),
        ([MESSAGE_START, *TEXT, *message_end("pause_turn")], False),
        (
            [
                CREATED,
                *SAID[:2],
                SAID[2] | {"type": "response.refusal.delta"},
                *SAID[4:],
                response_end(),
            ],
            False,
        ),
        ([CREATED, SAID[0], SAID[4] | {"item": REFUSAL_ITEM}, response_end()], False),
        ([ROLE, chat(content="No.", refusal=None), STOP], True),
        ([MESSAGE_START, *TEXT, *message_end()], True),
        ([CREATED, *SAID, response_end()], True),
    ],
)
def test_a_refusal_may_take_the_place_of_a_forced_call(events, is_lost):
    rules = [finding[0] for finding in found(check(saved(*events, request=FORCED)))]
    assert rules == (["lost-call"] if is_lost else [])


@pytest.mark.parametrize(("mode", "rules"), [("required", ["lost-call"]), ("auto", [])])
def test_allowed_tools_can_force_a_call(mode, rules):
    tool = {"type": "function", "name": "get_tide"}
    choice = {"type": "allowed_tools", "mode": mode, "tools": [tool]}
    request = DIALECTS["responses"].as_chat({"tools": [tool], "tool_choice": choice})
    report = check(saved(CREATED, *SAID, response_end(), request=request))
    assert [finding[0] for finding in found(report)] == rules
    other = item(0, call_item("{}", name="other"), "{}")
    notes = check(saved(CREATED, *other, response_end(), request=request)).findings
    assert "the server ignored tool_choice: it called other" in [note.message for note in notes]


def opening(*content, **fields):
    return {"type": "message_start", "message": {"content": list(content), **fields}}


TOOL_USE = {"type": "tool_use", "id": "a", "name": "f", "input": {"a": 1}}


@pytest.mark.parametrize(
    ("events", "reply"),
    [
        (
            [opening(TOOL_USE, stop_reason="tool_use"), {"type": "message_stop"}],
            ("", "", [("f", {"a": 1})]),
        ),
        (
            [
                opening(TOOL_USE),
                block(1, "text", text="Hi."),
                block_stop(1),
                *message_end("tool_use"),
            ],
            ("", "Hi.", [("f", {"a": 1})]),
        ),
        ([opening({"type": "text", "text": ""}), *TEXT, *message_end()], ("", "Hi.", [])),
        (
            [{"response": "", "tool_calls": [{"function": {"name": "f"}}], "done": True}],
            ("", "", [("f", {})]),
        ),
    ],
)
def test_a_call_is_read_wherever_the_api_puts_it(events, reply):
    report = check(saved(*events))
    assert (report.findings, reply_of(report)) == ([], reply)


def summary(action, index, text):
    fields = {"delta" if action == "delta" else "text": text, "summary_index": index}
    return response(f"reasoning_summary_text.{action}", item_id="reasoning", **fields)


@pytest.mark.parametrize(("second", "rules"), [("Two", []), ("Two more", ["lost-text"])])
def test_each_summary_is_compared_with_its_own_deltas(second, rules):
    added, *_, done = item(0, text_item("OneTwo", "reasoning"))
    deltas = summary("delta", 0, "One"), summary("delta", 1, "Two")
    ends = summary("done", 1, second), summary("done", 0, "One")
    report = check(
        saved(
            CREATED, added, *deltas, *ends, done, *item(1, text_item("Hi."), "Hi."), response_end()
        )
    )
    assert [finding[0] for finding in found(report)] == rules
    assert report.choices[0].reasoning == "OneTwo"


@pytest.mark.parametrize(
    ("final", "errors"),
    [
        ([call_item("{}"), call_item("{}", id="fc2", call_id="b")], 0),
        ([call_item("{}", id="fc2", call_id="b"), call_item("{}")], 0),
        ([call_item("{}", id="new"), call_item("{}", id="newer", call_id="b")], 0),
        ([call_item("{}"), call_item("{}", id="fc2", call_id="c")], 1),
        ([call_item("{}", id="x", call_id="c"), call_item("{}", id="y", call_id="d")], 2),
        ([call_item("{}", name="other")], 1),
    ],
)
def test_the_final_response_must_keep_each_calls_id_and_name(final, errors):
    calls = *item(0, call_item("{}"), "{}"), *item(1, call_item("{}", id="fc2", call_id="b"), "{}")
    report = check(saved(CREATED, *calls, response_end(*final)))
    assert found(report) == [("call-identity", "error", 10)] * errors


HIDDEN = [block(0, "thinking", thinking=""), block_delta(0, "signature", "x"), block_stop(0)]


def spent(thinking_tokens):
    details = {"output_tokens_details": {"thinking_tokens": thinking_tokens}}
    delta, stop = message_end("max_tokens")
    return delta | {"usage": {"output_tokens": 90, **details}}, stop


@pytest.mark.parametrize(
    ("events", "request_", "rules"),
    [
        ([MESSAGE_START, *HIDDEN, *message_end("max_tokens")], {}, []),
        ([MESSAGE_START, *HIDDEN, *spent(89)], {}, []),
        ([MESSAGE_START, *HIDDEN, *spent(30)], {}, ["lost-text"]),
        ([MESSAGE_START, *message_end("max_tokens")], {}, ["lost-text"]),
        ([CREATED, *item(0, text_item("x", "reasoning"))[:1], incomplete(None)], {}, []),
        ([ROLE, chat(reasoning_details=[{"data": "x"}]), chat("length"), usage(90)], {}, []),
        ([ROLE, chat("length"), usage(90, reasoning_tokens=90)], {}, []),
        ([ROLE, chat("length"), usage(90)], {"reasoning": {"exclude": True}}, []),
        ([ROLE, chat("length"), usage(90)], {}, ["lost-text"]),
    ],
)
def test_hidden_reasoning_explains_an_empty_reply(events, request_, rules):
    assert [finding[0] for finding in found(check(saved(*events, request=request_)))] == rules


@pytest.mark.parametrize(("tokens", "rules"), [(90, ["lost-text"]), (9, [])])
def test_several_empty_choices_are_compared_with_the_usage(tokens, rules):
    choices = [chat("stop", role="assistant", choice={"index": n}) for n in range(3)]
    assert [finding[0] for finding in found(check(saved(*choices, usage(tokens))))] == rules


@pytest.mark.parametrize(
    "data",
    [
        b"data: [DONE]\n\n",
        b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\ndata: [DONE]\n\n",
        b'data: {"choices": [], "usage": {"completion_tokens": 0}}\n\ndata: [DONE]\n\n',
    ],
)
def test_a_reply_of_only_done_is_a_fault(data):
    assert [finding[:2] for finding in found(check(read_saved(data, "")))] == [("aborted", "error")]


@pytest.mark.parametrize(
    "data", [b"step 3 [DONE]\n", b'data: {"message": "hi"}\n\ndata: [DONE]\n\n']
)
def test_other_text_with_done_is_still_no_stream(data):
    with pytest.raises(StreamcheckError, match="not a stream"):
        read_saved(data, "")


def test_every_command_copes_with_a_reply_of_only_done(cli, tmp_path):
    (tmp_path / "done.sse").write_text("data: [DONE]\n\n")
    assert cli("check", "done.sse").returncode == 1
    assert "no reply before it" in cli("replay", "done.sse").stdout


@pytest.mark.parametrize(
    ("message", "sent"),
    [
        ({"role": "assistant", "content": [{"text": "So"}, {"text": "it"}]}, "So\nitHi"),
        ({"role": "user", "content": "Hi"}, "Hi"),
    ],
)
def test_echo_repeats_only_the_assistants_own_message(message, sent):
    report = check(stream(row("Hi", c=sent), end(), request={"echo": True, "messages": [message]}))
    assert (found(report), report.choices[0].content) == ([], "Hi")


def test_dynamos_ids_are_read():
    last = {"completion_token_ids": [9], "prompt_token_ids": [1, 2], "stop_reason": "END"}
    source = saved(ROLE, HI | {"nvext": {"completion_token_ids": [7, 8]}}, STOP | {"nvext": last})
    assert (source.token_ids(0), source.prompt_ids) == ((7, 8, 9), [1, 2])
    assert source.chunks[-1].choices[0].stop_reason == "END"
    assert saved(ROLE, HI | {"nvext": {"timing": {}}}, STOP).token_ids(0) == ()
