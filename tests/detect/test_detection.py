import json
import shlex

import pytest

import streamcheck
from streamcheck.detect.family import Clues, detect_family
from streamcheck.sources.scenarios import scenarios_of
from streamcheck_parsers.parser_config import ParserConfig, parse_config
from streamcheck_parsers.writing import write_prompt
from tests.streams import FAMILIES, WITH_TOOLS, end, found, read_saved, row, sse, stream

# Their calls are written alike, so only the model's name tells them apart.
TWINS = {
    **dict.fromkeys(("ernie45", "granite4", "granite42", "nemotron_v3", "step3p5"), "qwen3"),
    **dict.fromkeys(("holo2", "mimo", "minicpmv"), "qwen3"),
    **dict.fromkeys(("ling3", "poolside_v1"), "glm45"),
    "deepseek_v3": "deepseek_r1",
    "spark25": "glm47",
    "cohere_command4": "cohere_command3",
    "xlam": None,  # Its calls have no marker.
}


@pytest.mark.parametrize("family", FAMILIES.members, ids=lambda family: family.name)
def test_each_family_is_known_by_its_call(family):
    scenarios = scenarios_of(ParserConfig.for_family(family), FAMILIES)
    by_name = {name.partition("/")[2]: each.text for name, each in reversed(scenarios.items())}
    names = ("text-around-call", "text-before-call", "call", "reasoning")
    text = next(by_name[name] for name in names if name in by_name)
    by_text = detect_family(Clues(FAMILIES, text)).family
    assert (by_text and by_text.name) == TWINS.get(family.name, family.name)
    assert detect_family(Clues(FAMILIES, text, model=family.model_names[0])).family is family


@pytest.mark.parametrize(
    ("clues", "name", "why"),
    [
        (Clues(FAMILIES, "<think>a</think>b"), "qwen3", "<think> in the reply"),
        (
            Clues(FAMILIES, "a</think>b", model="zai-org/GLM-4.5-Air"),
            "glm45",
            "</think> in the reply and the model's name",
        ),
        (
            Clues(
                FAMILIES,
                "Hi",
                prompt=write_prompt(parse_config("kimi_k2", FAMILIES).family, "Hi", thinks=True),
            ),
            "kimi_k2",
            "<|im_middle|> in the prompt",
        ),
        (
            Clues(FAMILIES, "Hi", model="DeepSeek-R1-Distill-Qwen-7B"),
            "deepseek_r1",
            "the model's name",
        ),
        (
            Clues(FAMILIES, "Hi", model="deepseek-ai/DeepSeek-V3.1"),
            "deepseek_v31",
            "the model's name",
        ),
        (Clues(FAMILIES, "Write `[TOOL_CALLS]`", model="Qwen3"), "qwen3", "the model's name"),
        (
            Clues(FAMILIES, "Hi", added_tokens={"<|muse|>"}, model="Qwen3"),
            None,
            "the absence of known markers",
        ),
    ],
)
def test_it_says_which_and_why(clues, name, why):
    family, reason, _ = detect_family(clues)
    assert (family and family.name, reason) == (name, why)


@pytest.mark.parametrize(
    ("model", "name"), [("Qwen3-Coder-30B", "qwen3"), ("", "qwen3"), ("MiMo-V2-Flash", "mimo")]
)
def test_a_call_with_no_newlines_is_mimo_s_only_if_the_model_is(model, name):
    text = "<tool_call><function=f><parameter=a>1</parameter></function></tool_call>"
    assert detect_family(Clues(FAMILIES, text, model=model)).family.name == name


def test_special_markers_that_a_server_without_parsers_drops_are_no_loss():
    rows = row("<|channel>¦thought¦\n¦Hm.¦<channel|>¦Hi", c="thought\nHm.Hi"), end()
    report = streamcheck.check(stream(*rows, special=["<channel|>"]))
    assert (report.family, report.server_parser) == ("gemma4", "none")
    assert [finding[:2] for finding in found(report)] == [("not-separated", "warning")]


def test_an_opener_that_the_server_puts_back_is_no_extra_text():
    rows = row("Hm.¦</think>¦Hi", c="<think>Hm.</think>Hi"), end()
    source = stream(*rows, prompt=["]~b]", "ai\n", "<think>"])
    report = streamcheck.check(source, server_parser="minimax_m2_append_think+minimax_m2")
    assert [finding[:2] for finding in found(report)] == [("not-separated", "warning")]


def test_text_completions_are_meant_to_hold_markup():
    event = {"choices": [{"text": "<think>Hm.</think>Hi", "finish_reason": "stop"}]}
    assert found(streamcheck.check(read_saved(sse(event), ""))) == []


def test_a_header_word_is_a_leak():
    tokens = "<|channel|>¦analysis¦<|message|>¦Hm.¦<|end|>¦<|channel|>¦final¦<|message|>¦Hi"
    report = streamcheck.check(stream(row(tokens, r="Hm.", c="finalHi"), end()))
    assert found(report) == [("marker-leak", "error", 2)]


RAW = "Hm.</think>Ok.<tool_call>f<arg_key>a</arg_key><arg_value> x\n</arg_value></tool_call>"


@pytest.mark.parametrize(
    "saved",
    [RAW.encode(), f"{RAW}\n".replace("\n", "\r\n").encode("utf-16"), RAW.encode("utf-8-sig")],
)
def test_plain_output_is_replayed_by_its_own_family(cli, tmp_path, saved):
    (tmp_path / "out.txt").write_bytes(saved)
    result = json.loads(cli("replay", "--raw", "out.txt", "--format", "json").stdout)
    [replay] = result["replays"]
    [choice] = replay["choices"]
    assert (replay["parser"], result["token_ids"], replay["findings"]) == ("glm47", "inferred", [])
    assert (choice["reasoning"], choice["content"]) == ("Hm.", "Ok.")
    assert choice["tool_calls"][0]["arguments"] == '{"a": " x\\n"}'


def test_plain_output_is_swept_and_its_fault_replayed(cli, tmp_path, pytestconfig):
    (tmp_path / "out.txt").write_text("<think>So five.</think>Five.")
    spec = f"{pytestconfig.rootpath}/examples/my_parser.py:MyParser"
    swept = json.loads(cli("sweep", "--raw", "out.txt", "-p", spec, "--format", "json").stdout)
    fault = swept["faults"][0]
    again = cli(*shlex.split(fault["command"])[1:], "--fail-on", "error")
    assert (again.returncode, fault["rule"] in again.stdout) == (1, True)
    assert "inferred IDs" in again.stdout


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"\n", "empty"), (b"caf\xe9", "not UTF-8"), (b'data: {"choices": []}', "leave --raw out")],
)
def test_what_is_not_plain_output_is_refused(refused, tmp_path, data, cause):
    (tmp_path / "out.txt").write_bytes(data)
    assert cause in refused("replay", "--raw", "out.txt")


@pytest.mark.parametrize(
    ("text", "rules"),
    [('{"name": "get_ti', []), ('{"title": "A long', ["lost-text"]), ("[1, 2", ["lost-text"])],
)
def test_what_may_be_a_bare_call_can_be_dropped_when_it_is_truncated(text, rules):
    source = stream(row([text], finish="length"), request=WITH_TOOLS)
    report = streamcheck.check(source, server_parser="llama3_json")
    assert [rule for rule, _, _ in found(report)] == rules
