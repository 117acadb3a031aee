"""Which faults are grouped as one cause, in what order, and how a trace shows the cause."""

import json

import pytest

import streamcheck
from tests.streams import end, row, stream
from tests.sweeping.parsers import REASONING, write_parser


def causes(report):
    grouped = {}
    for fault in sorted(report.faults, key=lambda fault: fault.cause):
        grouped.setdefault(fault.cause, set()).add((fault.rule, fault.place, fault.trigger))
    return list(grouped.values())


def test_the_example_has_one_cause_for_each_marker(shared, pytestconfig):
    report = shared.sweep(REASONING, f"{pytestconfig.rootpath}/examples/my_parser.py:MyParser")
    assert causes(report) == [
        {
            ("misrouted-text", "the reasoning", "shared-step"),
            ("misrouted-text", "the reasoning", "hold-back"),
            ("marker-leak", "</think>", "hold-back"),
        },
        {("marker-leak", "<think>", "hold-back")},
    ]


def test_a_fault_that_shows_late_is_traced_to_where_it_starts(shared, tmp_path):
    spec = write_parser(
        tmp_path / "p.py",
        "if self.closer in ids and not closed: self.lost = delta['content'] = '</think>'",
        "if finished and hasattr(self, 'lost'): 1 / 0",
    )
    report = shared.sweep(REASONING, spec)
    crash, leak = (
        next(f for f in report.faults if f.rule == rule) for rule in ("parser-crash", "marker-leak")
    )
    assert crash.cause == leak.cause
    assert crash.trace_chunk < crash.step


def test_independent_faults_stay_apart_and_the_ordinary_one_leads(shared, tmp_path):
    spec = write_parser(
        tmp_path / "p.py",
        "if finished and not closed: [][0]",
        "if self.request.get('stop') and self.closer in ids: 1 / 0",
        "delta['content'] = delta['content'].replace('noon', '')",
    )
    report = shared.sweep(REASONING, spec)
    assert [[trigger for *_, trigger in each] for each in causes(report)] == [
        ["always"],
        ["hold-back"],
        ["cut"],
    ]
    assert [fault.location for fault in report.faults] == [None, "p.py, line 17", "p.py, line 16"]


def test_a_mismatch_shows_the_difference(shared, tmp_path):
    source = "class P:\n    def step(self, text, ids, done):\n        return {'content': text[:2]}"
    (tmp_path / "p.py").write_text(source)
    reply = stream(row("<|muse|>¦ab¦cd"), end())
    [fault] = shared.sweep(reply, f"{tmp_path}/p.py:P").faults[:1]
    assert fault.message.endswith('content "ab", but at one token a step it sends "abcd"')


@pytest.fixture
def traced(cli, tmp_path):
    (tmp_path / "helpers.py").write_text(
        "def count(text):\n    for _ in range(20):\n        n = len(text)\n    return n\n"
        "def send(parser, text):\n    parser.seen.append(text)\n    return {'content': text}\n"
    )
    (tmp_path / "p.py").write_text(
        "import helpers\nclass P:\n    def __init__(self): self.seen, self.idle = [], 'idle'\n"
        "    def step(self, text, ids, done):\n        helpers.count(text)\n"
        "        return helpers.send(self, text)\n"
    )
    return lambda *more: cli(
        "replay", "scenario:qwen3/answer", "-p", "p.py:P", "--trace", "1", *more
    )


def test_a_long_trace_is_a_tree_of_the_calls_that_matter(traced):
    trace = traced().stdout.partition("at chunk 1: ")[2]
    assert trace.splitlines()[1:-1] == [
        "state that changed",
        "  seen = [] → ['High']",
        "calls that changed the state or returned text",
        "  step p.py:6 → {'content': 'High'}",
        "  │ send helpers.py:7 → {'content': 'High'}",
        "  │ │ 6: seen = [] → ['High']",
    ]


def test_a_trace_can_be_limited_to_some_files(traced):
    [replay] = json.loads(traced("--trace-in", "p.py", "--format", "json").stdout)["replays"]
    assert {line["function"] for line in replay["trace"]["lines"]} == {"step"}
    done = traced("--trace-in", "hermes")
    assert (done.returncode, "choose from p.py, helpers.py" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("patterns", "names"),
    [
        (["call"], ["qwen3/call"]),
        (
            ["scenario:qwen3/call-*-reasoning"],
            ["qwen3/call-after-reasoning", "qwen3/call-in-reasoning"],
        ),
        (["glm47/no-argument?", "answer"], ["glm47/no-arguments", "qwen3/answer"]),
    ],
)
def test_patterns_choose_scenarios(shared, patterns, names):
    assert shared.scenarios("qwen3+hermes", patterns) == [f"scenario:{name}" for name in names]


def test_a_pattern_that_matches_nothing_is_refused(shared):
    with pytest.raises(streamcheck.StreamcheckError, match=r"no scenario matches.*answer"):
        shared.scenarios("qwen3", "anser*")
