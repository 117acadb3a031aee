"""A diagnosis reads some details from a finding's message, so rewording must not lose them."""

import pytest

from streamcheck.analysis.session import Session
from streamcheck.diagnosis.case import is_about_final_event
from streamcheck.rules import aborted, invalid_arguments, marker_leak
from streamcheck.rules.marker_search import marker_of
from tests.events import ARGUMENTS, CREATED, ROLE, call_item, item, response_end, saved, text_item
from tests.rules.test_rules import FAULTY


def only_finding(source):
    [finding] = [f for f in Session().analyse(source).result.findings if f.severity != "note"]
    return finding


@pytest.mark.parametrize(
    ("name", "marker", "is_partial"),
    [
        ("no IDs: marker", "</think>", False),
        ("no IDs: tail", "</think>", True),
        ("one character of a marker", "</think>", True),
        ("no IDs: no tool parser", "<tool_call>", False),
        ("invented text", None, False),
    ],
)
def test_the_marker(name, marker, is_partial):
    finding = only_finding(FAULTY[name][0])
    assert marker_of(finding) == marker
    assert marker_leak.is_about_partial_marker(finding) == is_partial


def test_empty_arguments():
    empty, broken = (only_finding(FAULTY[name][0]) for name in ("arguments lost", "NaN"))
    assert invalid_arguments.is_about_empty_arguments(empty)
    assert not invalid_arguments.is_about_empty_arguments(broken)


def test_the_servers_message():
    finding = only_finding(saved(ROLE, {"error": {"message": "out of memory"}}))
    assert aborted.server_message(finding) == "out of memory"


@pytest.mark.parametrize(
    ("events", "rule"),
    [
        ([*item(0, text_item("High tide"), "High"), response_end()], "lost-text"),
        (
            [
                *item(0, call_item(ARGUMENTS), ARGUMENTS),
                response_end(call_item(ARGUMENTS, call_id="b")),
            ],
            "call-identity",
        ),
    ],
)
def test_a_final_event_that_disagrees_with_the_deltas(events, rule):
    finding = only_finding(saved(CREATED, *events))
    assert finding.rule == rule
    assert is_about_final_event(finding)
