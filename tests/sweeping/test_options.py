"""The faults that need more than the reply's text to be seen, and the options of `sweep`."""

import json

import pytest

import streamcheck

PARSER = """\
import streamcheck

class P:
    setup = "qwen3+hermes"

    def __init__(self, request, prompt):
        self.tools, self.prompt, self.text, self.sizes = request.get("tools"), prompt, "", []
        self.request = request

    def step(self, text, ids, finished):
        self.text += text
        self.sizes.append(len(ids))
        if finished:
            reply = streamcheck.parse(self.text, tools=self.tools, prompt=self.prompt)
            calls = [
                {"index": n, "id": f"id{n}", "function": {"name": c.name, "arguments": c.arguments}}
                for n, c in enumerate(reply.tool_calls)
            ]
            content = reply.content
            # FAULT
            return {"reasoning": reply.reasoning, "content": content, "tool_calls": calls}
"""


@pytest.fixture
def parser(tmp_path):
    def write(fault="pass", folder="."):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "p.py").write_text(PARSER.replace("# FAULT", fault))
        return f"{tmp_path / folder}/p.py:P"

    return write


@pytest.mark.parametrize(
    "fault",
    [
        "if calls and max(self.sizes) > 1: calls[0]['id'] = None",
        "if calls and max(self.sizes) > 1: calls[-1]['id'] = 'id0'",
    ],
)
def test_a_call_id_that_depends_on_the_steps_is_a_fault(parser, fault):
    faults = streamcheck.sweep("calls", parser(fault)).faults
    assert [(each.rule, each.trigger) for each in faults] == [("call-identity", "shared-step")]


def test_the_first_token_can_share_its_step(parser):
    [fault] = streamcheck.sweep("answer", parser("if self.sizes[0] > 1: content = ''")).faults
    assert (fault.rule, len(fault.steps[0].token_ids), fault.server) == ("lost-text", 2, None)


def test_each_parser_is_swept_and_two_of_one_name_are_told_apart(cli, refused, parser):
    specs = ["-p", parser("content = ''", "old"), "-p", parser(folder="new")]
    done = cli("sweep", "answer", *specs, "--budget", "0", "--format", "json")
    reports = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.returncode == 1
    assert [(each["parser"], len(each["faults"])) for each in reports] == [
        ("p.py:P (old)", 1),
        ("p.py:P (new)", 0),
    ]
    assert "one parser" in refused("sweep", "answer", *specs, "--baseline", "known.json")


@pytest.mark.parametrize("source", ["answer", "scenario:qwen3/answer"])
def test_request_reaches_the_parser_of_a_sample_or_a_scenario(cli, parser, tmp_path, source):
    (tmp_path / "request.json").write_text('{"user": "spoil"}')
    options = ["-p", parser("if self.request.get('user'): content = ''"), "--budget", "0"]
    assert cli("sweep", source, *options).returncode == 0
    assert cli("sweep", source, *options, "--request", "request.json").returncode == 1


def test_a_recording_keeps_its_own_request_and_says_so(cli, pytestconfig, tmp_path):
    (tmp_path / "request.json").write_text('{"stop": "STOP"}')
    recording = pytestconfig.rootpath / "recordings/answer.jsonl"
    done = cli("check", recording, "--request", "request.json")
    assert "--request is not used" in done.stderr
    assert "desync" not in done.stdout
