"""`capture --local`, on the CPU through the rig's plugin."""

import json
import os
import signal

import pytest

import streamcheck
from streamcheck.analysis.session import Session
from tests.processes import descendants, eventually, running, start
from tests.rig import script
from tests.rig.engines import engine_variables, environment, model
from tests.streams import WITH_TOOLS, found

pytestmark = pytest.mark.engine


def local(release):
    return ["capture", "--local", model(), "--engine", f"vllm@{environment(release)}"]


def true_steps(path):
    """Return the recorded steps, having checked them against those rebuilt from the IDs alone."""
    lines = map(json.loads, path.read_bytes().splitlines())
    recorded = [(line["token_ids"], line["text"]) for line in lines if line["type"] == "step"]
    stream = streamcheck.load(path)
    [rebuilt] = streamcheck.replay(stream, "none", stop=stream.request.stop_strings).replays
    assert [(step.token_ids, step.text) for step in rebuilt.steps] == recorded
    assert Session().analyse(stream).steps_differ_at is None
    return recorded


def test_many_prompts_share_one_start_and_their_true_steps_are_the_rebuilt_ones(
    cli, release, tmp_path
):
    def body(prompt, **fields):
        return json.dumps({"messages": [{"role": "user", "content": prompt}], **fields})

    lines = [
        script.JAPANESE,
        body(script.SUM, stop="STOP"),
        body(script.TIDE, **WITH_TOOLS),
        body("", top_p=7),
    ]
    (tmp_path / "prompts").write_text("\n".join(lines))
    own = f"vllm@{environment(release)}:qwen3+hermes"
    arguments = ["--prompts", "prompts", "-o", "out", "-p", own, "--", "--enforce-eager"]
    done = cli(*local(release), *arguments, **engine_variables())
    assert (done.returncode, done.stderr.count("starting"), done.stderr.count("importing")) == (
        2,
        1,
        1,
    )
    assert "004.jsonl: vLLM refused the request" in done.stderr
    assert "T0 get_tide" in done.stdout
    plain, stopped, called = sorted((tmp_path / "out").iterdir())
    assert "".join(text for _, text in true_steps(plain)) == script.REPLIES[script.JAPANESE][0]
    assert true_steps(stopped)[0][1] == "<thi"
    assert true_steps(called)
    assert "The next high tide" in streamcheck.load(called).prompt.text
    assert found(streamcheck.check(called)) == []
    assert str(model()) not in called.read_text()


def test_engine_arguments_go_through_and_ctrl_c_leaves_nothing_behind(release, tmp_path):
    (tmp_path / "prompts").write_text(f"{script.SUM}\n{script.LONG}\n")
    arguments = [
        "--prompts",
        "prompts",
        "-o",
        "out",
        "--",
        "--enforce-eager",
        "--stream-interval",
        "4",
    ]
    with start(
        *local(release), *arguments, cwd=tmp_path, env=os.environ | engine_variables()
    ) as process:
        assert any(b"Just" in line for line in process.stdout)
        started = descendants(process.pid)
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert (process.returncode, len(started) >= 2) == (130, True)
    assert eventually(lambda: not any(map(running, started)), seconds=2)
    assert [len(ids) for ids, _ in true_steps(tmp_path / "out/001.jsonl")][:3] == [1, 4, 4]
    truncated = streamcheck.check(tmp_path / "out/002.jsonl")
    assert "aborted" in {rule for rule, *_ in found(truncated, "note")}
