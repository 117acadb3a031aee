"""What a baseline accepts, and what it does not."""

import json

import pytest

import streamcheck
from streamcheck.sources.samples import read_sample
from tests.sweeping.parsers import CALL, REASONING, WITH_CALLS, write_parser

GENERATED = 'scenario:qwen3/{"content":"One. Two."}'


def loses(condition, what="'.'"):
    kept = f"(c for c in delta['content'] if c not in {what})"
    return f"if {condition}: delta['content'] = ''.join{kept}"


def held(least):
    return f"len(''.join(self.request.get('stop', []))) > {least}"


@pytest.fixture
def known(tmp_path):
    return tmp_path / "known.json"


@pytest.fixture
def sweep(shared, tmp_path, known):
    def run(*faults, name=REASONING, **options):
        spec = write_parser(tmp_path / "p.py", *faults, **options)
        report = shared.sweep(name, spec, baseline=known)
        shared._baselines_being_saved.clear()  # As if each sweep had a session of its own.
        return report

    return run


def states(report):
    return [(fault.known, fault.baseline) for fault in report.faults]


def test_a_known_fault_may_get_better_but_not_worse(sweep):
    assert states(sweep(loses(held(9), "'.H'"))) == [(True, "known")]
    assert states(sweep(loses(held(20)))) == [(True, "known")]
    [more_text] = sweep(loses(held(20), "'.Hg'")).faults
    assert (more_text.known, more_text.baseline, more_text.damage) == (False, "worse", 3)
    [more_often] = sweep(loses(held(8), "'.H'")).faults
    assert (more_often.known, more_often.worse[:22]) == (False, "over all the schedules")


def test_files_of_one_name_are_told_apart_and_a_file_may_move(sweep, tmp_path, known):
    for folder, sample in [("a", "answer"), ("b", "unicode"), ("moved", "answer")]:
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "x.jsonl").write_bytes(read_sample(sample))
    fault = "if finished and closed: 1 / 0"
    sweep(fault, name=tmp_path / "a/x.jsonl")
    assert [each["source"] for each in json.loads(known.read_text())["faults"]] == ["a/x.jsonl"]
    assert states(sweep(fault, name=tmp_path / "b/x.jsonl")) == [(False, "new")]
    assert states(sweep(fault, name=tmp_path / "moved/x.jsonl")) == [(True, "known")]


NO_ID = "for c in delta.get('tool_calls', []) * (len(ids) > 1): c.pop('id', None)"


@pytest.mark.parametrize(
    ("fault", "options"),
    [
        (loses("True"), {"name": GENERATED}),
        (loses("self.sizes[0] > 1"), {}),
        (NO_ID, {"name": CALL, "source": WITH_CALLS}),
        ("return delta\n    def parse_whole(self, text, ids):\n        1 / 0", {}),
    ],
    ids=["a generated reply", "a first step of several tokens", "IDs", "non-streaming"],
)
def test_what_the_first_release_could_not_find_counts_only_in_a_new_baseline(
    sweep, known, fault, options
):
    known.write_text('{"faults": []}')
    assert set(states(sweep(fault, **options))) == {(True, "unchecked")}
    known.write_text('{"version": 2, "faults": []}')
    assert set(states(sweep(fault, **options))) == {(False, "new")}


def test_a_baseline_of_the_first_release_still_fails_on_what_that_could_find(sweep, known):
    known.write_text('{"faults": []}')
    assert states(sweep(loses(held(9)))) == [(False, "new")]


def test_a_session_saves_all_its_sweeps(shared, tmp_path, known):
    spec = write_parser(tmp_path / "p.py", loses("True"))
    names = [GENERATED, GENERATED.replace("Two", "Six")]
    streamcheck.assert_no_faults(*(shared.sweep(name, spec, baseline=known) for name in names))
    assert {each["source"] for each in json.loads(known.read_text())["faults"]} == set(names)


def test_an_ignored_fault_is_neither_reported_nor_fixed(cli, tmp_path):
    arguments = ["sweep", REASONING, "-p", write_parser(tmp_path / "p.py", loses(held(9)))]
    arguments += ["--baseline", "known.json", "--format", "json"]
    cli(*arguments)
    report = json.loads(cli(*arguments, "--ignore", "lost-text").stdout)
    assert (report["faults"], report["fixed"], report["ignored"]) == ([], [], 1)
    assert not any(map(any, report["heat_map"]))


def test_a_later_releases_baseline_is_refused(refused, known):
    known.write_text('{"version": 3, "faults": []}')
    assert "upgrade" in refused("sweep", "-p", "qwen3", "--baseline", known)
