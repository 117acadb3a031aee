"""The notes and warnings on replies that are legal, but leave an agent with nothing to use."""

import pytest

from streamcheck import check
from tests.events import (
    CREATED,
    MESSAGE_START,
    ROLE,
    block,
    block_stop,
    call,
    chat,
    item,
    line,
    message_end,
    response,
    response_end,
    saved,
    text_item,
    usage,
)
from tests.streams import end, found, row, stream

HI, STOP, CALLED = chat(content="Hi."), chat("stop"), chat("tool_calls")
WORDS = "High tide is at noon, and low tide is at six."
SAID = item(0, text_item("Hi."), "Hi.")
CITATION = {"type": "url_citation", "url_citation": {"url": "https://example.com"}}


def text_then_tool(text):
    blocks = (
        block(0, "text", text=text),
        block_stop(0),
        block(1, "tool_use", id="a", name="f", input={}),
    )
    return saved(MESSAGE_START, *blocks, block_stop(1), *message_end("tool_use"))


def annotated(**fields):
    added = response("output_text.annotation.added", item_id="message", **fields)
    return saved(CREATED, *SAID[:3], added, *SAID[3:], response_end())


@pytest.mark.parametrize(
    ("words", "awkward", "fine"),
    [
        (
            "content before the call",
            saved(ROLE, chat(content="\n\n"), call(), CALLED),
            saved(ROLE, chat(content=""), call(), chat(content="\n"), CALLED),
        ),
        ("content before the call", text_then_tool("\n"), text_then_tool("\nLooking.")),
        (
            'role is ""',
            saved(ROLE, chat(role=""), HI, STOP),
            saved(ROLE, chat(role=None), HI, STOP),
        ),
        ('role is ""', saved(line(True, role="", content="Hi")), saved(line(True, content="Hi"))),
        (
            "annotation has no index",
            saved(ROLE, HI, chat(annotations=[CITATION]), STOP),
            saved(ROLE, HI, chat(annotations=[CITATION | {"index": 0}]), STOP),
        ),
        ("annotation_index", annotated(), annotated(annotation_index=0)),
        (
            "the whole answer",
            saved(ROLE, chat(content=WORDS), STOP),
            saved(ROLE, chat(content=WORDS[:4]), chat(content=WORDS[4:]), STOP),
        ),
        (
            "the whole answer",
            stream(row("It"), row(" is"), row(" noon"), row(".", c="It is noon."), end()),
            stream(row("It¦ is¦ noon¦.", c="It is noon."), end()),
        ),
        (
            "used up the token limit",
            saved(ROLE, chat(reasoning="Hm"), chat("length")),
            saved(ROLE, chat(reasoning="Hm"), HI, chat("length")),
        ),
        (
            "used up the token limit",
            saved(
                ROLE, chat("length"), usage(5, completion_tokens_details={"reasoning_tokens": 5})
            ),
            saved(ROLE, chat("length"), usage(1)),
        ),
    ],
)
def test_a_note_comes_only_when_it_applies(words, awkward, fine):
    [finding] = check(awkward).findings
    assert (finding.rule, finding.severity, words in finding.message) == ("compat", "note", True)
    assert check(fine).findings == []


STOPS = {"stop": ["is"]}


@pytest.mark.parametrize(
    ("source", "warns"),
    [
        (saved(ROLE, STOP, request=STOPS), True),
        (saved(MESSAGE_START, *message_end("stop_sequence", stop_sequence="is")[:1]), True),
        (stream(row("is", finish="stop", stop_reason="is"), request=STOPS), True),
        (saved(ROLE, STOP, request={}), False),
        (saved(ROLE, HI, STOP, request=STOPS), False),
        (saved(ROLE, chat("stop", choice={"stop_reason": 2}), request=STOPS), False),
        (stream(end(), request=STOPS), False),
    ],
)
def test_a_stop_string_that_leaves_the_reply_empty(source, warns):
    assert (("stop-string", "warning", 2) in found(check(source))) == warns


@pytest.mark.parametrize(
    ("prompt", "content", "rules"),
    [
        ("Hi", "<reasoning>Greet.</reasoning>Hi.", ["not-separated"]),
        ("Think in <reasoning> first.", "<reasoning>Greet.</reasoning>Hi.", []),
        ("Hi", "Some hosts write <reasoning> here.", []),
    ],
)
def test_reasoning_in_tags_that_nobody_asked_for(prompt, content, rules):
    request = {"messages": [{"role": "user", "content": prompt}]}
    report = check(saved(ROLE, chat(content=content), STOP, request=request))
    assert [finding[0] for finding in found(report)] == rules
