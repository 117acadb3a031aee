"""The summary of `diff` over many parsers or releases agrees with the details above it."""

import pytest

import streamcheck
from streamcheck.analysis.session import Session
from streamcheck.sweeping.comparing import diff_input
from streamcheck.sweeping.diff_report import to_diff_report
from streamcheck.views.console import Terminal
from streamcheck.views.many_changes import Compared, show_parsers_changed, show_releases_changed
from tests.streams import FAMILIES
from tests.sweeping.parsers import REASONING, write_parser


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """The new parser loses the end of the content when it streams, and more when it does not."""
    folder = tmp_path_factory.mktemp("parsers")

    def whole(content):
        reply = {"reasoning": "The tide table will know.", "content": content}
        return ["return delta\n    def parse_whole(self, text, ids):", f"delta = {reply}"]

    loses = "delta['content'] = delta['content'].replace('noon', '')"
    old = write_parser(folder / "old.py", *whole("High tide is at noon."))
    new = write_parser(folder / "new.py", loses, *whole("High"))
    with Session() as session:
        parsers = session.parsers([old, new])
        result = diff_input(streamcheck.load(REASONING), *parsers, FAMILIES, budget=0)
    return to_diff_report(result, [])


@pytest.mark.parametrize("show", [show_parsers_changed, show_releases_changed])
def test_a_change_with_streaming_and_one_without_count_as_two(report, show, capsys):
    assert [each.streamed for each in report.changes] == [True, False]
    assert {each.key[:3] for each in report.changes} == {("new", "lost-text", "the content")}
    show(Terminal(), [Compared("qwen3", [report, report])], show_all=False)
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].startswith("2 new in 2 replies")
    assert lines[-1].split() == ["qwen3", "2", "new"]
