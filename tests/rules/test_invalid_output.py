"""`invalid-output`: each way to ask for JSON, and the replies that need not be JSON."""

import json

import pytest

from streamcheck import check
from streamcheck.wire import DIALECTS
from tests.events import (
    CREATED,
    MESSAGE_START,
    ROLE,
    block,
    block_stop,
    call,
    chat,
    item,
    message_end,
    response_end,
    saved,
    text_item,
)
from tests.streams import found

SCHEMA = {"type": "object", "properties": {"depth": {"type": "integer"}}, "required": ["depth"]}
FORMAT = {"type": "json_schema", "schema": SCHEMA}
ANY_JSON = {"response_format": {"type": "json_object"}}
RIGHT, WRONG_TYPE = '{"depth": 4}', '{"depth": "four"}'
ERROR = [("invalid-output", "error", 2)]


def answered(content, request, finish="stop", **choice):
    return check(saved(ROLE, chat(content=content), chat(finish, choice=choice), request=request))


@pytest.mark.parametrize(
    ("dialect", "body"),
    [
        ("chat", {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}}),
        ("chat", {"response_format": FORMAT}),
        ("chat", {"response_format": {"type": "json_object", "schema": SCHEMA}}),
        ("chat", {"response_format": {"type": "json", "value": SCHEMA}}),
        ("chat", {"structured_outputs": {"json": SCHEMA}}),
        ("chat", {"structured_outputs": {"json": json.dumps(SCHEMA)}}),
        ("chat", {"guided_json": SCHEMA}),
        ("chat", {"nvext": {"guided_json": SCHEMA}}),
        ("chat", {"json_schema": SCHEMA, **ANY_JSON}),
        ("completions", {"json_schema": json.dumps(SCHEMA)}),
        ("responses", {"text": {"format": FORMAT}}),
        ("messages", {"output_config": {"format": FORMAT}}),
        ("messages", {"output_format": FORMAT}),
        ("ollama", {"format": SCHEMA}),
    ],
)
def test_each_way_to_give_a_schema(dialect, body):
    request = DIALECTS[dialect].as_chat(body)
    assert answered(f"\n{RIGHT}\n", request).findings == []
    assert found(answered(WRONG_TYPE, request)) == ERROR


@pytest.mark.parametrize(
    ("dialect", "body", "asks"),
    [
        ("chat", ANY_JSON, True),
        ("chat", {"structured_outputs": {"json_object": True}}, True),
        ("responses", {"text": {"format": {"type": "json_object"}}}, True),
        ("ollama", {"format": "json"}, True),
        ("chat", {"response_format": {"type": "text"}}, False),
        ("chat", {"response_format": {"type": "structural_tag", "schema": SCHEMA}}, False),
        ("chat", {"structured_outputs": {"regex": "F.*", "json": None}}, False),
        ("responses", {"text": {"format": {"type": "text"}}}, False),
        ("messages", {"output_config": {"effort": "low", "format": None}}, False),
        ("ollama", {"format": ""}, False),
    ],
)
def test_only_a_request_for_json_needs_json(dialect, body, asks):
    assert found(answered("Four.", DIALECTS[dialect].as_chat(body))) == (ERROR if asks else [])


@pytest.mark.parametrize(
    ("content", "choice", "words"),
    [
        (f"```json\n{RIGHT}\n```", {}, "is in a Markdown code block"),
        (f"{RIGHT} Done.", {}, 'has "Done." after its end'),
        ('{"depth": NaN}', {}, "NaN is not JSON"),
        ('{"depth": ', {"stop_reason": "4"}, "a stop string truncated it"),
        (" ", {}, "there is no content"),
    ],
)
def test_the_message_says_what_is_wrong(content, choice, words):
    [finding] = answered(content, ANY_JSON, **choice).findings
    assert (finding.rule, finding.severity) == ("invalid-output", "error")
    assert words in finding.message


@pytest.mark.parametrize(
    "events",
    [
        [chat(content='{"depth":'), chat("length")],
        [chat(content='{"depth":'), chat("content_filter")],
        [chat(content='{"depth":'), chat("repetition")],
        [chat(refusal="No."), chat("stop")],
    ],
)
def test_a_reply_that_is_not_the_whole_answer_is_skipped(events):
    report = check(saved(ROLE, *events, request=ANY_JSON))
    assert found(report) == []
    assert "invalid-output" in {skip.rule for skip in report.skipped}


def text_block(index, text):
    return block(index, "text", text=text), block_stop(index)


@pytest.mark.parametrize(("answer", "rules"), [(RIGHT, []), ("Four.", ["invalid-output"])])
def test_only_the_final_answer_must_be_json(answer, rules):
    search = block(1, "server_tool_use", id="s", name="web_search"), block_stop(1)
    searched = MESSAGE_START, *text_block(0, "Looking."), *search, *text_block(2, answer)
    remark = item(0, text_item("Looking.") | {"phase": "commentary"}, "Looking.")
    final = item(1, text_item(answer) | {"id": "m2", "phase": "final_answer"}, answer)
    for events in ([*searched, *message_end()], [CREATED, *remark, *final, response_end()]):
        assert [each[0] for each in found(check(saved(*events, request=ANY_JSON)))] == rules


def test_a_call_comes_before_the_json():
    events = ROLE, chat(content="Looking."), call(), chat("tool_calls")
    assert check(saved(*events, request=ANY_JSON)).findings == []


@pytest.mark.parametrize(("content", "errors"), [(" 4}", []), (RIGHT, []), (" 4", ERROR)])
def test_the_content_may_continue_a_prefill(content, errors):
    prefill = {"role": "assistant", "content": '{"depth":'}
    assert found(answered(content, {"response_format": FORMAT, "messages": [prefill]})) == errors


def test_a_schema_that_is_not_strict_gets_a_warning():
    lenient = {"type": "json_schema", "json_schema": {"schema": SCHEMA, "strict": False}}
    report = answered(WRONG_TYPE, {"response_format": lenient})
    assert found(report) == [("invalid-output", "warning", 2)]
