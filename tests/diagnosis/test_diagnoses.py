"""Each cause has a stream that shows it. tests/engines/test_fixes.py applies the fixes."""

import json
import shlex

import pytest
from msgspec.structs import replace

import streamcheck
from streamcheck.analysis.session import Session
from streamcheck.detect.server import detect_server
from streamcheck.model.cause import Cause
from streamcheck.model.request import Request
from streamcheck.model.stream import Ending
from streamcheck.sources.samples import SAMPLES
from streamcheck.wire import DIALECTS
from tests.rules.test_rules import FAULTY, HEALTHY, TIDE
from tests.streams import WITH_TOOLS, calling, end, read_saved, row, sse, stream, thinking

UNPARSED = "<think>\nHm.\n</think>\n\nFive."
NO_THINKING_PROMPT = ("<|im_start|>", "assistant\n", "<think>", "\n\n", "</think>", "\n\n")
THINKING_OFF = {"chat_template_kwargs": {"enable_thinking": False}}
LEAKED_TURN = {"role": "assistant", "reasoning": "Hm", "content": ".\n</think>\n\nFive."}
CALL_TOKENS = ["<tool_call>", TIDE[len("<tool_call>") : -len("</tool_call>")], "</tool_call>"]
USER = {"role": "user", "content": "Hi"}


def saved(content, request=None, *, finish="stop", calls=None, **fields):
    """A stream with no tokens. `fields` go into each chunk, as a server's fingerprint does."""
    deltas = [{"role": "assistant"}, {"content": content, "tool_calls": calls}]
    chunks = [{**fields, "choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks += [{"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}] * bool(finish)
    built = read_saved(sse(*chunks, *["[DONE]"] * bool(finish)), "test")
    return built if request is None else replace(built, request=Request(request))


def pasted(text):
    return read_saved(text.encode(), "test")


def with_twin(source, **message):
    reply = {"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
    twin = DIALECTS["chat"].decode_reply(json.dumps(reply).encode())
    return replace(source, twin=twin, request=source.request.with_fields(temperature=0))


def broken_call(**options):
    function = {"name": "get_tide", "arguments": '{"port": Brest}'}
    call = {"index": 0, "id": "a", "type": "function", "function": function}
    return saved("", WITH_TOOLS, finish="tool_calls", calls=[call], **options)


def unparsed_reasoning(**options):
    rows = [row([text], c=text) for text in ("<think>", "\nHm.\n", "</think>", "\n\nFive.")]
    return stream(*rows, end(), **options)


def swallowed_call(**options):
    rows = [row([text]) for text in CALL_TOKENS]
    return stream(*thinking(), *rows, end(), request=WITH_TOOLS, **options)


def diagnoses(source):
    return Session().analyse(source).diagnoses


def fixes(source):
    return [str(fix.text) for fix in diagnoses(source)[0].fixes]


CAUSES = {
    Cause.PARSER: ("parser", stream(row("One", c="One"), row(" two"), row("!", c="!"), end())),
    Cause.HOLD_BACK: ("parser", streamcheck.load("stop-leak")),
    Cause.SHARED_STEP: (
        "parser",
        stream(row("<think>"), row("Hm", r="Hm"), row(" so¦</think>¦Five", c="Five"), end()),
    ),
    Cause.TEXT_AFTER_CALL: (
        "parser",
        stream(*calling('{"port": "Vigo"}'), row("Done."), end("tool_calls"), request=WITH_TOOLS),
    ),
    Cause.ALL_AS_REASONING: (
        "parser",
        stream(row("Five.", r="Five."), end(), prompt=NO_THINKING_PROMPT, request=THINKING_OFF),
    ),
    Cause.CALL_IN_REASONING: (
        "parser",
        stream(row("<think>"), *(row([t], r=t) for t in CALL_TOKENS), end(), request=WITH_TOOLS),
    ),
    Cause.CLIENT: ("client", pasted('OutputParserException: Invalid json output: {"port": 1}')),
    Cause.NO_REASONING_PARSER: ("server-config", unparsed_reasoning()),
    Cause.NO_TOOL_PARSER: ("server-config", saved(TIDE, WITH_TOOLS)),
    Cause.WRONG_TOOL_PARSER: ("server-config", swallowed_call()),
    Cause.UNPARSED_MARKUP: ("server-config", saved("<reasoning>Hm.</reasoning>Five.", {})),
    Cause.MODEL: (
        "model",
        stream(*calling('{"port": 5}'), end("tool_calls"), request=WITH_TOOLS),
    ),
    Cause.MODEL_OR_PARSER: ("unknown", broken_call()),
    Cause.CALL_WITHOUT_MARKER: (
        "unknown",
        saved('{"name": "get_tide", "arguments": {}}', WITH_TOOLS),
    ),
    Cause.THINKING_NOT_OFF: ("model", FAULTY["reasoning despite the prompt"][0]),
    Cause.HISTORY: ("request", unparsed_reasoning(request={"messages": [LEAKED_TURN, USER]})),
    Cause.STOP_STRING: ("request", FAULTY["stop string in the reasoning"][0]),
    Cause.TOKEN_LIMIT: (
        "request",
        stream(row("<think>"), row("Hm", r="Hm", finish="length"), request={"max_tokens": 2}),
    ),
    Cause.TOOLS_NOT_OFFERED: ("request", saved(TIDE, {**WITH_TOOLS, "tool_choice": "none"})),
    Cause.NOT_CONSTRAINED: ("server", saved("Five.", {"response_format": {"type": "json_object"}})),
    Cause.STOP_NOT_APPLIED: ("server", saved("Five. END", {"stop": "END"})),
    Cause.DECODING: ("server", saved("Fi\ufffd\ufffdve")),
    Cause.WIRE: ("server", stream(*calling('{"port": "Vigo"}'), end(), request=WITH_TOOLS)),
    Cause.DROPPED_IDS: ("server", FAULTY["IDs missing"][0]),
    Cause.SERVER_ERROR: ("server", FAULTY["error event"][0]),
    Cause.FILTER: (
        "server",
        stream(row(name="f", args='{"a": '), row(finish="content_filter"), ids=False),
    ),
    Cause.BROKE_OFF: (
        "unknown",
        replace(saved("Fi", finish=None), is_recording=True, ending=Ending("network", "reset")),
    ),
    Cause.INCOMPLETE_COPY: ("unknown", saved("Fi", finish=None)),
}


@pytest.mark.parametrize("cause", Cause)
def test_each_cause_gives_one_diagnosis_in_its_layer(cause):
    layer, source = CAUSES[cause]
    [diagnosis] = diagnoses(source)
    assert (diagnosis.kind, diagnosis.layer) == (cause, layer)
    assert diagnosis.fixes
    if layer == "unknown":
        assert "Either" in str(diagnosis.cause)
        assert str(diagnosis.fixes[0].text).startswith("To tell which")


@pytest.mark.parametrize("name", FAULTY)
def test_every_error_and_warning_is_in_exactly_one_diagnosis(name):
    report = streamcheck.check(FAULTY[name][0])
    serious = [n for n, finding in enumerate(report.findings) if finding.severity != "note"]
    listed = sorted(n for diagnosis in report.diagnoses for n in diagnosis.findings)
    assert [n for n in listed if n in serious] == serious


def test_a_healthy_stream_has_no_diagnosis_but_that_of_a_token_limit():
    kinds = {diagnosis.kind for source in HEALTHY.values() for diagnosis in diagnoses(source)}
    assert kinds <= {Cause.TOKEN_LIMIT}


FINGERPRINTS = {
    "vLLM": {"system_fingerprint": "vllm-0.35.0-1a2b"},
    "SGLang": {"sglext": {}},
    "llama.cpp": {"system_fingerprint": "b9222-3c4d5e6"},
    "Ollama": {"system_fingerprint": "fp_ollama"},
    "LM Studio": {"model": "qwen3-8b", "system_fingerprint": "qwen3-8b"},
    "Groq": {"x_groq": {}},
    "the hosted API": {"obfuscation": "x", "prompt_token_ids": None},
}
OWN_WORDS = {
    "vLLM": "--reasoning-parser qwen3",
    "SGLang": "--reasoning-parser qwen3",
    "llama.cpp": "--reasoning-format deepseek",
    "Ollama": "Modelfile",
    "LM Studio": "developer settings",
    "Groq": '"reasoning_format": "parsed"',
    "the hosted API": "in the client",
}


@pytest.mark.parametrize("server", FINGERPRINTS)
def test_a_fix_is_in_the_servers_own_terms_and_in_no_others(server):
    source = saved(UNPARSED, **FINGERPRINTS[server])
    assert detect_server(source).name == server
    report = streamcheck.check(source)
    advice = " ".join([*fixes(source), *(finding.message for finding in report.findings)])
    others = set(OWN_WORDS.values()) - {OWN_WORDS[server], "in the client"}
    assert OWN_WORDS[server] in advice
    assert not [words for words in others if words in advice]


def test_an_unknown_server_gets_each_servers_form():
    [diagnosis] = diagnoses(saved(TIDE, WITH_TOOLS))
    assert "does not show which server" in str(diagnosis.cause)
    last_flags = [fix.flags[-1:] for fix in diagnosis.fixes]
    assert last_flags == [("hermes",), ("qwen",), ("--no-skip-chat-parsing",), ()]


def test_the_text_of_a_reply_is_no_fingerprint():
    assert detect_server(saved('{"x_groq": 1, "timings": 2, "stop_reason": 3}')).name is None


def test_a_twin_tells_a_wrong_parser_from_a_broken_one():
    call = {"id": "a", "function": {"name": "get_tide", "arguments": '{"port": "Brest"}'}}
    wrong = with_twin(swallowed_call(), reasoning="Hm.", content=TIDE)
    broken = with_twin(swallowed_call(), reasoning="Hm.", tool_calls=[call])
    assert [[d.layer for d in diagnoses(each)] for each in (wrong, broken)] == [
        ["server-config"],
        ["parser"],
    ]
    assert diagnoses(wrong)[0].fixes[0].flags[-2:] == ("--tool-call-parser", "hermes")
    assert diagnoses(broken)[0].fixes[0].request == {"stream": False}


def test_a_parser_that_found_one_choices_call_is_not_for_another_format():
    lost = [row([text], choice=1) for text in CALL_TOKENS]
    rows = [*calling('{"port": "Vigo"}'), end("tool_calls"), *lost, end(choice=1)]
    assert [each.layer for each in diagnoses(stream(*rows, request=WITH_TOOLS))] == ["parser"]


@pytest.mark.parametrize(("raw", "layer"), [('{"port": "Vigo"}', "parser"), ('{"port"}', "model")])
def test_an_error_that_quotes_the_output_has_the_cause_that_the_output_shows(raw, layer):
    error = {"error": f"error parsing tool call: raw='{raw}', err=invalid character"}
    [diagnosis] = diagnoses(pasted(json.dumps(error)))
    assert (diagnosis.layer, len(diagnosis.findings)) == (layer, 2)


def test_a_server_whose_twin_has_reasoning_is_not_told_to_turn_its_parser_on():
    source = with_twin(unparsed_reasoning(), reasoning="Hm.", content="Five.")
    assert [diagnosis.layer for diagnosis in diagnoses(source)] == ["parser"]
    assert not any("--reasoning-parser" in text for text in fixes(source))


@pytest.mark.parametrize(
    ("earlier", "is_cause"),
    [
        (LEAKED_TURN, True),
        ({**LEAKED_TURN, "content": "nk>\n\nFive."}, True),
        ({**LEAKED_TURN, "content": "It ends with </think>, or `</think>`."}, False),
        ({"role": "assistant", "content": UNPARSED}, False),
        ({"role": "user", "content": "Hm.\n</think>"}, False),
    ],
)
def test_only_leaked_markup_makes_the_history_the_cause(earlier, is_cause):
    [diagnosis] = diagnoses(unparsed_reasoning(request={"messages": [earlier, USER]}))
    assert (diagnosis.kind == Cause.HISTORY) == is_cause


def test_behind_a_gateway_both_suspects_are_named():
    [diagnosis] = diagnoses(unparsed_reasoning(prompt=None))
    assert (diagnosis.layer, "gateway" in str(diagnosis.cause)) == ("unknown", True)


def test_a_twin_with_its_reasoning_apart_points_to_the_gateway():
    twinned = with_twin(unparsed_reasoning(prompt=None), reasoning="Hm.", content="Five.")
    assert [each.layer for each in diagnoses(twinned)] == ["gateway"]


@pytest.mark.parametrize(
    ("error", "flag"),
    [
        ('"auto" tool choice requires --enable-auto-tool-choice and …', "--tool-call-parser"),
        ('tool_choice="required" requires --tool-call-parser to be set', "--enable-auto-tool"),
        ("tools param requires --jinja flag", "--jinja"),
        ("library/gemma2:2b does not support tools", ".ToolCalls"),
    ],
)
def test_a_refusal_of_tools_gets_that_servers_flags(error, flag):
    [diagnosis] = diagnoses(read_saved(json.dumps({"error": {"message": error}}).encode(), "test"))
    assert (diagnosis.layer, flag in str(diagnosis.fixes[0].text)) == ("server-config", True)
    assert str(diagnosis.summary) == "the server refused a request with tools"


def test_a_final_event_with_more_text_than_the_deltas_clears_the_model():
    item = {"type": "message", "content": [{"type": "output_text", "text": "Five, I think."}]}
    events = [
        {"type": "response.created", "response": {}},
        {"type": "response.output_item.added", "output_index": 0, "item": {"type": "message"}},
        {"type": "response.content_part.added", "output_index": 0, "part": {"type": "output_text"}},
        {"type": "response.output_text.delta", "output_index": 0, "delta": "Five"},
        {"type": "response.output_item.done", "output_index": 0, "item": {"type": "message"}},
        {"type": "response.completed", "response": {"status": "completed", "output": [item]}},
    ]
    assert [each.layer for each in diagnoses(read_saved(sse(*events), "test"))] == ["parser"]


def test_a_call_that_the_limit_cut_under_an_ordinary_finish_is_one_fault():
    call = {"index": 0, "id": "a", "function": {"name": "get_tide", "arguments": '{"port": "Br'}}
    usage = {"prompt_tokens": 5, "completion_tokens": 9}
    request = {**WITH_TOOLS, "max_tokens": 9}
    [diagnosis] = diagnoses(saved("", request, finish="tool_calls", calls=[call], usage=usage))
    assert (diagnosis.layer, len(diagnosis.findings)) == ("server", 2)
    assert "do not run its last call" in str(diagnosis.fixes[0].text)


def test_vllms_responses_api_takes_tools_without_a_parser():
    unparsed = saved('<tool_call>\n{"name": "get_tide", "arguments": {}}\n</tool_call>', WITH_TOOLS)
    kinds = [
        diagnoses(replace(unparsed, server_version="vLLM 0.35.0", dialect=dialect))[0].kind
        for dialect in ("chat", "responses")
    ]
    assert kinds == [Cause.WRONG_TOOL_PARSER, Cause.NO_TOOL_PARSER]


def test_unparsed_reasoning_also_explains_invalid_json():
    request = {"response_format": {"type": "json_object"}}
    [diagnosis] = diagnoses(saved("<think>\nHm.\n</think>\n\n{}", request))
    assert (diagnosis.kind, len(diagnosis.findings)) == (Cause.NO_REASONING_PARSER, 2)


def test_reasoning_that_uses_up_the_limit_is_not_blamed_on_the_parser():
    usage = {"choices": [], "usage": {"completion_tokens": 9}}
    rows = row(r="Hm, so"), row(finish="stop")
    cut = stream(*rows, ids=False, request={"max_tokens": 9}, tail=[usage])
    assert [each.kind for each in diagnoses(cut)] == [Cause.WIRE]


def test_check_leads_with_the_diagnosis_and_marks_the_damage(cli):
    lines = cli("check", "stop-leak").stdout.splitlines()
    assert lines[0].startswith(
        "stop-leak: the reasoning lost its end, and part of </think> reached the answer"
    )
    assert lines[2].endswith("to reach fiv⟦e.⟧")
    assert lines[3].split()[:2] == ["content", "⟪nk>⟫⏎⏎Two"]
    assert "vLLM 0.20.0's parser, at chunk 16" in lines[6]
    assert not any("desync" in line for line in lines)


def test_an_ignored_rule_is_in_no_diagnosis(cli):
    done = cli("check", "stop-leak", "--ignore", "marker-leak", "--format", "json")
    report = json.loads(done.stdout)
    [diagnosis] = report["diagnoses"]
    assert [report["findings"][n]["rule"] for n in diagnosis["findings"]] == ["lost-text", "desync"]


def test_a_suggested_command_runs_whatever_the_files_name(cli, pytestconfig, tmp_path):
    name = "-it's $(here).jsonl"
    (tmp_path / name).write_bytes(
        (pytestconfig.rootpath / "recordings/broken-call.jsonl").read_bytes()
    )
    [diagnosis] = json.loads(cli("check", "--format", "json", "--", name).stdout)["diagnoses"]
    command = diagnosis["fixes"][-1]["text"].partition("streamcheck ")[2]
    assert cli(*shlex.split(command)).returncode == 0
    assert (tmp_path / "bug.md").exists()


@pytest.mark.parametrize("sample", SAMPLES)
def test_no_fix_is_called_verified_without_a_run(sample):
    report = streamcheck.replay(sample, "qwen3")
    assert {fix.verified for each in report.diagnoses for fix in each.fixes} <= {None}
