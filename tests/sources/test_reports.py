"""Whole bug reports: evidence of several kinds, in code blocks, between the reporter's words."""

import pytest

from streamcheck import StreamcheckError, load
from streamcheck.detect.server import detect_server
from tests.events import ROLE, chat
from tests.sources.pasting import as_sse, calls_of, dumps, faults, whole

CALL = '<tool_call>\n{"name": "tide", "arguments": {"port": "A"}}\n</tool_call>'
STOP = {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
HEALTHY = as_sse([ROLE, chat(content="At"), chat(content=" noon."), STOP]) + "data: [DONE]\n"
CURL = (
    "$ curl localhost:8000/v1/chat/completions \\\n"
    """  -d '{"model": "m",\n "messages": [{"role": "user", "content": "When?"}]}'\n"""
)


def blocks(*texts):
    return "".join(f"And then this:\n```\n{text}\n```\n" for text in texts)


def fragment(arguments, **first):
    function = {"arguments": arguments, **({"name": "tide"} if first else {})}
    return {"choices": [{"delta": {"tool_calls": [{"index": 0, "function": function, **first}]}}]}


def test_a_stream_that_is_shown_in_two_blocks_may_lack_its_middle(paste):
    start, end = [ROLE, fragment('{"port": ', id="a", type="function")], [fragment("}"), STOP]
    [together] = paste(blocks(as_sse(start + end), "some settings"))
    assert ("invalid-arguments", "error") in faults(together)
    [apart] = paste(blocks(as_sse(start), as_sse(end)))
    assert ("invalid-arguments", "warning") in faults(apart)


def test_the_expected_stream_is_not_joined_to_the_actual_one_that_has_its_id(paste):
    def shown(*texts):
        return as_sse([{**e, "id": "c1"} for e in (ROLE, *(chat(content=t) for t in texts))])

    reports = paste(blocks(shown("At", " no"), shown("At", " noon.")))
    assert [each.choices[0].content for each in reports] == ["At no", "At noon."]


def test_the_models_output_is_checked_beside_a_reply(paste):
    reply, output = paste(blocks(dumps(whole("Fine.")), CALL.replace("}}", "}")))
    assert (faults(reply), reply.not_understood) == ([], 0)
    assert faults(output) == [("invalid-arguments", "error")]


@pytest.mark.parametrize(
    "other",
    [
        "<|im_start|>user\nWhen?<|im_end|>\n<|im_start|>assistant\n",
        "{%- if tools %}<tool_call>\n{{ name }}</tool_call>",
        "{{- if .Tools }}<tool_call>\n{{ .Name }}</tool_call>",
        f'text = """\n{CALL}\n"""',
    ],
)
def test_a_prompt_a_template_or_code_beside_a_reply_is_no_output(paste, other):
    [report] = paste(blocks(dumps(whole("Fine.")), other))
    assert report.choices[0].content == "Fine."


@pytest.mark.parametrize(
    "line",
    [
        'content: "Hm.</think>At noon."',
        "ERROR 01-02 10:00:00 [parser.py:9] Error trying to handle streaming tool call.",
        "ChoiceDeltaToolCall(index=0, id=None, function=ChoiceDeltaToolCallFunction(argum",
    ],
)
def test_unread_evidence_beside_a_healthy_stream_is_in_the_verdict(printed, line):
    assert "no faults found" in printed(f"{HEALTHY}\nIs `ChoiceDelta(role=…)` right?\n")
    assert "but line 11 was not fully understood" in printed(f"{HEALTHY}\n{line}\n")


def test_a_line_that_is_truncated_before_any_field_is_in_the_verdict(printed):
    lines = [f"10:00:0{n} got TextPartDelta(content_delta='a')" for n in range(4)]
    assert "line 4 was not fully understood" in printed("\n".join(lines)[:-25])


def test_unread_evidence_beside_plain_output_is_in_the_verdict(paste, printed):
    text = blocks(CALL, 'data: {"choices": [{"del')
    assert "qwen3 family, but line 9 was not fully understood" in printed(text)
    assert paste(text)[0].not_understood == 1
    assert paste(blocks(CALL, "pip install vllm"))[0].not_understood == 0


@pytest.mark.parametrize(
    "text",
    ['{"role": "assistant", "content": "At noon."}', "ChoiceDelta(content='a', role=None)\n" * 3],
)
def test_a_healthy_part_does_not_clear_the_whole_reply(printed, text):
    assert "nothing wrong in the parts that are shown" in printed(text)


def test_langchains_chunks_are_one_stream_when_printed_with_no_class_name(paste):
    def shown(text, run, metadata="{}"):
        return f"content={text!r} additional_kwargs={{}} response_metadata={metadata} id='{run}'\n"

    end = "{'finish_reason': 'stop'}"
    [report] = paste(shown("At", "run-1") + shown(" noon.", "run-1") + shown("", "run-1", end))
    assert (report.choices[0].content, faults(report)) == ("At noon.", [])
    replies = paste(shown("At noon.", "run-1", end) + shown("At six.", "run-2", end))
    assert [each.choices[0].content for each in replies] == ["At noon.", "At six."]


def test_content_blocks_are_a_reply_even_beside_bare_markup(paste):
    reply, output = paste(blocks(dumps({"content": [{"type": "text", "text": CALL}]}), CALL))
    assert (faults(reply), faults(output)) == ([("not-separated", "warning")], [])


def test_spaces_that_a_web_page_made_non_breaking_do_not_break_the_arguments(paste):
    call = """ToolCall(id='a', function=Function(name='tide', arguments='{"port": "A"}'))"""
    [report] = paste(call.replace(" ", "\xa0"))
    assert calls_of(report) == [("tide", '{"port": "A"}')]
    [report] = paste(call.replace('": ', '":\xa0'))  # The model wrote this one.
    assert faults(report) == [("invalid-arguments", "error")]


@pytest.mark.parametrize(("number", "is_suspect"), [(0, True), (2, True), (3, False), (40, False)])
def test_the_numbers_of_responses_events_show_that_the_start_was_left_out(
    paste, number, is_suspect
):
    delta = {"type": "response.output_text.delta", "item_id": "m", "delta": "a"}
    [report] = paste(as_sse([{**delta, "sequence_number": number + n} for n in range(2)]))
    assert (("event-order", "warning") in faults(report)) == is_suspect


def test_the_items_of_sglangs_parsers_are_deltas(paste):
    [report] = paste(
        "ToolCallItem(tool_index=0, name='tide', parameters='')\n"
        "ToolCallItem(tool_index=0, name=None, parameters='{\"port\": 1}')\n"
        "ToolCallItem(tool_index=1, name='wind', parameters='{}')\n"
    )
    assert calls_of(report) == [("tide", '{"port": 1}'), ("wind", "{}")]
    assert faults(report) == []


@pytest.mark.parametrize(
    "text",
    [
        "reasoning : 'Hm.'   <- fine\ncontent   : 'At noon.'  # also fine\n",
        "- message.reasoning_content: Hm.\n- choices[0].message.content: At noon.\n",
        "thinking: Hm.\nresponse: At noon.\ndone_reason: stop\n",
        "$ ollama run m\n>>> When?\nThinking...\nHm.\n...done thinking.\n\nAt noon.\n",
    ],
)
def test_labelled_text_is_read_however_it_is_laid_out(paste, text):
    [report] = paste(text)
    assert (report.choices[0].reasoning, report.choices[0].content) == ("Hm.", "At noon.")


@pytest.mark.parametrize(
    "text",
    [
        CURL + "<think>Hm.</think>At noon.",
        "&lt;think&gt;Hm.&lt;/think&gt;At noon.",
        r"\<think\>Hm.\</think\>At noon.",
        "<think>Hm.</think>At noon.\n```\n{%- if tools %}<tool_call>\n```\nis my template.",
    ],
)
def test_plain_output_is_read_without_what_surrounds_or_escapes_it(paste, text):
    [report] = paste(text)
    assert (report.choices[0].reasoning, report.choices[0].content) == ("Hm.", "At noon.")


@pytest.mark.parametrize(
    ("call", "finding"),
    [
        ('call:tide{port:<|"|>A<|"|>}', ("lost-call", "error")),
        ('call:tide{port:<|"|>A}', ("invalid-arguments", "error")),
        ('{"name": "tide", "arguments": {}}}', ("invalid-arguments", "error")),
    ],
)
def test_the_call_in_ollamas_warning_is_judged_and_is_no_content(paste, call, finding):
    [report] = paste(
        'time=2026-01-02T10:00:00Z level=WARN msg="gemma4 tool call parsing failed" '
        f'error="bad character" content={dumps(call)}\n'
    )
    assert faults(report) == [("aborted", "error"), finding]


@pytest.mark.parametrize(
    "text",
    [
        "Error validating args {\"port\": } for tool 'tide': Expecting value\n\nThanks!",
        "Failed to parse arguments: syntax error; last read: '{\"port\": }'; expected\n\nThanks!",
        "I get `error parsing tool call: raw='{\"port\": }'` each time. Thanks!",
    ],
)
def test_an_error_ends_before_the_reporters_own_words(paste, text):
    [report] = paste(text)
    assert faults(report) == [("aborted", "error"), ("invalid-arguments", "error")]
    assert not any("Thanks" in finding.message for finding in report.findings)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (CURL, "no reply follows it"),
        (CURL + "Internal Server Error", "what follows it is no chunk or reply"),
        ('{\n "choices": [],\n "usage": {"total_tokens": 3}\n}', "with no choices"),
        ('at noon.",\n   "role": "assistant"\n  }\n', "starts inside a reply's text"),
        ("parser.py:12] delta_text: </tool_call>\nparser.py:13] delta_token_ids: [7]", "debug log"),
        ("ResponseError: invalid character ']' after object key", "does not quote"),
    ],
)
def test_what_cannot_be_judged_is_named(paste, text, reason):
    with pytest.raises(StreamcheckError, match=reason):
        paste(text)


@pytest.mark.parametrize(
    ("remarks", "server"),
    [
        ("```\nvllm serve some/model --max-model-len 4096\n```", "vLLM"),
        ("$ ./llama-server -m model.gguf", "llama.cpp"),
        ("It works on vLLM, but not here.", None),
        ("Both `vllm serve m` and `ollama run m` do it.", None),
    ],
)
def test_a_pasted_command_line_names_the_server(tmp_path, remarks, server):
    (tmp_path / "report").write_text(f"{remarks}\n\n```\n{HEALTHY}```\n")
    assert detect_server(load(tmp_path / "report")).name == server
