"""`check` on a model's own text, and on files that have nothing to check."""

import pytest

import streamcheck
from streamcheck import StreamcheckError
from streamcheck.detect.well_formed import read_markup
from streamcheck.sources.prompts import split_off_prompt
from streamcheck_parsers.writing import Call, write_prompt, write_reply
from tests.sources.pasting import calls_of, dumps, faults
from tests.streams import FAMILIES

CALL = '<tool_call>\n{"name": "tide", "arguments": {"port": "A"}}\n</tool_call>'
XML = "<tool_call>\n<function=tide>\n<parameter=port>\nA\n</parameter>\n</function>\n</tool_call>"
OUTPUT = f"<think>\nAsk.\n</think>\n\n{CALL}"


@pytest.mark.parametrize("family", list(FAMILIES), ids=lambda family: family.name)
def test_what_a_family_writes_is_well_formed_and_follows_its_prompt(family):
    thinks = bool(family.reasoning) and family.thinking_on_suffix is not None
    prompt = write_prompt(family, "Hi", thinks=thinks)
    for call_format in family.calls[:1]:
        calls = [Call("tide", {"port": "A"})]
        whole = write_reply(family, call_format, "Ask." if thinks else None, "", calls)
        reading = read_markup(whole, family, prompt, {})
        assert ([call.name for call in reading.calls], reading.flaws) == (["tide"], [])
    if prompt.startswith(("<", "[", "]")):  # Nothing shows where a prompt of plain words starts.
        assert split_off_prompt(f"{prompt}Yes.", FAMILIES) == (prompt, "Yes.")


@pytest.mark.parametrize(
    "text",
    [
        OUTPUT,
        f"The model wrote this, with <think> in it:\n\n```\n{OUTPUT}\n```\nWhy?",
        f"output = {OUTPUT!r}\n",
        dumps(OUTPUT),
        dumps(OUTPUT)[1:-1],
        f"INFO up\nDEBUG 01-02 10:00:00 [a.py:1] model_output: {OUTPUT}\nINFO down",
        f"<|im_start|>user\nSay </think><|im_end|>\n<|im_start|>assistant\n{OUTPUT}<|im_end|>",
    ],
    ids=range(7),
)
def test_a_known_familys_markup_needs_no_option(paste, text):
    [report] = paste(text)
    assert (report.family, report.choices[0].reasoning, report.choices[0].content) == (
        "qwen3",
        "Ask.",
        "",
    )
    assert (calls_of(report), report.findings) == ([("tide", '{"port": "A"}')], [])


def test_the_prompt_says_where_the_reasoning_is(paste):
    turns = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\nOk<|im_end|>\n"
    prompt = f"{turns}<|im_start|>tool\n4<|im_end|>\n<|im_start|>assistant\n"
    [report] = paste(f"{prompt}<think>\nHm</think>Yes", raw=True)
    assert (report.choices[0].reasoning, report.choices[0].content) == ("Hm", "Yes")
    [report] = paste(f"{prompt}<think>\n\n</think>\n\nHm</think>Yes", raw=True)
    assert faults(report) == [("marker-leak", "warning")]
    with pytest.raises(StreamcheckError, match="a prompt with no output"):
        paste(prompt, raw=True)


@pytest.mark.parametrize(
    ("text", "rule", "words"),
    [
        (CALL.replace('"A"', "A"), "invalid-arguments", "are not JSON from"),
        (CALL.replace("}}", "}"), "invalid-arguments", "is not valid JSON"),
        (CALL.replace("}}", "}}}"), "invalid-arguments", "after the end of its JSON"),
        (XML.replace("</parameter>", ""), "invalid-arguments", ""),
        (CALL.removesuffix("</tool_call>"), "lost-call", "is never closed"),
        (XML.removeprefix("<tool_call>"), "lost-call", "has no <tool_call> before it"),
        ('<tool_call>\n{"na', "lost-call", "ends inside the markup"),
        ("<think>Hm", "misrouted-text", "never closed with </think>"),
        (f"<think>Hm\n{CALL}", "misrouted-text", "starts before </think>"),
        ("<think>Hm</think>Yes</think>", "marker-leak", "has no function"),
        ("analysisWe add.assistantfinalFour", "marker-leak", "special tokens are skipped"),
    ],
)
def test_malformed_markup(paste, text, rule, words):
    [finding] = paste(text)[0].findings
    assert (finding.rule, words in finding.message) == (rule, True)


def test_the_request_gives_the_schemas(tmp_path):
    (tmp_path / "output").write_text(CALL)
    schema = {"type": "object", "properties": {"port": {"type": "integer"}}}
    request = {"tools": [{"type": "function", "function": {"name": "tide", "parameters": schema}}]}
    report = streamcheck.check(streamcheck.load(tmp_path / "output", request=request, raw=True))
    assert [finding.rule for finding in report.findings] == ["wrong-arguments"]


def test_the_parsers_of_each_server_are_named(printed):
    text = printed(f"<think>Hm</think>{XML}")
    assert text.startswith("paste: well-formed output of the qwen3 family")
    assert (
        "vLLM --reasoning-parser qwen3 --enable-auto-tool-choice --tool-call-parser qwen3_xml"
        in text
    )
    assert "SGLang --reasoning-parser qwen3 --tool-call-parser qwen3_coder" in text
    assert "Ollama PARSER qwen3-coder" in text


@pytest.mark.parametrize(
    ("text", "why"),
    [("Hello", "it has no markup"), ("<|go_call|>f()", "its markup is in no known")],
)
def test_text_that_cannot_be_judged_is_not_passed(printed, text, why):
    assert printed(text, "--raw").startswith(f"paste: not checked, as {why}")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            'data: {"candidates": [{"content": {"parts": [{"text": "Hi"}], "role": "model"}}]}\n\n',
            "Gemini",
        ),
        ("{'contentBlockDelta': {'delta': {'text': 'Hi'}, 'contentBlockIndex': 0}}", "Bedrock"),
        ('{"output": {"message": {"role": "assistant", "content": [{"text": "Hi"}]}}}', "Bedrock"),
        ("\0\0\0\x9f\x0b:event-type\x07\0\x11contentBlockDelta", "Bedrock"),
        (
            'data: {"type": "content-delta", "delta": {"message": {"content": {"text": "A"}}}}',
            "Cohere",
        ),
        ('{"is_finished": false, "event_type": "text-generation", "text": "Hi"}', "Cohere"),
        (
            'data: {"object": "thread.message.delta", "delta": {}}\n\ndata: [DONE]\n\n',
            "Assistants",
        ),
        ("""curl localhost -d '{"model": "m", "messages": []}'""", "curl command, and no reply"),
        ("{% for m in messages %}<think>\n{{ m }}</think>{% endfor %}", "chat template"),
        ("XML syntax error on line 4: element <function> closed by </parameter>", "does not quote"),
        ('Traceback (most recent call last):\n  File "a.py"\nKeyError: 1', "stack trace"),
        ("<html><h1>502 Bad Gateway</h1></html>", "web page"),
        ("import openai\nprint(chunk.choices[0].delta)", "source code"),
        ("My model never closes the <think> tag, or `</think>`.", "pass --raw"),
    ],
)
def test_anything_else_is_named(paste, text, words):
    with pytest.raises(StreamcheckError, match=words):
        paste(text)
