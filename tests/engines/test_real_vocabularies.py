"""Holds replay to vLLM's server for the families whose parsers depend on the real vocabulary.

Each model answers with its family's scenarios. GLM's vocabulary cannot be had, so its model has a
small one. It is here for its grammar. `slow_other_servers.py` serves it and the older Mistral.
"""

import pytest

import streamcheck
from streamcheck.sources.scenarios import TOOLS
from streamcheck.sweeping.search import sweep_input
from tests.rig.engines import serving, small_environment
from tests.rig.family_models import family_model, question, scenarios
from tests.streams import found, found_in_stream

pytestmark = pytest.mark.engine

RELEASE = "0.35.0"
PARSERS = {
    "openai_gptoss": ("openai_gptoss", "openai"),
    "gemma4": ("gemma4", "gemma4"),
    "mistral": ("mistral", "mistral"),
    "mistral_list": ("none", "mistral"),
    "glm47": ("glm47", "glm47"),
}
FAULTY_WITHOUT_STOP_STRING = {
    # It sends a number in an untyped list as a string, and ends a call at a quoted marker.
    "gemma4": {"nested-arguments", "quoted-marker"},
    "mistral_list": {"quoted-marker"},  # It removes the marker from the argument.
}
FORBIDDEN_BY_GRAMMAR = {
    "mistral": {"call-in-reasoning", "quoted-marker"},
    "glm47": {"quoted-marker"},
}


def flags(name):
    reasoning, tool = PARSERS[name]
    return [
        *(["--reasoning-parser", reasoning] if reasoning != "none" else []),
        *("--tool-call-parser", tool, "--enable-auto-tool-choice"),
        *(["--tokenizer-mode", "mistral"] if tool == "mistral" else []),
    ]


def spec(name):
    return f"vllm@{small_environment(RELEASE)}:{'+'.join(PARSERS[name])}"


def request_for(name, scenario, **fields):
    tools = {"tools": TOOLS} if scenarios(name)[scenario].calls else {}
    return question(scenario), tools | fields


@pytest.mark.parametrize("name", ["openai_gptoss", "gemma4", "mistral"])
def test_replay_gives_the_servers_deltas(name, capture_all, session):
    assert_replay_gives_the_servers_deltas(name, capture_all, session)


def assert_replay_gives_the_servers_deltas(name, capture_all, session):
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
        assert found_in_stream(replayed.result) == found(report), key
        faulty |= {key} if found(report) and not stop else set()
    assert faulty == FAULTY_WITHOUT_STOP_STRING.get(name, set())
    # The scripted model ignores the grammar, so the server aborts the replies that it forbids.
    assert aborted == FORBIDDEN_BY_GRAMMAR.get(name, set())


@pytest.mark.parametrize(("name", "forbidden"), [*FORBIDDEN_BY_GRAMMAR.items()])
def test_a_sweep_knows_which_replies_the_grammar_forbids(name, forbidden, session):
    [parser] = session.parsers([spec(name)])
    for key in ("call", *forbidden):
        scenario = streamcheck.load(f"scenario:{name}/{key}", tokenizer=family_model(name))
        result = sweep_input(scenario, parser, session.families, budget=0)
        assert result.reply_can_occur == (key not in forbidden), key
