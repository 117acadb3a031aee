"""Replay and learning, held to servers that are started for just one test."""

import json
import shutil

import pytest
from tokenizers import Tokenizer

import streamcheck
from streamcheck.analysis.twin import run_twin
from streamcheck.sources.scenarios import TOOLS
from tests.engines.test_real_templates import assert_is_the_example, recorded_family
from tests.engines.test_real_vocabularies import assert_replay_gives_the_servers_deltas
from tests.learning.test_learn import EXAMPLE
from tests.rig import script
from tests.rig.engines import SGLANG, serving, serving_sglang, small_environment
from tests.rig.family_models import family_model, question
from tests.streams import WITH_TOOLS

pytestmark = pytest.mark.engine


@pytest.mark.parametrize("name", ["mistral_list", "glm47"])
def test_replay_gives_the_servers_deltas(name, capture_all, session):
    assert_replay_gives_the_servers_deltas(name, capture_all, session)


def test_capture_learns_the_template_that_vllm_was_given(cli, tmp_path):
    with serving("0.35.0", "--chat-template", EXAMPLE) as url:
        assert_is_the_example(recorded_family(cli, tmp_path, url))


def whole_replies(session, spec, paths):
    """Hold the parser's non-streaming path to each recording's twin, and return the twins."""
    [parser] = session.parsers([spec])
    twins = []
    for stream in map(streamcheck.load, paths):
        [replayed] = session.analyse(stream, None, [parser]).replays
        ours = run_twin(parser, replayed.context, replayed.result.evidence[0]).output
        reasoning, content, calls = stream.twin.choices[0].delta
        assert (ours.reasoning, ours.content.strip()) == (reasoning, content.strip())
        assert [(c.name, c.arguments.text) for c in ours.calls] == [
            (c.name, c.arguments) for c in calls
        ]
        twins.append(ours)
    return twins


def test_the_non_streaming_path_gives_vllms_reply(vllm, capture_all, session):
    release, url = vllm
    requests = [(script.SUM, {}), (script.TIDE, WITH_TOOLS), (script.BOTH, WITH_TOOLS)]
    paths = capture_all(url, [*requests, (script.SUM, {"max_tokens": 9})], "--twin")
    twins = whole_replies(session, f"vllm@{small_environment(release)}:qwen3+hermes", paths)
    assert [len(each.calls) for each in twins] == [0, 1, 2, 0]


def test_sglang_loses_a_harmony_call_with_no_reasoning_before_it(capture_all, session, tmp_path):
    """A sweep reports that for most generated replies, which would look like our own artefact."""
    folder = shutil.copytree(family_model("openai_gptoss"), tmp_path / "model")
    replies = json.loads((folder / "replies.json").read_text())
    [ids] = replies[question("call")]
    start = Tokenizer.from_file(str(folder / "tokenizer.json")).token_to_id("<|start|>")
    replies[question("at once")] = [ids[ids.index(start) + 2 :]]
    (folder / "replies.json").write_text(json.dumps(replies))
    # SGLang refuses tools with this folder's template. Its parsers never read the prompt.
    (folder / "chat_template.jinja").write_text("{{ messages[-1].content }}<|start|>assistant")
    parsers = "--reasoning-parser", "gpt-oss", "--tool-call-parser", "gpt-oss"
    with serving_sglang(*parsers, folder=folder) as url:
        requests = [(question(key), {"tools": TOOLS}) for key in ("call", "at once")]
        paths = capture_all(url, requests, "--twin")
    twins = whole_replies(session, f"sglang@{small_environment(SGLANG, 'sglang')}:gpt-oss", paths)
    assert [len(each.calls) for each in twins] == [1, 0]
