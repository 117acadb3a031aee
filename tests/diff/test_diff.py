"""The diff raises no false alarm on a correct parser, and misses no damage in a faulty one."""

import re

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from streamcheck import check, replay
from tests.parsers.test_reference import BITS, SPECS
from tests.rig.script import REPLIES, call, thought
from tests.streams import EOS, WITH_TOOLS, end, found, row, stream

TEXT_RULES = {"lost-text", "extra-text", "misrouted-text", "marker-leak", "wrong-arguments"}


def tokens_of(text):
    return re.findall(r"</?think>|</?tool_call>| ?\w+|.", text, re.DOTALL)


@given(
    st.lists(st.sampled_from(BITS), min_size=1, max_size=12).map("".join),
    st.sampled_from(SPECS),
    st.integers(1, 8),
    st.integers(0, 20),
    st.booleans(),
)
def test_the_reference_parser_never_gets_a_fault(text, spec, interval, hold_back, truncated):
    rows = [row([token]) for token in tokens_of(text)] + [
        row(finish="length") if truncated else end()
    ]
    source = stream(*rows, request=WITH_TOOLS)
    stop = "#" * (hold_back + 1)
    [run] = replay(source, spec, server_parser=spec, stream_interval=interval, stop=stop).replays
    assert {rule for rule, *_ in found(run, "error")} & TEXT_RULES == set()


@pytest.mark.parametrize(
    "text", [replies[0] for replies in REPLIES.values() if len(replies[0]) < 400]
)
def test_the_reference_parser_has_no_fault_wherever_a_reply_is_truncated(text):
    tokens = tokens_of(text)
    for count in range(1, len(tokens)):
        rows = [row([token]) for token in tokens[:count]]
        [run] = replay(stream(*rows, row(finish="length"), request=WITH_TOOLS), "qwen3").replays
        assert found(run, "error") == []
        whole = stream(*(row([token]) for token in tokens), end(), request=WITH_TOOLS)
        [run] = replay(whole, "qwen3", stop=tokens[count][-3:]).replays
        assert {rule for rule, *_ in found(run, "error")} <= {"invalid-arguments"}


sentences = st.lists(
    st.sampled_from(
        ["the", "the", "tide", "turns", "at", "a", "ten", "then", "think", "日本", "."]
    ),
    min_size=3,
    max_size=25,
).map(" ".join)


def lagging(text, lag, channel_of):
    """Send each character to `channel_of(offset)`, `lag` characters after its token."""
    rows, decoded_length, sent_length = [], 0, 0
    for token in [*tokens_of(text), EOS]:
        decoded_length += len(token)
        upto = len(text) if token == EOS else max(decoded_length - lag, sent_length)
        sent = {
            c: "".join(text[n] for n in range(sent_length, upto) if channel_of(n) == c)
            for c in "rc"
        }
        rows.append(row([token], **sent, finish="stop" if token == EOS else None))
        sent_length = upto
    return stream(*rows, request={"stop": "#" * (lag + 1)})


def right_channel(reasoning, offset):
    if len("<think>") <= offset < len(thought(reasoning)) - len("</think>\n\n"):
        return "r"
    return "c" if offset >= len(thought(reasoning)) - 2 else None


def quoted(report, rule):
    return "".join(re.search('"(.*)"', f.message)[1] for f in report.findings if f.rule == rule)


@given(st.data(), sentences, sentences, st.integers(0, 30))
def test_any_dropped_stretch_is_found_as_lost_and_as_nothing_else(data, reasoning, content, lag):
    # With no character in both channels, a misroute cannot explain the same deltas.
    text = thought(reasoning) + content.upper().replace("日本", "世界").replace(".", "!")
    start = data.draw(st.integers(0, len(text) - 1))
    dropped = range(start, data.draw(st.integers(start + 1, min(start + 40, len(text)))))
    lost = "".join(text[n] for n in dropped if right_channel(reasoning, n))
    assume(lost.strip())
    source = lagging(text, lag, lambda n: None if n in dropped else right_channel(reasoning, n))
    report = check(source, server_parser="qwen3")
    assert {rule for rule, *_ in found(report)} == {"lost-text"}
    assert sorted(quoted(report, "lost-text").replace(" ", "")) == sorted("".join(lost.split()))


@given(sentences, sentences, st.integers(1, 30), st.integers(0, 30))
def test_a_parser_that_switches_early_is_found_to_misroute_and_leak(reasoning, content, early, lag):
    text = thought(reasoning) + content
    switch = max(text.index("\n</think>") - early, len("<think>\n") + 1)
    source = lagging(text, lag, lambda n: "c" if n >= switch else right_channel(reasoning, n))
    report = check(source, server_parser="qwen3")
    assert {rule for rule, *_ in found(report)} == {"misrouted-text", "marker-leak"}
    assert (
        quoted(report, "misrouted-text").strip() == text[switch : text.index("\n</think>")].strip()
    )


@given(st.data(), sentences)
def test_any_repeated_delta_is_found_as_extra_and_as_nothing_else(data, content):
    tokens = tokens_of(content)
    twice = data.draw(st.integers(0, len(tokens) - 1))
    assume(tokens[twice].strip())
    rows = [row([t], c=t) for t in tokens]
    rows.insert(twice + 1, row(c=tokens[twice]))
    report = check(stream(*rows, end()))
    assert {rule for rule, *_ in found(report)} == {"extra-text"}
    assert len(quoted(report, "extra-text").replace(" ", "")) == len(tokens[twice].strip())


def test_text_that_starts_like_the_marker_before_it_is_no_leak():
    source = stream(
        row("<think>¦a¦ b", r="a"), row("</think>¦<b>", c="<b>"), row("x¦y", c="x"), end()
    )
    assert found(check(source)) == [("lost-text", "error", 2), ("lost-text", "error", 4)]


def test_reasoning_that_is_flushed_after_the_answer_began_is_healthy():
    source = stream(row("<think>¦a <", r="a"), row("</think>¦b", c="b"), end(r=" <"))
    assert found(check(source)) == []


def test_a_long_loss_is_one_finding():
    numbers = [f" {n}" for n in range(5000)]
    rows = [row([t], c="" if 10 <= n < 4900 else t) for n, t in enumerate(numbers)]
    assert found(check(stream(*rows, end()))) == [("lost-text", "error", 12)]


def test_each_choice_is_checked_by_itself():
    rows = [row("A", c="A"), row("B¦!", c="B", choice=1), end(choice=1), end()]
    [finding] = check(stream(*rows)).findings
    assert (finding.rule, finding.choice, finding.chunk) == ("lost-text", 1, 3)


@pytest.mark.parametrize(
    "rows",
    [
        [row("<|muse|>¦Hm.¦<|say|>¦Hi", r="Hm.", c="Hi"), end()],
        [row("<|lane|>¦final¦<|say|>¦Hi", c="Hi"), end()],
        [row("<muse>¦Hm.", r="Hm.", finish="length")],
        [
            row('[CALL]get_tide{"port": "A"}', name="get_tide", args='{"port": "A"}'),
            end("tool_calls"),
        ],
        [
            row("<tool_call>¦get_tide(port=A)¦</tool_call>", name="get_tide", args='{"port": "A"}'),
            end("tool_calls"),
        ],
    ],
)
def test_a_format_that_we_cannot_read_is_skipped_and_not_faulted(rows):
    report = check(stream(*rows, request=WITH_TOOLS))
    assert found(report) == []
    assert "format" in {skip.rule: skip.why for skip in report.skipped}["lost-text"]


def test_markers_that_are_special_tokens_reach_the_reference_parser():
    rows = [row([token]) for token in ("<think>", "a", "</think>", "b")]
    source = stream(*rows, end(), special=("<think>", "</think>"))
    ours, plain = replay(source, ["qwen3", "none"]).replays
    assert (ours.choices[0].reasoning, ours.choices[0].content) == ("a", "b")
    assert [step.text for step in plain.steps] == ["", "a", "", "b", ""]


@pytest.mark.parametrize(
    ("rows", "settings", "spec"),
    [
        ([row("<think>¦a¦</think>¦b", r="a", c="b")], {}, "qwen3+hermes"),
        ([row("<think>¦a¦</think>¦b", c="<think>a</think>b")], {}, "none"),
        ([row("a¦</think>¦b", c="a</think>b")], {"prompt": ["<|im_start|>", "<think>"]}, "none"),
        ([row("<think>¦a¦</think>", r="a"), row([call("f")], c=call("f"))], {}, "qwen3+none"),
        (
            [row("<think>¦a", c="<think>a"), row([call("f")], name="f", args="{}")],
            {},
            "none+hermes",
        ),
        ([row([call("f")], c=call("f"))], {"request": WITH_TOOLS}, "qwen3+hermes"),
        ([row("Hi", c="Hi")], {"model": "Qwen/Qwen3-8B"}, "qwen3+hermes"),
        ([row("Hi", c="Hi")], {}, "none"),
        ([row("<think>¦a", c="<think>a")], {"prompt": ["<think>", "</think>"]}, "qwen3+hermes"),
    ],
)
def test_the_setup_is_inferred(rows, settings, spec):
    report = check(stream(*rows, end(), **settings))
    assert (report.server_parser, report.server_parser_inferred) == (spec, True)


@pytest.mark.parametrize("head", ["<", "<t"])
def test_a_fragment_that_two_markers_share_is_given_to_the_one_in_its_place(head):
    rows = [
        row("<think>¦a¦\n¦</think>", r="a"),
        row(["\n\n", call("f")], c=f"\n\n{head}", name="f", args="{}"),
    ]
    assert "the head of <tool_call>" in check(stream(*rows, end("tool_calls"))).findings[0].message


def test_dropped_spaces_are_losses_and_nothing_else():
    rows = [
        row("<think>"),
        row("\n¦The¦ tide", r="Thetide"),
        row(" table¦ will¦ know", r="tablewillknow"),
    ]
    assert {rule for rule, *_ in found(check(stream(*rows, row("</think>"), end())))} == {
        "lost-text"
    }
