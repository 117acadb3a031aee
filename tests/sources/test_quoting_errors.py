"""Errors that quote the model's output: was that malformed, or did the parser fail on it?"""

import pytest

from tests.events import ROLE, chat
from tests.sources.pasting import as_sse, dumps, faults

ARGUMENT_ERRORS = {
    "Ollama": "error parsing tool call: raw='{}', err=invalid character",
    "AI SDK": "Invalid input for tool tide: JSON parsing\nfailed: Text: {}.\nError message: Bad",
    "LangChain": "Function tide arguments:\n\n{}\n\nare not valid JSON. Received JSONDecodeError",
    "Agents SDK": "ModelBehaviorError: Invalid JSON input for tool tide: {}",
    "any other": "Could not decode the tool's arguments: {}",
}
OUTPUT_ERRORS = {
    "llama.cpp": "Failed to parse input at pos 12: {}",
    "llama.cpp's diff": "Invalid diff: 'abc' not found at start of '{}'",
    "LM Studio": "Failed to parse tool call: Unexpected end.\nModel Output: {}",
    "any other": "Failed to parse tool call details from: {}",
}
SETTINGS = {
    "alone": lambda text: text,
    "an error's body": lambda text: dumps({"error": {"code": 500, "message": text}}),
    "a client's exception": lambda text: f"APIError: Error code: 500 - { {'error': text}!r}",
    "a log": lambda text: f"INFO ready\nERROR 10-13 23:15:09 [a.py:1] {text}\nINFO done",
    "logfmt": lambda text: f"time=2026-01-02T10:00:00Z level=WARN error={dumps(text)} code=1",
    "Markdown": lambda text: f"I get\n```\n{text}\n```\nevery time, and then\n```\n{text}\n```",
    "the end of a stream": lambda text: as_sse([ROLE, chat(content="Hi"), {"error": text}]),
}
CALL = '<tool_call>\n{"name": "tide", "arguments": {"port": "A"}}\n</tool_call>'


def verdict(paste, text):
    [report] = paste(text)
    [finding] = [finding for finding in report.findings if finding.rule != "aborted"]
    return finding


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("error", ARGUMENT_ERRORS)
def test_quoted_arguments(paste, error, setting):
    def judged(arguments):
        return verdict(paste, SETTINGS[setting](ARGUMENT_ERRORS[error].format(arguments)))

    broken, valid = judged('{"port": "A"}]'), judged('{"port": "A\\n"}')
    assert (broken.rule, broken.severity) == ("invalid-arguments", "error")
    assert 'have "]" after their end' in broken.message
    assert (valid.rule, valid.severity) == ("lost-call", "error")
    assert "the parser failed on valid output" in valid.message


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("error", OUTPUT_ERRORS)
def test_quoted_output(paste, error, setting):
    def judged(output):
        return verdict(paste, SETTINGS[setting](OUTPUT_ERRORS[error].format(output))).message

    assert "call to tide is well formed, so the parser failed" in judged(CALL)
    assert "the model's output is malformed" in judged(CALL.replace("}}", "}"))
    assert "the model's output is malformed" in judged(CALL.replace('"A"', "A"))


@pytest.mark.parametrize(
    ("text", "rule", "words"),
    [
        (
            "Failed to parse tool call arguments as JSON: missing closing quote; last read: '\"Br'",
            "invalid-arguments",
            'stop being JSON at "Br:',
        ),
        (
            'Failed to parse JSON part: {"name": "f", "arguments": {}, JSON parse error: Expecting',
            "invalid-arguments",
            "the quoted call is incomplete",
        ),
        ('unexpected tokens remaining in message header: Some("to=f")', "lost-call", "header"),
        ("Invalid json output: Sure!\nFor troubleshooting, visit", "invalid-output", ": Sure!"),
        (
            r"Invalid JSON [type=json_invalid, input_value='<think>\nHm...1}', input_type=str]",
            "invalid-output",
            "the server needs a parser",
        ),
        (
            """Invalid JSON [type=json_invalid, input_value='{"a": "b...1}', input_type=str]""",
            "invalid-output",
            "cannot be judged",
        ),
    ],
)
def test_errors_that_quote_something_else(paste, text, rule, words):
    finding = verdict(paste, text)
    assert (finding.rule, words in finding.message) == (rule, True)


def test_groq_has_the_output_beside_its_message(paste):
    error = {"message": "Failed to call a function.", "failed_generation": CALL}
    for text in (dumps({"error": error}), f"BadRequestError: 400 { {'error': error, 'id': 1}!r}"):
        assert "is well formed" in verdict(paste, text).message


def test_ollamas_trace_has_the_call_without_its_section(paste):
    raw = r"\n<function=sh>\n<parameter=run>\na && b\n</parameter>\n</function>\n"
    text = f'level=TRACE msg="qwen events parsed" events="[{{raw:{raw}}}]" state=0 acc=""'
    assert "call to sh is well formed" in verdict(paste, text).message


@pytest.mark.parametrize(
    "text",
    [
        "Failed to parse input at pos 0: <tool_call>\n<function=f>\n<parameter=a>\n(...)\n",
        'error parsing tool call: raw=\'{"port": "Br...\', err=unexpected end',
        "Failed to parse input at pos 0: <|act|>f()",
    ],
)
def test_what_cannot_be_judged_blames_nobody(paste, text):
    assert faults(paste(text)[0]) == [("aborted", "error")]


def test_a_key_near_an_error_is_not_shown(paste):
    text = f"Failed to parse input at pos 0: {CALL}\ncurl -H 'Authorization: Bearer abcdef123456'"
    assert "abcdef" not in repr(paste(text))
    assert "abcdef" not in repr(paste(text.partition(": ")[2]))
