"""`diff -p OLD -p NEW`."""

import json
import pickle
import shlex

import pytest

import streamcheck
from streamcheck.analysis.session import Session
from streamcheck.sources.loading import Loader
from streamcheck.sources.samples import read_sample
from streamcheck.sweeping.comparing import diff_input, with_replies_shrunk
from streamcheck.sweeping.diff_report import to_diff_report
from streamcheck.sweeping.inputs import inputs_for, inputs_for_both
from tests.streams import FAMILIES
from tests.sweeping.parsers import CALL, REASONING, WITH_CALLS, write_parser

LOSES = "if len(ids) > 2 and self.closer in ids: delta['reasoning'] = ''"
LEAKS = "if self.request.get('stop') and finished: delta['content'] += '</think>'"
RAISES = "if finished: 1 / 0"
TRIMS = "delta['content'] = delta['content'].replace('\\n', '')"


@pytest.fixture(scope="module")
def session():
    with Session() as session:
        yield session


@pytest.fixture
def compare(session, tmp_path):
    def run(old, new, name=REASONING, budget=None, **options):
        specs = [
            write_parser(tmp_path / f, *x, **options) for f, x in [("a.py", old), ("b.py", new)]
        ]
        parsers = session.parsers(specs)
        result = diff_input(streamcheck.load(name), *parsers, FAMILIES, budget=budget)
        return with_replies_shrunk([result], *parsers, Loader(FAMILIES))[0]

    return run


def keys(result):
    return [tuple(change.key[:3]) for change in result.changes]


def test_a_fault_that_both_have_is_no_change(compare):
    result = compare([LOSES], [LOSES])
    assert (result.changes, result.shared_faults) == ([], [("lost-text", "the reasoning")])


def test_new_comes_before_fixed_and_each_has_its_smallest_example(compare):
    result = compare([LOSES], [LEAKS])
    new, fixed = to_diff_report(pickle.loads(pickle.dumps(result)), []).changes
    assert (new.change, new.hold_back, new.part) == ("new", 1, "content")
    assert new.new == new.old + "</think>"
    assert (fixed.change, fixed.rule, fixed.hold_back) == ("fixed", "lost-text", 0)
    assert [len(step.token_ids) for step in fixed.steps if len(step.token_ids) > 1] == [3]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ([], [TRIMS], [("changed", None, "the spacing of the content")]),
        (
            ["delta['content'] = delta['content'].replace('.', '')"],
            ["delta['content'] = ''"],
            [("changed", "lost-text", "the content")],
        ),
        (
            ["delta['content'] = ''"],
            [RAISES],
            [("new", "parser-crash", "ZeroDivisionError")],
        ),
    ],
    ids=["only whitespace", "a fault gets worse", "a crash fixes nothing"],
)
def test_what_kind_a_change_is(compare, old, new, expected):
    assert keys(compare(old, new, budget=0)) == expected


def test_a_call_that_is_lost_does_not_fix_its_arguments(compare):
    spoil = "for c in delta.get('tool_calls', []): c['function']['arguments'] += 'x'"
    result = compare([spoil], ["delta.pop('tool_calls', None)"], CALL, 0, source=WITH_CALLS)
    assert keys(result) == [("new", "lost-call", "a call")]


def test_the_same_reply_in_other_deltas_is_counted_but_is_no_change(compare):
    late = ["self.all = getattr(self, 'all', '') + delta['content']"]
    late += ["delta['content'] = self.all * finished"]
    result = compare([], late, budget=0)
    assert (result.changes, result.retimed_count) == ([], 1)


def test_a_change_on_the_non_streaming_path(compare):
    def whole(content):
        reply = {"reasoning": "The tide table will know.", "content": content}
        return ["return delta\n    def parse_whole(self, text, ids):", f"delta = {reply}"]

    result = compare(whole("High tide is at noon."), whole("High"), budget=0)
    assert [change.key for change in result.changes] == [("new", "lost-text", "the content", False)]


def test_a_generated_reply_is_shrunk(compare):
    drop = "for c in delta.get('tool_calls', []): "
    drop += "c['function']['arguments'] = c['function'].get('arguments', '').replace('-', '')"
    name = 'scenario:qwen3/{"content":"Hi.","calls":[{"name":"f","arguments":{"a":-57,"b":"x"}}]}'
    [change] = to_diff_report(compare([], [drop], name, source=WITH_CALLS), []).changes
    assert (change.change, change.rule) == ("new", "wrong-arguments")
    call = '{"name": "get_tide", "arguments": {"port": -1}}'
    assert change.reply == f"<tool_call>\n{call}\n</tool_call>"


def test_exit_codes_and_the_command_of_a_change(cli, tmp_path):
    right, wrong = write_parser(tmp_path / "a.py"), write_parser(tmp_path / "b.py", RAISES)
    options = [REASONING, "--budget", "0", "--format", "json"]
    assert cli("diff", *options, "-p", wrong, "-p", right).returncode == 0
    done = cli("diff", *options, "-p", right, "-p", wrong)
    report = json.loads(done.stdout)
    assert (done.returncode, report["old"], report["new"]) == (1, "a.py:P", "b.py:P")
    [change] = report["changes"]
    shown = cli(*shlex.split(change["command"])[1:], "--format", "json")
    old, new = json.loads(shown.stdout)["replays"]
    assert (old["findings"], new["findings"][0]["message"]) == ([], change["message"])


def test_spacing_can_be_ignored(cli, tmp_path):
    specs = ["-p", write_parser(tmp_path / "a.py"), "-p", write_parser(tmp_path / "b.py", TRIMS)]
    done = cli("diff", REASONING, *specs, "--budget", "0", "--ignore", "spacing")
    assert (done.returncode, "no changes" in done.stdout) == (0, True)


def test_ten_recordings_fit_one_screen(cli, tmp_path):
    (tmp_path / "in").mkdir()
    for n, name in enumerate(["answer", "calls", "unicode", "stop-leak", "broken-call"] * 2):
        (tmp_path / f"in/{n}.jsonl").write_bytes(read_sample(name))
    faults = "delta['reasoning'] += '<think>'", "delta['content'] = 'x' + delta['content'][1:]"
    specs = ["-p", write_parser(tmp_path / "a.py", *faults), "-p", "qwen3"]
    lines = cli("diff", "in", *specs, "--budget", "0", COLUMNS="80").stdout.splitlines()
    assert "in 10 replies" in lines[1]
    assert len(lines) <= 24
    assert max(map(len, lines)) <= 80
    assert lines[-1].startswith("--all shows")


def test_it_needs_two_parsers(refused):
    assert "-p OLD -p NEW" in refused("diff", "answer", "-p", "qwen3")


def test_misplaced_markers_are_compared_but_not_swept(session):
    [parser] = session.parsers(["qwen3+hermes"])
    swept = inputs_for(parser, [], FAMILIES).generated
    more = set(inputs_for_both(parser, parser, [], FAMILIES).generated) - set(swept)
    texts = {name.partition("/")[2]: streamcheck.load(name).reply_text for name in more}
    assert texts["piece-dropped-1"].startswith('Ok.\n\n{"name"')
    assert texts["piece-doubled-1"].startswith("Ok.\n<tool_call><tool_call>\n")
    assert texts["piece-swapped-0"].startswith("<tool_call>Ok.\n")
