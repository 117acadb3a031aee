"""The manual says what the code does."""

import re
import subprocess

import pytest

import streamcheck
from docs.generate import DOCS, PAGES


def blocks(page, language):
    text = (DOCS / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.mark.parametrize("name", PAGES)
def test_a_generated_page_is_current(name):
    assert (DOCS / name).read_text(encoding="utf-8") == PAGES[name]()


MANUAL = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
# What needs a server, an engine, a terminal, the network or a file of the reader's own.
NOT_OFFLINE = re.compile(
    r"capture|doctor|proxy|serve |tui|vllm|sglang|llama\.cpp|ollama|--watch|--tokenizer"
    r"|\.(jsonl|sse|txt|log)\b|streams\b"
)
OFFLINE = sorted(
    {
        line.removeprefix("uv run ").partition(" #")[0].strip()
        for page in MANUAL
        for block in blocks(page, "sh")
        for line in block.replace("\\\n", "").splitlines()
        if re.match(r"(uv run |printf .*\| )?streamcheck ", line) and not NOT_OFFLINE.search(line)
    }
)


@pytest.mark.parametrize("line", OFFLINE)
def test_the_offline_commands_run(line, cli, tmp_path):
    (tmp_path / "examples").symlink_to(DOCS.parent / "examples")
    # The shell runs the line, with a function in place of the command that prints what it gets.
    script = f"streamcheck() {{ printf '%s\\0' \"$@\"; cat; }}; {line}"
    given = subprocess.check_output(script, shell=True, cwd=tmp_path, input="", text=True)
    *arguments, stdin = given.split("\0")
    done = cli(*arguments, stdin=stdin)
    assert done.returncode in (0, 1), done.stderr
    assert done.stdout


def test_every_link_leads_somewhere():
    for page in MANUAL:
        text = re.sub(r"(?s)```.*?```", "", page.read_text(encoding="utf-8"))
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / file if file else page).read_text(encoding="utf-8")
            headings = re.findall(r"(?m)^#+ (.*)", target)
            anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert not anchor or anchor in anchors, (page.name, file, anchor)


def test_the_python_example_holds():
    [example] = blocks("python.md", "python")
    assert "assert" in example
    exec(example, {})


def test_the_example_recording_opens(tmp_path):
    [example] = blocks("formats.md", "json")
    (tmp_path / "example").write_text(example)
    assert streamcheck.replay(tmp_path / "example", "none").replays[0].steps[0].text == "Hi"


def test_the_worked_example_is_real(cli):
    _, rows, findings = blocks("concepts.md", "text")
    assert set((rows + findings).splitlines()) <= set(cli("replay").stdout.splitlines())


def test_the_example_view_is_real(cli):
    [example] = blocks("replay.md", "text")
    assert set(example.splitlines()) <= set(cli("replay", "--parser", "qwen3").stdout.splitlines())
