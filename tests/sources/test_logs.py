"""The logs of vLLM and llama.cpp. `tests/engines/slow_server_logs.py` has the real servers'."""

import pytest

from tests.events import ROLE, chat
from tests.sources.pasting import calls_of, dumps, faults, whole

PREFIX = "(APIServer pid=7) INFO 01-02 10:00:00 [logger.py:92] "
CALLS = "".join(
    f'<tool_call>\n{{"name": "{name}", "arguments": {{"a": {n}}}}}\n</tool_call>'
    for n, name in enumerate("fg")
)


def vllm(generated, *deltas, request="x", with_ids=True):
    """The lines for one stream. Since 0.35.0 the token IDs have lines of their own."""
    ids = "output_token_ids: [1], " * with_ids
    response = f"{PREFIX}Generated response chatcmpl-{request}"
    return [
        f"{PREFIX}Received request chatcmpl-{request}: params: SamplingParams(n=1, stop=[]).\n",
        *(
            f"{response} (streaming delta): output: {d!r}, {ids}finish_reason: None\n"
            for d in deltas
        ),
        f"{response} (streaming complete): output: {generated!r}, {ids}finish_reason: x\n",
    ]


@pytest.mark.parametrize("with_ids", [True, False])
def test_a_healthy_stream_in_vllms_log(paste, with_ids):
    deltas = ["[reasoning: It's [a]]", "Ok [tool_calls: {]", '[tool_calls: "a": 0}]']
    lines = vllm(
        f"<think>It's [a]</think>Ok{CALLS}", *deltas, '[tool_calls: {"a": 1}]', with_ids=with_ids
    )
    [report] = paste("".join(lines))
    assert (report.choices[0].reasoning, report.choices[0].content) == ("It's [a]", "Ok")
    assert calls_of(report) == [("f", '{"a": 0}'), ("g", '{"a": 1}')]
    assert (report.findings, report.not_understood, report.token_ids) == ([], 0, "inferred")


def test_vllms_deltas_are_compared_with_the_complete_text(paste):
    lost = vllm("<think>Five.</think>Yes", "[reasoning: Fi]", "Yes")
    dropped = vllm(
        f"<think>Hm</think>{CALLS}", "[reasoning: Hm]", '[tool_calls: {"a": 1}]', request="y"
    )
    reports = paste("".join(line for pair in zip(lost, dropped, strict=True) for line in pair))
    assert list(map(faults, reports)) == [[("lost-text", "error")], [("lost-call", "error")]]


def test_a_log_that_is_incomplete_raises_no_alarm(paste):
    generated, deltas = (
        "<think>One two</think>Three",
        ["[reasoning: One]", "[reasoning:  two]", "Three"],
    )
    for lines in (vllm(generated, *deltas)[2:], vllm(generated[:9], *deltas)):
        assert {rule for rule, _ in faults(paste("".join(lines))[0])} <= {"aborted"}


def test_vllm_without_its_deltas_gives_plain_output(paste):
    [report] = paste("".join(vllm(CALLS.replace("1}}", "1}"))))
    assert faults(report) == [("invalid-arguments", "error")]


def test_a_non_streamed_reply_in_vllms_log(paste):
    line = PREFIX + "Generated response chatcmpl-x: output: {!r}, finish_reason: tool_calls"
    [report] = paste(line.format('[tool_calls: f({"a": "(b), c"}), g({})]'))
    assert (calls_of(report), faults(report)) == ([("f", '{"a": "(b), c"}'), ("g", "{}")], [])
    assert faults(paste(line.format("Content hides the calls."))[0]) == []


def task(number, *tokens):
    slot = f"0.00.305.735 D slot process_toke: id  3 | task {number} | "
    lines = [
        f"{slot}n_decoded = {n}, n_remaining = -1, next token:   {n} '{token}'\n"
        f"0.00.305.736 D Grammar still awaiting trigger after token {n} (`{token}`)\n"
        for n, token in enumerate(tokens, 1)
    ]
    return [f"{slot}processing task\n", *lines, f"{slot}stopped by EOS\n"]


def chunks(*events):
    prefix = "0.00.306.072 D srv    operator(): http: streamed chunk: data: "
    return [f"{prefix}{dumps(event)}\n\n\n" for event in events]


TOKENS = ("<think>", "\nIt", "'", 's {"', ".\n", "</think>", "\n\n", "Yes")
REASONING = "It's {\"."


@pytest.mark.parametrize(("sent", "expected"), [(REASONING, []), ("It", [("lost-text", "error")])])
def test_llama_cpps_chunks_are_compared_with_its_tokens(paste, sent, expected):
    stream = chunks(ROLE, chat(reasoning=sent), chat(content="Yes"), chat("stop"))
    message = whole("Yes", reasoning=sent)["choices"][0]["message"]
    parsed = f"0.00.385.362 D Parsed message: {dumps(message)}\n"
    response = (
        f"0.00.385.587 D srv  log_server_r: response: {dumps(whole('Yes', reasoning=sent))}\n"
    )
    lines = [*task(0, *TOKENS), *stream, parsed, *task(9, *TOKENS), parsed, response]
    reports = paste("".join(lines))
    assert [(faults(r), r.token_ids, r.not_understood) for r in reports] == [
        (expected, "inferred", 0)
    ] * 2


def test_tasks_that_ran_together_are_not_paired_with_streams(paste):
    together = [
        line for pair in zip(task(0, "a", "b"), task(1, "c", "d"), strict=True) for line in pair
    ]
    [report] = paste("".join(together + chunks(ROLE, chat(content="ab"), chat("stop"))))
    assert (faults(report), report.token_ids) == ([], None)


def test_tokens_alone_are_plain_output(paste):
    [report] = paste("".join(task(0, *TOKENS)))
    assert (report.choices[0].reasoning, report.choices[0].content) == (REASONING, "Yes")
