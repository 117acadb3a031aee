"""Markup of no known family is a warning, unless the request may have asked for it."""

import pytest

from streamcheck import check
from tests.streams import end, found, row, stream


def rules(content, *messages, ids=False, finish="stop", **request):
    messages = [{"role": "user", "content": "Hi"}, *messages]
    source = stream(
        row([content], c=content), end(finish), ids=ids, request={"messages": messages, **request}
    )
    return [(rule, severity) for rule, severity, _ in found(check(source))]


@pytest.mark.parametrize("ids", [False, True])
@pytest.mark.parametrize(
    "content",
    [
        "<reasoning>Greet.</reasoning>Hi.",
        "\n<scratchpad>Greet.</scratchpad>\nHi.",
        "<answer>Five.</answer>",
        "<plan>Add.</plan>Five.",
        "Adding up.\n<final_answer>Five.</final_answer>",
        "[THINKING]Greet.[/THINKING]Hi.",
        "Greet them.</thinking>Hi.",
        'Checking.\n<tool_use>{"name": "f"}</tool_use>',
        "It is <|begin_of_box|>5<|end_of_box|>",
        "Greet.<|/mull|>Hi.",
        "◁plan▷Greet.◁/plan▷Hi.",
    ],
)
def test_unknown_markup_is_one_kind_of_warning(content, ids):
    assert {severity for _, severity in rules(content, ids=ids)} == {"warning"}


@pytest.mark.parametrize("ids", [False, True])
@pytest.mark.parametrize(
    "content",
    [
        "<p>Hello</p>",
        "<html><body><h1>Hi</h1></body></html>",
        "<details><summary>Why</summary>Because.</details>",
        "<dependency>\n  <groupId>org.example</groupId>\n</dependency>",
        "```xml\n<reasoning>a</reasoning>\n```",
        "Write `<|mull|>` first, and close it with `</reasoning>`.",
        "Wrap it in <answer> and </answer> if you like.",
        "<T> is a type parameter, as in List<T>.",
        "[INFO] The build passed.",
        "Use a | b, or x <|> y.",
    ],
)
def test_html_and_code_are_healthy(content, ids):
    assert rules(content, ids=ids) == []


@pytest.mark.parametrize("content", ["<verdict>Yes</verdict>", "Yes<|verdict|>"])
@pytest.mark.parametrize("role", ["system", "developer", "user", "tool"])
def test_a_message_may_ask_for_it(content, role):
    parts = [{"type": "text", "text": f"Reply like this: {content}"}]
    assert rules(content, {"role": role, "content": parts}) == []


@pytest.mark.parametrize(
    "asked", ["Put it in verdict tags.", "End with </verdict>.", "Reply in XML."]
)
def test_it_may_be_asked_for_in_other_words(asked):
    assert rules("<verdict>Yes</verdict>", {"role": "user", "content": asked}) == []


def test_a_tool_s_definition_may_ask_for_it():
    tool = {"type": "function", "function": {"name": "f", "description": "Gives a <verdict>."}}
    assert rules("<verdict>Yes</verdict>", tools=[tool]) == []


def test_an_earlier_reply_proves_nothing():
    earlier = {"role": "assistant", "content": "<verdict>No</verdict>"}
    later = {"role": "user", "content": "Sure?"}
    assert rules("<verdict>Yes</verdict>", earlier, later) == [("not-separated", "warning")]


def test_a_frame_counts_even_if_the_reply_ends_inside_it():
    assert ("not-separated", "warning") in rules("<reasoning>First", finish="length")


@pytest.mark.parametrize(
    ("content", "count"), [("<reasoning>a</reasoning>b", 1), ("<x1>a</x1>", 0)]
)
def test_with_no_request_only_a_tag_for_reasoning_or_calls_counts(content, count):
    source = stream(row([content], c=content), end(), ids=False, request=False)
    assert len(found(check(source))) == count


@pytest.mark.parametrize(
    ("model", "content"),
    [
        ("granite-3.2", "Sure. Here is my response: yes."),
        ("phi-4-mini", "Import functools"),
        ("Qwen3", 'Use <param name="x">1</param> or <role>admin</role> for <user>.'),
    ],
)
def test_markers_that_are_ordinary_text_raise_no_alarm(model, content):
    source = stream(row([content], c=content), end(), ids=False, model=model)
    assert found(check(source)) == []
