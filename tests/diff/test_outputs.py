"""Two outputs diverge where one sends something that the other never sends in that place."""

import pytest

from streamcheck.diff.outputs import Position, first_divergence
from streamcheck.model.output import Output
from streamcheck.model.stream import ChunkChoice
from streamcheck_parsers.boundary import CallDelta, Delta


def sent(*deltas, choice=0):
    """Return one sender's outputs. The first delta is in chunk 1."""
    return {choice: Output(choice, [ChunkChoice(n, choice, d) for n, d in enumerate(deltas, 1)])}


def call(name=None, arguments="", index=0):
    return Delta(tool_calls=(CallDelta(index, name and f"id{index}", name, arguments),))


@pytest.mark.parametrize(
    ("one", "other", "chunk"),
    [
        ([Delta("a"), call("get_tide", "{}")], [Delta("a"), Delta(), call("get_wind", "{}")], 2),
        ([call("f"), call(arguments='{"a": 1}')], [call("f", '{"a": '), call(arguments="2}")], 2),
        ([call("f", "{}"), call("f", "{}", index=1)], [call("f", "{}")], 2),
        ([Delta("ab"), Delta("c"), Delta("d")], [Delta("a"), Delta("b"), Delta(), Delta("d")], 2),
        ([Delta("a"), Delta("b")], [Delta("a"), Delta(), Delta(content="b")], 2),
    ],
    ids=["tool name", "arguments", "one call more", "lost text", "channel"],
)
def test_they_diverge_at_the_first_difference(one, other, chunk):
    assert first_divergence([sent(*one), sent(*other)]) == Position(chunk, 0)
    assert first_divergence([sent(*other), sent(*one)]) == Position(chunk, 0)


def test_buffering_and_whitespace_are_no_divergence():
    eager = sent(Delta("a "), Delta("b\n"), Delta(content="\nc"), call("f"), call(arguments="{ }"))
    late = sent(Delta(), Delta(), Delta("a b", "c", call("f", "{}").tool_calls))
    assert first_divergence([eager, late]) is None


def test_any_two_of_several_senders_count_and_the_choice_is_named():
    senders = [sent(Delta("a"), Delta(text), choice=1) for text in "bbc"]
    assert first_divergence(senders) == Position(2, 1)
