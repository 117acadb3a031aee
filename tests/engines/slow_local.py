"""`capture --local` when the engine cannot start, and with other families' models."""

import json

import pytest

import streamcheck
from streamcheck.analysis.session import Session
from tests.engines.test_local import local
from tests.engines.test_real_vocabularies import RELEASE, flags, request_for
from tests.rig.engines import engine_variables, environment
from tests.rig.family_models import family_model

pytestmark = pytest.mark.engine


def test_an_unknown_model(cli, release):
    done = cli(*local(release), "Hi", "--local", "nobody/nothing", **engine_variables())
    assert done.returncode == 2
    assert "cannot find the model nobody/nothing" in done.stderr.splitlines()[-1]


def test_no_gpu(cli, release):
    variables = {**engine_variables(), "PYTHONPATH": "", "CUDA_VISIBLE_DEVICES": ""}
    done = cli(*local(release), "Hi", **variables)
    assert done.returncode == 2
    assert "found no GPU" in done.stderr.splitlines()[-1]


def test_too_little_memory(cli, release):
    done = cli(
        *local(release), "Hi", "--", "--enforce-eager", RIG_OUT_OF_MEMORY="1", **engine_variables()
    )
    assert done.returncode == 2
    assert "too little memory" in done.stderr.splitlines()[-1]


@pytest.fixture
def capture_locally(cli, tmp_path):
    def run(name, *keys):
        requests = (request_for(name, key, stop="Question:") for key in keys)
        bodies = ({"messages": [{"role": "user", "content": p}], **more} for p, more in requests)
        (tmp_path / "prompts").write_text("\n".join(map(json.dumps, bodies)))
        engine = ["--local", family_model(name), "--engine", f"vllm@{environment(RELEASE)}"]
        options = ["--prompts", "prompts", "-o", "out", "--", "--enforce-eager", *flags(name)]
        cli("capture", *engine, *options, **engine_variables())
        paths = sorted((tmp_path / "out").iterdir())
        return [Session().analyse(streamcheck.load(path)) for path in paths]

    return run


def test_a_local_engine_renders_harmony_as_the_server_does(capture_locally):
    [call] = capture_locally("openai_gptoss", "call")
    assert call.tokens.prompt.text.startswith("<|start|>system<|message|>")
    assert "type get_tide = " in call.tokens.prompt.text
    # Harmony's parser reads the IDs, so the server lets the text lose its special tokens.
    assert "know.assistantcommentary" in call.steps[0].parser_text
    assert call.steps_differ_at is None


def test_a_local_engine_has_mistrals_tokenizer_and_its_grammar(capture_locally):
    call, forbidden = capture_locally("mistral", "call", "call-in-reasoning")
    assert "[TOOL_CALLS]get_tide[ARGS]" in call.steps[0].parser_text
    assert call.steps_differ_at is None
    # The grammar applies inside the reasoning only if the engine is given `reasoning_ended`.
    assert "get_tide" not in forbidden.tokens.text
