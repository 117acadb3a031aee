"""The rules about a stream's events and bookkeeping, in every dialect."""

import pytest
from msgspec.structs import replace

from streamcheck import check
from streamcheck.model.stream import Ending
from streamcheck.wire import DIALECTS
from tests.events import (
    ARGUMENTS,
    CHAT,
    CREATED,
    MESSAGE_START,
    MESSAGES,
    OLLAMA,
    OLLAMA_CALL,
    RESPONSES,
    ROLE,
    block,
    block_delta,
    block_stop,
    call,
    call_item,
    chat,
    item,
    line,
    message_end,
    more,
    response,
    response_end,
    saved,
    text_item,
    usage,
)
from tests.streams import end, found, read_saved, row, sse, stream

CALLED, STOP = chat("tool_calls"), chat("stop")
HI = chat(content="Hi.")
TEXT = [block(0, "text", text=""), block_delta(0, "text", "Hi."), block_stop(0)]
TOOL = block(0, "tool_use", id="a", name="get_tide", input={})
SAID = item(0, text_item("Hi."), "Hi.")
CRAB = "🦀".encode()


def recorded(source, by="server", times=None):
    if times:
        chunks = [replace(c, at=at) for c, at in zip(source.chunks, times, strict=True)]
        source = replace(source, chunks=chunks)
    return replace(source, is_recording=True, ending=Ending(by), sent_done=True, is_excerpt=False)


def with_logprobs(text, *tokens):
    return chat(content=text, choice={"logprobs": {"content": [{"token": t} for t in tokens]}})


def with_twin(dialect, body, *events):
    source = saved(*events, request={"temperature": 0})
    return replace(source, twin=DIALECTS[dialect].decode_reply(sse(body)[6:]))


def twin_message(text, reason="end_turn"):
    return {"content": [{"type": "text", "text": text}], "stop_reason": reason}


def late(*ids):
    return {"choices": [], "sglext": {"output_ids": [ids]}}


FAULTY = {
    "call-identity": {
        "shared index": (saved(ROLE, call(), call(0, "b"), CALLED), "error", 3),
        "shared ID": (saved(ROLE, call(), call(1), CALLED), "error", 3),
        "no ID": (saved(ROLE, call(call_id=None), CALLED), "error", 2),
        "no name": (saved(ROLE, call(name=None), CALLED), "error", 2),
        "no index": (saved(ROLE, call(None), CALLED), "warning", 2),
        "ID changes": (saved(ROLE, call(arguments="{"), call(0, "b", None, "}")), "error", 3),
        "name again": (saved(ROLE, call(arguments="{"), call(arguments="}")), "warning", 3),
        "name late": (saved(ROLE, call(name=None), call(0, None, "f", ""), CALLED), "warning", 3),
        "name changes": (saved(ROLE, call(), call(0, None, "other", "")), "error", 3),
        "fragment strays": (saved(ROLE, call(arguments=""), more("{}", 1), CALLED), "error", 3),
        "tool_use with no ID": (saved(MESSAGE_START, block(0, "tool_use", name="f")), "error", 2),
        "item renamed": (saved(CREATED, *item(0, call_item("{}"), "{}", name="g")), "error", 5),
    },
    "bad-encoding": {
        "no tokens": (saved(ROLE, HI, chat(content="\ufffd"), STOP), "warning", 3),
        "in arguments": (saved(ROLE, call(arguments='{"a": "\ufffd"}'), CALLED), "warning", 2),
        "tokens are whole": (
            stream(row([CRAB[:2]], c="\ufffd"), row([CRAB[2:]], c="\ufffd"), end()),
            "error",
            2,
        ),
        "logprobs are whole": (
            saved(ROLE, with_logprobs("\ufffd", "é"), STOP, usage(2)),
            "error",
            2,
        ),
        "before a truncation": (
            saved(ROLE, chat(content="\ufffd a"), chat("length")),
            "warning",
            2,
        ),
        "half a pair": (saved(ROLE, chat(content="\ud83e"), STOP), "error", 2),
        "not UTF-8": (read_saved(sse(ROLE, HI, STOP).replace(b"Hi", CRAB[:2]), ""), "error", 2),
    },
    "event-order": {
        "never opened": (saved(MESSAGE_START, *TEXT[1:], *message_end()), "error", 2),
        "after its close": (saved(MESSAGE_START, *TEXT, TEXT[1], *message_end()), "error", 5),
        "closed twice": (saved(MESSAGE_START, *TEXT, TEXT[2], *message_end()), "error", 5),
        "opened twice": (saved(MESSAGE_START, *TEXT, *TEXT, *message_end()), "error", 5),
        "never closed": (saved(MESSAGE_START, *TEXT[:2], *message_end()), "error", 5),
        "text in a call": (saved(MESSAGE_START, TOOL, *TEXT[1:], *message_end()), "error", 3),
        "index skipped": (saved(MESSAGE_START, block(1, "text")), "warning", 2),
        "begun twice": (saved(MESSAGE_START, MESSAGE_START, *TEXT, *message_end()), "error", 2),
        "after the end": (saved(*MESSAGES, message_end()[1]), "error", len(MESSAGES) + 1),
        "no stop reason": (saved(MESSAGE_START, *TEXT, message_end()[1]), "error", 5),
        "no start": (recorded(saved(*TEXT, *message_end())), "error", 1),
        "no start, saved": (saved(*TEXT, *message_end()), "warning", 1),
        "no end": (recorded(saved(MESSAGE_START, *TEXT, message_end()[0])), "error", 5),
        "unknown item": (saved(CREATED, *SAID[:2], SAID[2] | {"item_id": "x"}), "error", 4),
        "no part": (saved(CREATED, SAID[0], *SAID[2:], response_end()), "warning", 3),
        "after done": (saved(CREATED, *SAID[:4], SAID[2]), "error", 6),
        "other place": (saved(CREATED, *SAID[:2], SAID[2] | {"output_index": 1}), "warning", 4),
        "item left open": (saved(CREATED, *SAID[:-1], response_end()), "error", 6),
        "call ends as text": (
            saved(CREATED, *item(0, call_item("{}"), "{}", type="message")),
            "error",
            5,
        ),
    },
    "lost-text": {
        "done has more": (saved(CREATED, *item(0, text_item("Oh, hi."), "hi.")), "error", 5),
        "end has more": (saved(CREATED, *SAID, response_end(text_item("Hi. Bye."))), "warning", 7),
    },
    "extra-text": {
        "done has less": (saved(CREATED, *item(0, text_item("Hi."), "Hm. ", "Hi.")), "error", 6),
    },
    "wrong-arguments": {
        "done differs": (saved(CREATED, *item(0, call_item(ARGUMENTS), "{}")), "error", 4),
    },
    "lost-call": {
        "only at the end": (saved(CREATED, *SAID, response_end(call_item("{}"))), "warning", 7),
    },
    "aborted": {
        "Messages": (
            saved(MESSAGE_START, {"type": "error", "error": {"message": "x"}}),
            "error",
            2,
        ),
        "Responses": (saved(CREATED, response_end(status="failed")), "error", 2),
        "Responses error": (saved(CREATED, {"type": "error", "message": "x"}), "error", 2),
        "Ollama": (saved(line(content="a"), {"error": "x"}), "error", 2),
        "in a choice": (saved(ROLE, chat(choice={"error": {"message": "x"}})), "error", 2),
        "no done line": (recorded(saved(line(content="a"))), "error", 1),
    },
    "finish-reason": {
        "too early": (saved(ROLE, HI, STOP, HI), "error", 3),
        "end_turn": (saved(*MESSAGES[:-2], *message_end(), request={}), "error", len(MESSAGES) - 1),
        "tool_use": (saved(MESSAGE_START, *TEXT, *message_end("tool_use")), "error", 5),
        "truncated call": (
            saved(ROLE, call(arguments="{"), CALLED, usage(9), request={"max_tokens": 9}),
            "error",
            3,
        ),
        "truncated text": (
            saved(ROLE, chat(content="It is"), STOP, usage(2), request={"max_tokens": 2}),
            "warning",
            3,
        ),
    },
    "token-count": {
        "few logprobs": (
            saved(ROLE, with_logprobs("Hi, you.", "Hi", "."), STOP, usage(4)),
            "warning",
            4,
        ),
        "logprobs lack the call's name": (
            saved(ROLE, call(arguments="{}"), with_logprobs("", "{}"), CALLED, usage(9)),
            "warning",
            5,
        ),
        "many logprobs": (
            saved(ROLE, with_logprobs("Hi.", "Hi", "."), STOP, usage(1)),
            "warning",
            4,
        ),
        "few late IDs": (saved(ROLE, HI, STOP, late(1, 2), usage(3)), "error", 5),
    },
    "twin-mismatch": {
        "text": (
            with_twin("messages", twin_message("Ho."), MESSAGE_START, *TEXT, *message_end()),
            "warning",
            3,
        ),
        "finish": (
            with_twin(
                "messages", twin_message("Hi.", "max_tokens"), MESSAGE_START, *TEXT, *message_end()
            ),
            "warning",
            5,
        ),
    },
    "stall": {
        "long pause": (recorded(saved(ROLE, HI, HI, STOP), times=[0.1, 0.2, 9, 9.1]), "note", 3),
    },
    "compat": {
        "parts": (saved(ROLE, chat(content=[{"text": "Hi."}]), STOP), "note", 2),
        "object": (saved(ROLE, call(arguments={"a": 1}), CALLED), "note", 2),
        "no type": (saved(ROLE, call(type=None), CALLED), "note", 2),
        "empty calls": (saved(ROLE, chat(reasoning="a", tool_calls=[]), HI, STOP), "note", 2),
        "from 1": (saved(ROLE, call(1), CALLED), "note", 2),
        "ID again": (saved(ROLE, call(arguments="{"), call(0, "a", None, "}")), "note", 3),
        "NaN": (saved(ROLE, HI | {"x": float("nan")}, STOP), "note", 2),
        "no role": (recorded(saved(HI, STOP)), "note", 1),
        "empty choices": (saved(ROLE, HI, STOP, usage(2), request={}), "note", 4),
        "overlap": (saved(MESSAGE_START, TEXT[0], block(1, "text")), "note", 3),
        "output_index": (saved(CREATED, *SAID, *item(0, call_item("{}"), "{}")), "note", 7),
        "n": (saved(ROLE, HI, STOP, request={"n": 2}), "note", 3),
        "logprobs": (saved(ROLE, HI, STOP, request={"logprobs": True}), "note", 3),
        "no calls": (saved(ROLE, call(), CALLED, request={"tool_choice": "none"}), "note", 3),
        "thinking": (saved(*OLLAMA, request={"reasoning_effort": "none"}), "note", 4),
    },
}

HEALTHY = {
    "chat": recorded(saved(*CHAT, request={"stream_options": {"include_usage": True}})),
    "Messages": recorded(saved(*MESSAGES, request={})),
    "Responses": recorded(saved(*RESPONSES, request={})),
    "Ollama, with stop after calls that have no ID": saved(
        line(tool_calls=[OLLAMA_CALL, OLLAMA_CALL]), line(True), request={}
    ),
    "interleaved calls": saved(
        ROLE, call(arguments="{"), call(1, "b", "g", "{"), more("}"), more("}", 1), CALLED
    ),
    "function_call": saved(
        ROLE,
        chat(function_call={"name": "f", "arguments": "{}"}),
        chat("function_call"),
        request={},
    ),
    "truncated before the name": saved(ROLE, call(name=None, arguments=""), chat("length")),
    "arguments in the start event": saved(
        MESSAGE_START,
        block(0, "tool_use", id="a", name="f", input={"a": 1}),
        block_stop(0),
        *message_end("tool_use"),
    ),
    "no arguments": saved(
        MESSAGE_START,
        TOOL,
        block_delta(0, "input_json", ""),
        block_stop(0),
        *message_end("tool_use"),
    ),
    "the server's own tool": saved(
        MESSAGE_START,
        block(0, "server_tool_use", id="a", name="web_search"),
        block_delta(0, "input_json", "{}"),
        block_stop(0),
        block(1, "text", text="Hi."),
        block_stop(1),
        *message_end(),
    ),
    "arguments in the done event": saved(CREATED, *item(0, call_item(ARGUMENTS)), response_end()),
    "arguments respaced": saved(
        CREATED, *item(0, call_item(ARGUMENTS), '{"port":"A"}'), response_end()
    ),
    "item known by its call_id": saved(
        CREATED,
        response("output_item.added", output_index=0, item=call_item("", id=None)),
        response("function_call_arguments.delta", call_id="a", delta="{}"),
        response("output_item.done", item=call_item("{}", id=None)),
        response_end(),
    ),
    "item open at the limit": saved(CREATED, *SAID[:3], response_end(status="incomplete")),
    "character truncated by the limit": saved(ROLE, chat(content="A \ufffd"), chat("length")),
    "mark that the tokens hold": stream(row("\ufffd¦.", c="\ufffd."), end()),
    "mark that the prompt holds": saved(
        ROLE, chat(content="\ufffd"), STOP, request={"messages": [{"content": "Say \ufffd"}]}
    ),
    "finish sent twice": saved(ROLE, HI, STOP, STOP),
    "whole at the limit": saved(
        ROLE, HI, STOP | {"usage": usage(3)["usage"]}, request={"max_tokens": 3}
    ),
    "logprobs hold the whole reply": saved(ROLE, with_logprobs("Hi.", "Hi", "."), STOP, usage(6)),
    "logprobs one short": saved(ROLE, with_logprobs("Hi.", "Hi", "."), STOP, usage(3)),
    "hidden reasoning": saved(
        ROLE,
        with_logprobs("Hi.", "Hi", "."),
        STOP,
        usage(12, completion_tokens_details={"reasoning_tokens": 10}),
    ),
    "late IDs add up": saved(ROLE, HI, STOP, late(1, 2, 3), usage(3)),
    "twin agrees": with_twin("messages", twin_message("Hi."), MESSAGE_START, *TEXT, *message_end()),
    "slow throughout": recorded(saved(ROLE, HI, chat(content="!"), STOP), times=[6, 12, 19, 25]),
}


@pytest.mark.parametrize(("rule", "name"), [(r, name) for r in FAULTY for name in FAULTY[r]])
def test_faulty(rule, name):
    source, severity, chunk = FAULTY[rule][name]
    findings = found(check(source), "error", "warning", "note")
    assert [finding for finding in findings if finding[0] == rule] == [(rule, severity, chunk)]


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy(name):
    assert check(HEALTHY[name]).findings == []


@pytest.mark.parametrize(
    ("reason", "rules"), [("max_tokens", []), ("refusal", ["invalid-arguments"])]
)
def test_a_block_that_was_truncated_may_stay_open(reason, rules):
    truncated = block_delta(0, "input_json", '{"port": "A')
    report = check(saved(MESSAGE_START, TOOL, truncated, *message_end(reason)))
    assert [finding.rule for finding in report.findings] == rules
    assert all("a refusal" in finding.message for finding in report.findings)


def test_a_custom_tool_is_no_call():
    custom = {"index": 0, "id": "a", "type": "custom", "custom": {"name": "run", "input": "1 +"}}
    rest = {"index": 0, "custom": {"input": " 2"}}
    events = ROLE, chat(tool_calls=[custom]), chat(tool_calls=[rest]), CALLED
    assert check(saved(*events, request={"tool_choice": "required"})).findings == []


@pytest.mark.parametrize(
    ("content", "leaks"),
    [
        ("Like so:\n\n    <think>\n    Hm.\n    </think>\n\nDone.", False),
        ("Steps:\n\n    and so on.</think>Done.", True),
        ("So.\n    </think>\n\nDone.", True),
    ],
)
def test_markup_in_an_indented_block_is_code(content, leaks):
    events = ROLE, chat(reasoning="Hm."), chat(content=content), STOP
    assert bool(found(check(saved(*events)))) == leaks


def test_a_message_uses_the_words_of_the_dialect():
    [finding] = check(FAULTY["finish-reason"]["end_turn"][0]).findings
    assert '"end_turn"' in finding.message
    assert '"tool_use"' in finding.message


def test_a_buffering_proxy_is_named():
    source = saved(ROLE, *(chat(content=f"{n} ") for n in range(30)), STOP)
    [finding] = check(recorded(source, times=[20] * 32)).findings
    assert (finding.rule, "proxy" in finding.message) == ("stall", True)


def test_a_fault_in_every_chunk_is_folded():
    strays = [response("output_text.delta", item_id=f"i{n}", delta=f"{n} ") for n in range(500)]
    findings = [f for f in check(saved(CREATED, *strays)).findings if f.rule == "event-order"]
    assert len(findings) == 20
    assert findings[-1].message.endswith("(and 480 more, up to chunk 501)")


def test_what_lacks_its_evidence_is_skipped():
    why = {skip.rule: skip.why for skip in check(saved(ROLE, HI, STOP)).skipped}
    assert "capture" in why["stall"]
    assert "--request" in why["compat"]
    assert "--twin" in why["twin-mismatch"]
    assert "return_token_ids" in why["token-count"]
