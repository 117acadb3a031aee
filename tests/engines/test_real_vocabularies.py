"""Holds replay to vLLM's server for the families whose parsers depend on the real vocabulary.

Each model has its real vocabulary and chat template, and answers with its family's scenarios.
"""

import json

import pytest

import streamcheck
from streamcheck.analysis.session import Session
from streamcheck.sources.scenarios import TOOLS
from tests.rig.engines import engine_variables, environment, serving
from tests.rig.family_models import family_model, question, scenarios
from tests.streams import found

pytestmark = pytest.mark.engine

RELEASE = "0.35.0"
PARSERS = {
    "openai_gptoss": ("openai_gptoss", "openai"),
    "gemma4": ("gemma4", "gemma4"),
    "mistral": ("mistral", "mistral"),
    "mistral_list": ("none", "mistral"),
}
FAULTY_WITHOUT_STOP_STRING = {
    # It sends a number in an untyped list as a string, and ends a call at a quoted marker.
    "gemma4": {"nested-arguments", "quoted-marker"},
    "mistral_list": {"quoted-marker"},  # It removes the marker from the argument.
}
FORBIDDEN_BY_GRAMMAR = {"mistral": {"call-in-reasoning", "quoted-marker"}}


def flags(name):
    reasoning, tool = PARSERS[name]
    return [
        *(["--reasoning-parser", reasoning] if reasoning != "none" else []),
        *("--tool-call-parser", tool, "--enable-auto-tool-choice"),
        *(["--tokenizer-mode", "mistral"] if tool == "mistral" else []),
    ]


def spec(name):
    return f"vllm@{environment(RELEASE)}:{'+'.join(PARSERS[name])}"


def request_for(name, scenario, **fields):
    tools = {"tools": TOOLS} if scenarios(name)[scenario].calls else {}
    return question(scenario), tools | fields


@pytest.mark.parametrize("name", PARSERS)
def test_replay_gives_the_servers_deltas(name, capture_all, session):
    cases = [(key, stop) for stop in ([], ["Question:"]) for key in scenarios(name)]
    with serving(RELEASE, *flags(name), folder=family_model(name)) as url:
        paths = capture_all(url, [request_for(name, key, stop=stop) for key, stop in cases])
    [parser] = session.parsers([spec(name)])
    # Only sentencepiece can load the older Mistral's file, so its tokens come from /detokenize.
    tokenizer = None if name == "mistral_list" else str(family_model(name))
    faulty, aborted = set(), set()
    for (key, stop), path in zip(cases, paths, strict=True):
        stream = streamcheck.load(path, tokenizer=tokenizer)
        report = streamcheck.check(stream)
        assert "lost-text" not in {skip.rule for skip in report.skipped}, key
        [replayed] = session.analyse(stream, None, [parser]).replays
        assert replayed.comparison.same_deltas or (not tokenizer and key == "quoted-marker"), key
        if any(rule == "aborted" for rule, *_ in found(report)):
            aborted.add(key)
            continue
        assert found(replayed.result) == found(report), key
        faulty |= {key} if found(report) and not stop else set()
    assert faulty == FAULTY_WITHOUT_STOP_STRING.get(name, set())
    # The scripted model ignores the grammar, so the server aborts the replies that it forbids.
    assert aborted == FORBIDDEN_BY_GRAMMAR.get(name, set())


@pytest.mark.parametrize(
    ("name", "start_of_prompt", "reply_has"),
    [
        # Harmony's parser reads the IDs, so the text loses its special tokens. Mistral's has some.
        ("openai_gptoss", "<|start|>system<|message|>", "know.assistantcommentary"),
        ("mistral", "<s>", "[TOOL_CALLS]get_tide[ARGS]"),
    ],
)
def test_a_local_engine_gives_the_steps_that_are_simulated(
    name, start_of_prompt, reply_has, cli, tmp_path
):
    prompt, fields = request_for(name, "call", stop="Question:")
    engine = ["--local", family_model(name), "--engine", f"vllm@{environment(RELEASE)}"]
    options = ["--extra", json.dumps(fields), "-o", "out.jsonl", "--", "--enforce-eager"]
    done = cli("capture", prompt, *engine, *options, *flags(name), **engine_variables())
    assert done.returncode == 0, done.stderr
    analysis = Session().analyse(streamcheck.load(tmp_path / "out.jsonl"))
    assert analysis.tokens.prompt.text.startswith(start_of_prompt)
    assert "get_tide" in analysis.tokens.prompt.text
    assert reply_has in analysis.steps[0].parser_text
    assert analysis.steps_differ_at is None
