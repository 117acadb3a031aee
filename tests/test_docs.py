"""The manual says what the code does."""

import re

import streamcheck
from docs.generate import DOCS, rules_page


def blocks(page, language):
    text = (DOCS / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def test_the_rules_page_is_current():
    assert (DOCS / "rules.md").read_text(encoding="utf-8") == rules_page()


def test_the_python_example_holds():
    [example] = blocks("python.md", "python")
    assert "assert" in example
    exec(example, {})


def test_the_example_recording_opens(tmp_path):
    [example] = blocks("recording-format.md", "json")
    (tmp_path / "example").write_text(example)
    assert streamcheck.replay(tmp_path / "example", "none").replays[0].steps[0].text == "Hi"


def test_the_example_view_is_real(cli):
    [example] = blocks("replay.md", "text")
    assert set(example.splitlines()) <= set(cli("replay", "--parser", "qwen3").stdout.splitlines())
