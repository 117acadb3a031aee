"""Non-streamed replies, whole and in pieces, and beside their streams."""

import html
import pprint
import re

import pytest

from streamcheck import StreamcheckError
from tests.events import (
    ARGUMENTS,
    CHAT,
    CONTENT,
    OLLAMA_CALL,
    OUTPUT,
    REASONING,
    REPLY,
    ROLE,
    chat,
    line,
    reply_of,
)
from tests.sources.pasting import as_sse, calls_of, dumps, faults, whole, whole_call
from tests.sources.test_pasted import SURROUNDINGS, sdk_repr

BLOCKS = [
    {"type": "thinking", "thinking": REASONING},
    {"type": "text", "text": CONTENT},
    {"type": "tool_use", "id": "a", "name": "get_tide", "input": {"port": "A"}},
]
WHOLE = {
    "chat": whole(CONTENT, "tool_calls", reasoning=REASONING, tool_calls=[whole_call()]),
    "messages": {
        "type": "message",
        "role": "assistant",
        "content": BLOCKS,
        "stop_reason": "tool_use",
    },
    "responses": {"object": "response", "status": "completed", "output": OUTPUT},
    "ollama": line(True, content=CONTENT, thinking=REASONING, tool_calls=[OLLAMA_CALL]),
}
PRINTS = {
    "JSON": dumps,
    "pretty JSON": lambda value: dumps(value, indent=2),
    "JSON without its indentation": lambda value: dumps(value, indent=0),
    "escaped JSON": lambda value: f"body={dumps(dumps(value))}",
    "pprint": lambda value: pprint.pformat(value, width=30),
    "SDK object": sdk_repr,
}
LEAK = "Hm.\n</think>\n\nYes."


@pytest.mark.parametrize("dialect", WHOLE)
@pytest.mark.parametrize("form", PRINTS)
def test_a_whole_reply_in_any_setting(paste, form, dialect):
    for name, surround in SURROUNDINGS.items():
        [report] = paste(surround(PRINTS[form](WHOLE[dialect])))
        assert (reply_of(report), report.dialect) == (REPLY, dialect), name
        assert (report.findings, report.not_understood) == ([], 0), name


def test_a_text_completion_is_not_said_to_be_buffered(paste):
    choice = {"text": "one two three four five six seven eight nine", "finish_reason": "stop"}
    [report] = paste(dumps({"choices": [choice], "usage": {"completion_tokens": 9}}))
    assert (report.dialect, report.findings) == ("completions", [])


def test_hidden_reasoning_and_a_search_are_no_lost_text(paste):
    usage = {"output_tokens": 90}
    for output in ({"type": "reasoning", "summary": []}, {"type": "web_search_call"}):
        [report] = paste(dumps({"object": "response", "output": [output], "usage": usage}))
        assert faults(report) == []


CHOICE = WHOLE["chat"]["choices"][0]
PIECES = {
    "a choice": dumps(CHOICE, indent=2),
    "a message": dumps(CHOICE["message"], indent=2),
    "fields with no brace": dumps(CHOICE["message"], indent=2)[1:-1],
    "the end of a reply": dumps(WHOLE["chat"], indent=2).partition('"index": 0,')[2],
    "a list of blocks": dumps(BLOCKS, indent=2),
    "a list of items": dumps(OUTPUT),
}


@pytest.mark.parametrize("name", PIECES)
def test_a_piece_of_a_reply(paste, name):
    [report] = paste(f"I get this:\n...\n{PIECES[name]}\n...\nWhat's wrong?")
    assert (reply_of(report), faults(report), report.not_understood) == (REPLY, [], 0)


@pytest.mark.parametrize(
    "remark",
    [
        "<---- that's wrong (really)",
        "// it's [sic",
        "# don't",
        "← here",
        "/* isn't { */",
        "--BAD--",
    ],
)
def test_a_remark_beside_a_field(paste, remark):
    text = dumps(whole(LEAK, refusal=None), indent=2).replace('Yes.",', f'Yes.",  {remark}')
    [report] = paste(text)
    assert (report.choices[0].content, report.choices[0].finish_reason) == (LEAK, "stop")
    assert (faults(report), report.not_understood) == ([("not-separated", "warning")], 0)


def test_fields_that_were_left_out_are_not_missed(paste, printed):
    choice = '{"message": {"role": "assistant", ...}, "finish_reason": "tool_calls"}'
    text = f'{{"id": ..., "choices": [{choice}], ...}}'
    assert faults(paste(text)[0]) == []
    assert "nothing wrong in the parts that are shown" in printed(text)


def test_the_calls_of_a_reply(paste):
    [report] = paste(dumps([whole_call(), whole_call("{}", "get_wind", "b")], indent=2))
    assert (calls_of(report), faults(report)) == ([("get_tide", ARGUMENTS), ("get_wind", "{}")], [])
    for arguments, severity in (('{"port": A}', "error"), ('{"port": "A"', "warning")):
        assert faults(paste(dumps(whole_call(arguments)))[0]) == [("invalid-arguments", severity)]
    assert faults(paste(dumps([whole_call(), whole_call()]))[0]) == [("call-identity", "error")]


def test_arguments_that_the_reporter_shortened_are_not_blamed(paste):
    for arguments in ('{"port": "Br...', '{"port": ...}'):
        [report] = paste(dumps(whole(None, "tool_calls", tool_calls=[whole_call(arguments)])))
        assert (faults(report), report.not_understood) == ([], 1)


def test_arguments_that_lost_their_backslashes(paste):
    [report] = paste(dumps(whole_call()).replace("\\", ""))
    assert (calls_of(report), faults(report)) == ([("get_tide", ARGUMENTS)], [])


def test_a_reply_that_is_only_a_call_in_json(paste):
    call = dumps({"name": "get_tide", "arguments": {"port": "A"}})
    assert faults(paste(dumps(whole(call)))[0]) == [("lost-call", "warning")]
    definition = dumps({"name": "get_tide", "parameters": {"type": "object"}})
    for healthy in (f"You could send {call}", definition, '{"name": "Ann", "age": 3}'):
        assert faults(paste(dumps(whole(healthy)))[0]) == []


def test_a_curl_command_and_its_reply(paste):
    history = [{"role": "assistant", "content": LEAK}, {"role": "user", "content": "Go on"}]
    request = {"model": "m", "messages": history, "response_format": {"type": "json_object"}}
    [report] = paste(f"$ curl localhost -d '{dumps(request)}'\n{dumps(whole('No'))}")
    assert faults(report) == [("invalid-output", "error")]


def test_an_empty_reply_is_not_called_healthy(printed):
    assert printed(dumps(whole(""))).startswith("paste: nothing to check, as the reply is empty")


def streamed(text, finish="stop"):
    return as_sse([ROLE, chat(content=text), chat(finish)])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("text", "finish", "expected"),
    [
        ("The ferry leaves at no", "stop", [("twin-mismatch", "warning")]),
        ("The ferry leaves at no", "length", []),
        ("The ferry leaves", "stop", []),
        ("The ferry leaves at one.", "stop", []),
    ],
)
def test_a_stream_that_its_twin_continues_inside_a_word(paste, order, text, finish, expected):
    parts = [streamed(text, finish), dumps(whole("The ferry leaves at noon."))]
    [report] = paste("\n".join(parts[::order]))
    assert (report.choices[0].content, faults(report)) == (text, expected)


def test_a_fault_that_only_the_twin_has(paste):
    [report] = paste(f"{streamed('Yes.')}and without streaming:\n{dumps(whole(LEAK))}")
    [finding] = report.findings
    assert finding.message.endswith("(in the non-streamed reply)")


def test_a_reply_of_another_model_is_no_twin(paste):
    assert len(paste(as_sse(CHAT) + dumps(whole("Hi") | {"model": "other"}))) == 2


CALM = "It's calm.</think>At noon."
CALM_REPLY = dumps(whole(CALM))


@pytest.mark.parametrize(
    "text",
    [
        re.sub(r'"([^"]*)"', r"“\1”", CALM_REPLY),
        re.sub(r'"([^"]*)"', r"‘\1’", CALM_REPLY.replace("'", "’")),
        html.escape(CALM_REPLY),
        CALM_REPLY.replace('":', '" =>').replace("{", "%{"),
        dumps({"Choices": [{"Message": {"Content": CALM}, "FinishReason": "stop"}]}),
        f"ChatMessage(role='assistant', blocks=[TextBlock(block_type='text', text={CALM!r})])",
        f"reasoning_content: None\ncontent: {CALM}\n",
        f"It prints:\n```\nThinking content:\nContent: {CALM}\n```\nWhy?",
        f"content: {CALM!r},\ntool_calls: [],\nfinish_reason: stop\n",
        "content: It's calm.\ncontent: </think>\ncontent: At\ncontent:  noon.\n",
    ],
    ids=range(10),
)
def test_a_leak_in_another_notation_is_not_taken_for_well_formed_output(paste, text):
    [report] = paste(text)
    assert report.choices[0].content.replace("’", "'") == CALM
    assert faults(report) == [("marker-leak", "error")]


@pytest.mark.parametrize(
    "text",
    [
        f"{{Choices:[{{Index:0 Delta:{{Content:{CALM} Role:assistant}}}}]}}",
        f'array(2) {{ ["role"]=> string(9) "assistant" ["content"]=> string(26) "{CALM}" }}',
        f"choices:\n- message:\n    content: {CALM}\n    role: assistant\n",
    ],
    ids=["Go", "PHP", "YAML"],
)
def test_a_leak_in_a_notation_that_is_not_read_is_refused(paste, text):
    with pytest.raises(StreamcheckError, match="print the reply as JSON"):
        paste(text)


def test_a_models_own_curled_quotes_stay_a_fault(paste):
    arguments = "{“role”: “pilot”}"
    [report] = paste(dumps(whole(None, "tool_calls", tool_calls=[whole_call(arguments)]), indent=1))
    assert calls_of(report) == [("get_tide", arguments)]
    assert faults(report) == [("invalid-arguments", "error")]


def test_labelled_text_has_its_paragraphs_and_its_calls(paste):
    [report] = paste(f"reasoning: One.\n\nTwo.\ncontent: None\ntool_calls: {[whole_call()]!r}\n")
    assert (report.choices[0].reasoning, faults(report)) == ("One.\n\nTwo.", [])
    assert calls_of(report) == [("get_tide", '{"port": "A"}')]


def test_labels_that_a_model_wrote_are_its_text(paste):
    [report] = paste("<think>Hm.</think>\nReasoning: tides\nContent: noon")
    assert report.choices[0].content.strip() == "Reasoning: tides\nContent: noon"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"content": None}, [("misrouted-text", "warning")]),
        ({"content": "At noon."}, []),
        ({"content": None, "tool_calls": [whole_call()]}, []),
        ({}, []),
    ],
)
def test_a_message_with_only_reasoning_is_suspect_without_its_finish(paste, fields, expected):
    [report] = paste(dumps({"role": "assistant", "reasoning": "It is at noon.", **fields}))
    assert faults(report) == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [('{"a": 1}{"a": 1}', [("invalid-arguments", "error")]), ('{"a": 1}', []), ('": 1}}', [])],
)
def test_a_calls_arguments_alone(paste, arguments, expected):
    [report] = paste(f'I get\n  "arguments": {dumps(arguments)}\n')
    assert faults(report) == expected


def test_content_in_a_log_record_is_a_replys(paste):
    [report] = paste(f'level=DEBUG msg="reply" content="{CALM}" thinking="" done=true')
    assert faults(report) == [("marker-leak", "error")]


def test_strings_with_no_field_names_are_refused(paste):
    with pytest.raises(StreamcheckError, match="print the whole deltas"):
        paste('"Hm"\n"</think>"\n"Yes"\nnull\n')
