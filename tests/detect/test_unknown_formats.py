"""A reply in no known format gets no verdict on its text, and borrows no family's."""

import json

import pytest

import streamcheck
from streamcheck.detect.family import Clues, detect_family
from tests.streams import FAMILIES, WITH_TOOLS, calling, end, found, row, stream

REPLY = "<|ponder_think|>Two and three.<|/ponder_think|>It is five."
PARSERS = """\
class Leaks:
    def step(self, text, ids, finished):
        return {"content": text}

class Right:
    text = ""

    def step(self, text, ids, finished):
        self.text += text
        if finished:
            reasoning, _, content = self.text.partition("<|/ponder_think|>")
            return {"reasoning": reasoning.removeprefix("<|ponder_think|>"), "content": content}

class NeedsSmallSteps(Right):
    def step(self, text, ids, finished):
        return super().step(text if len(ids) < 3 else "", ids, finished)
"""


@pytest.fixture
def files(tmp_path):
    (tmp_path / "p.py").write_text(PARSERS)
    (tmp_path / "reply.txt").write_text(REPLY)


@pytest.mark.parametrize("name", ["Right", "Leaks"])
def test_a_sweep_finds_no_fault_and_says_why(cli, files, name):
    done = cli("sweep", "--raw", "reply.txt", "-p", f"p.py:{name}", COLUMNS="400")
    [verdict] = [line for line in done.stdout.splitlines() if "no faults found" in line]
    assert done.returncode == 0
    assert "<|ponder_think|>, which is in no known format" in verdict


def test_a_replays_verdict_says_that_the_text_was_not_checked(cli, files):
    shown = cli("replay", "--raw", "reply.txt", "-p", "p.py:Right", COLUMNS="400").stdout
    assert "p.py:Right: 1 warning, but the reply's format is unknown" in shown  # It stalls.


def test_an_export_demands_the_parsers_own_reply_and_no_markup(cli, files, tmp_path):
    cli("sweep", "--raw", "reply.txt", "-p", "p.py:NeedsSmallSteps", "--export", "t.py")
    demands = [line for line in (tmp_path / "t.py").read_text().splitlines() if "assert " in line]
    assert demands
    assert not any("ponder" in line for line in demands)


@pytest.mark.parametrize(
    "text",
    [
        '<|tool_call_opens|>[get_tide(port="Brest")]<|tool_call_end|>',
        '<zz:think>Hm.</zz:think><tool_call>\n<invoke name="get_tide"></invoke></tool_call>',
    ],
)
def test_a_borrowed_marker_proves_no_family(text):
    assert detect_family(Clues(FAMILIES, text)).family is None


@pytest.mark.parametrize("quoted", ["<|tool_calls_section_begin|>", "<zz:think>", "[TOOL_CALLS]"])
def test_a_marker_in_an_argument_does_not_decide_the_family(quoted):
    arguments = json.dumps({"port": f"{quoted} {quoted}"})
    report = streamcheck.check(stream(*calling(arguments), end("tool_calls"), request=WITH_TOOLS))
    assert (report.family, found(report, "error")) == ("qwen3", [])
    assert "lost-text" not in {skip.rule for skip in report.skipped}


def test_a_server_that_parsed_an_unknown_format_lost_no_text():
    rows = [row(["<|ponder_think|>"]), row("Hm.", r="Hm."), row(["<|/ponder_think|>"])]
    report = streamcheck.check(stream(*rows, row("Five.", c="Five."), end()))
    assert (report.family, found(report)) == (None, [])
    assert "lost-text" in {skip.rule for skip in report.skipped}
