"""Parts of chunks, as programs print them. Each form here is a library's real one."""

# ruff: noqa: E501 - The printed lines are as long as the libraries make them.

import pytest

from tests.events import (
    CHAT,
    MESSAGE_START,
    MESSAGES,
    REPLY,
    RESPONSES,
    ROLE,
    block,
    block_delta,
    block_stop,
    call,
    chat,
    more,
    reply_of,
)
from tests.sources.pasting import as_sse, calls_of, dumps, faults
from tests.sources.test_pasted import SURROUNDINGS

FORMS = {
    "jq": r"""
{"role":"assistant","content":""}
{"content":"It's "}
{"content":"due."}
{"tool_calls":[{"index":0,"id":"a","function":{"name":"tide","arguments":"{\"port\": "}}]}
{"tool_calls":[{"index":0,"function":{"arguments":"1}"}}]}
{}""",
    "deltas, and calls again by themselves": """
ChoiceDelta(content="It's due.", role='assistant', tool_calls=None)
ChoiceDelta(content=None, tool_calls=[ChoiceDeltaToolCall(index=0, id='a', function=F(arguments='{"port": ', name='tide'))])
ChoiceDeltaToolCall(index=0, id='a', function=F(arguments='{"port": ', name='tide'))
ChoiceDelta(content=None, tool_calls=[ChoiceDeltaToolCall(index=0, id=None, function=F(arguments='1}', name=None))])
ChoiceDeltaToolCall(index=0, id=None, function=F(arguments='1}', name=None))""",
    "deltas or else lists of calls": """
Delta(provider_specific_fields=None, content="It's due.", role='assistant', tool_calls=None)
[ChatCompletionDeltaToolCall(id='a', function=Function(arguments='{"port": ', name='tide'), index=0)]
None
[ChatCompletionDeltaToolCall(id=None, function=Function(arguments='1}', name=None), index=0)]""",
    "LangChain's repr": """
AIMessageChunk(content="It's due.", additional_kwargs={}, id='run-1', tool_call_chunks=[])
AIMessageChunk(content='', id='run-1', tool_calls=[{'name': 'tide', 'args': {}, 'id': 'a'}], tool_call_chunks=[{'name': 'tide', 'args': '{"port": ', 'id': 'a', 'index': 0}])
AIMessageChunk(content='', id='run-1', invalid_tool_calls=[{'name': None, 'args': '1}', 'id': None}], tool_call_chunks=[{'name': None, 'args': '1}', 'id': None, 'index': 0}])
AIMessageChunk(content='', response_metadata={'finish_reason': 'tool_calls'}, id='run-1')""",
    "LangChain's str": """
content="It's due." additional_kwargs={} response_metadata={} id='run-1' tool_call_chunks=[]
content='' additional_kwargs={} id='run-1' tool_call_chunks=[{'name': 'tide', 'args': '{"port": ', 'id': 'a', 'index': 0}]
content='' additional_kwargs={} id='run-1' tool_call_chunks=[{'name': None, 'args': '1}', 'id': None, 'index': 0}]""",
    "LangChain's message in a conversation": """
{'messages': [HumanMessage(content='Tide?'), AIMessage(content="It's due.", response_metadata={'finish_reason': 'tool_calls'}, tool_calls=[{'name': 'tide', 'args': {'port': 1}, 'id': 'a', 'type': 'tool_call'}]), ToolMessage(content='</think>')]}""",
    "pydantic-ai's events": """
PartStartEvent(index=0, part=TextPart(content="It's "))
FinalResultEvent(tool_name=None, tool_call_id=None)
PartDeltaEvent(index=0, delta=TextPartDelta(content_delta='due.'))
PartEndEvent(index=0, part=TextPart(content="It's due."), next_part_kind='tool-call')
PartStartEvent(index=1, part=ToolCallPart(tool_name='tide', args='', tool_call_id='a'))
PartDeltaEvent(index=1, delta=ToolCallPartDelta(args_delta='{"port": ', tool_call_id='a'))
PartDeltaEvent(index=1, delta=ToolCallPartDelta(args_delta='1}', tool_call_id='a'))
FunctionToolCallEvent(part=ToolCallPart(tool_name='tide', args='{"port": 1}', tool_call_id='a'))""",
    "pydantic-ai's response": """
ModelResponse(parts=[TextPart(content="It's due."), ToolCallPart(tool_name='tide', args='{"port": 1}', tool_call_id='a')], timestamp=datetime.datetime(2026, 1, 2, tzinfo=datetime.timezone.utc), finish_reason='tool_call')""",
    "Node": """
{ role: 'assistant', content: `It's ` +
    'due.', refusal: undefined }
{
  tool_calls: [
    {
      index: 0,
      id: 'a',
      function: { name: 'tide', arguments: '{"port": 1}' }
    }
  ]
}
{}""",
    "the AI SDK's parts": """
{ type: 'text-start', id: '0' }
{ type: 'text-delta', id: '0', text: "It's due." }
{ type: 'tool-input-start', id: 'a', toolName: 'tide' }
{ type: 'tool-input-delta', id: 'a', delta: '{"port": ' }
{ type: 'tool-input-delta', id: 'a', delta: '1}' }""",
    "Ollama's message": """
role='assistant' content="It's due." images=None tool_calls=[ToolCall(function=Function(name='tide', arguments={'port': 1}))]""",
    "Java": r"""
AiMessage { text = "It's due." toolExecutionRequests = [ToolExecutionRequest { id = "a", name = "tide", arguments = "{\"port\": 1}" }] }""",
}  # fmt: skip


@pytest.mark.parametrize("form", FORMS)
def test_a_form_in_any_setting(paste, form):
    for name, surround in SURROUNDINGS.items():
        [report] = paste(surround(FORMS[form]))
        assert reply_of(report) == ("", "It's due.", [("tide", {"port": 1})]), name
        assert (faults(report), report.not_understood) == ([], 0), name


@pytest.mark.parametrize("form", FORMS)
def test_a_leak_in_each_form(paste, form):
    [report] = paste(FORMS[form].replace("due.", "due.<|im_end|>"))
    assert faults(report) == [("marker-leak", "error")]


def call_delta(arguments, name=None, call_id=None, index=0):
    function = f"ChoiceDeltaToolCallFunction(arguments={arguments!r}, name={name!r})"
    return f"ChoiceDeltaToolCall(index={index}, id={call_id!r}, function={function})\n"


def test_faults_in_printed_calls(paste):
    first = call_delta("", "f", "a")
    cases = {
        first + call_delta("{}") + call_delta("{}", "g", "b"): ("call-identity", "error"),
        first + call_delta('port": 1}'): ("invalid-arguments", "error"),
        first + call_delta('{"port": 1'): ("invalid-arguments", "warning"),
    }
    for text, expected in cases.items():
        assert faults(paste(text)[0]) == [expected]
    assert faults(paste(call_delta('rt": 1}'))[0]) == []  # It starts inside a call.


def test_fragments_that_a_client_never_joined(paste):
    functions = [{"name": "f", "arguments": ""}, {"name": None, "arguments": "{}"}]
    calls = [{"index": None, "id": "0", "function": function} for function in functions]
    [report] = paste(f"AIMessage(content='', additional_kwargs={ {'tool_calls': calls}!r})")
    assert (calls_of(report), faults(report)) == ([("f", "{}")], [("call-identity", "warning")])


def test_chunks_that_are_printed_with_their_deltas(paste):
    lines = (f"{event!r}\ndelta: {event['choices'][0]['delta']!r}\n" for event in CHAT[:-1])
    [report] = paste("".join(lines))
    assert (reply_of(report), faults(report)) == (REPLY, [])


def test_calls_that_are_printed_in_place_of_their_chunks(paste):
    [report] = paste(f"{ROLE!r}\n{call_delta('{}', 'f', 'a')}{chat('tool_calls')!r}")
    assert (calls_of(report), faults(report)) == ([("f", "{}")], [])


def test_events_of_which_only_a_delta_or_a_name_is_left(paste):
    [report] = paste(
        as_sse([ROLE]) + 'data: {... "delta": {"content": "Hi"} ...}\n' + as_sse([chat("stop")])
    )
    assert (report.choices[0].content, faults(report)) == ("Hi", [])
    [report] = paste("event: message_start\ndata: {...}\n\n" + as_sse(MESSAGES[1:]))
    assert (reply_of(report), faults(report)) == (REPLY, [])


@pytest.mark.parametrize("before", ["", "See:\n"])
def test_an_event_of_an_unknown_shape_is_not_passed(paste, before):
    text = before + as_sse([ROLE, {"token": {"text": "Hi"}}, chat("stop")])
    assert [report.not_understood for report in paste(text)] == [1]


def test_two_runs_of_printed_deltas(paste):
    reports = paste(FORMS["jq"] + FORMS["jq"])
    assert [(report.choices[0].content, faults(report)) for report in reports] == [
        ("It's due.", [])
    ] * 2


def test_lines_that_grep_picked(paste):
    [report] = paste('"content": "a",\n"content": "b",\n"content": "c",\n')
    assert report.choices[0].content == "abc"


def test_what_node_hides_is_not_passed(printed):
    text = "{ role: 'assistant', content: 'Hi', tool_calls: [ { id: 'a', function: [Object] } ] }"
    assert printed(text).startswith("paste: nothing wrong in what was read, but line 1 was not")


@pytest.mark.parametrize(
    "stray",
    ['"delta": {“content”: 1', "x = 1\n<tool_call>{}</tool_call>", 'x {"candidates": [{}]}'],
)
def test_a_line_that_is_not_understood_is_in_the_verdict(paste, printed, stray):
    text = f"{as_sse(CHAT)}```\n{stray}\n```"
    assert [report.not_understood for report in paste(text)] == [1]
    assert "no faults found" not in printed(text)


def test_prose_and_source_code_are_not_evidence(paste):
    code = 'delta = Delta(content=text)\nprint(chunk.choices[0].delta)\nI see no `"tool_calls": []` or <think> tag.'
    [report] = paste(f"{code}\n{as_sse(CHAT)}")
    assert (reply_of(report), report.not_understood) == (REPLY, 0)


@pytest.mark.parametrize(
    ("fragment", "is_closed", "expected"),
    [
        ('port": 1}', True, "error"),
        ('port": 1}', False, "error"),
        ('{"port": 1', True, "warning"),
        ('{"port": 1', False, None),
        ('{"port": tr', False, None),
    ],
)
def test_arguments_in_a_stream_without_its_end(paste, fragment, is_closed, expected):
    events = [MESSAGE_START, block(0, "tool_use", id="a", name="f", input={})]
    events += [block_delta(0, "input_json", fragment), *[block_stop(0)] * is_closed]
    assert dict(faults(paste(as_sse(events))[0])).get("invalid-arguments") == expected


def test_a_gap_may_explain_broken_arguments(paste):
    start, end = as_sse([ROLE, call(arguments='{"a')]), as_sse([more("1}"), chat("tool_calls")])
    assert faults(paste(f"{start}...\n{end}")[0]) == [("invalid-arguments", "warning")]


def test_an_excerpt_that_ends_with_only_reasoning(paste):
    for finish, expected in (("stop", [("misrouted-text", "warning")]), ("length", [])):
        assert faults(paste(as_sse([chat(reasoning=" so 4."), chat(finish)]))[0]) == expected


def test_an_excerpt_with_a_delta_for_the_wrong_block(paste):
    [report] = paste(as_sse([block(2, "text", text=""), block_delta(3, "text", "Hi")]))
    assert any("never opened" in finding.message for finding in report.findings)


def shortened(events, *kept):
    objects = (dumps({key: e[key] for key in ("type", *kept) if key in e}) for e in events)
    return "".join(f"data: {text[:-1]}, ...}}\n\n" for text in objects)


@pytest.mark.parametrize("events", [MESSAGES, RESPONSES], ids=["messages", "responses"])
def test_shortened_events_are_read_as_far_as_they_go(paste, events):
    [report] = paste(shortened(events, "delta"))
    reasoning, content, [(_, arguments)] = reply_of(report)
    assert (reasoning, content, arguments, faults(report)) == (*REPLY[:2], {"port": "A"}, [])


def test_shortened_events_still_show_their_order(paste):
    events = [e for e in RESPONSES if e["type"] != "response.output_item.added"]
    assert ("event-order", "warning") in faults(paste(shortened(events, "delta"))[0])


def test_a_logger_that_truncates_every_event(paste):
    lines = (dumps(chat(content=word))[:-12] for word in ("One", " two", "</think>"))
    [report] = paste("".join(f"data: {line}\n" for line in lines))
    assert (report.choices[0].content, report.not_understood) == ("One two</think>", 3)
