import json

import pytest

from streamcheck.sources.samples import read_sample
from tests.events import MESSAGES, ROLE, chat
from tests.streams import sse
from tests.test_docs import blocks


@pytest.fixture
def folder(tmp_path):
    files = {
        "a.jsonl": read_sample("stop-leak"),
        "b/c.jsonl": read_sample("stop-leak"),
        "b/cut.log": b"12:00 " + sse(ROLE, chat(content="Hi")),
        "d.sse": sse(*MESSAGES),
        "d.request.json": b'{"temperature": 0, "messages": []}',
        "d.twin.json": b'{"content": [{"type": "text", "text": "Other."}]}',
        "prompts.jsonl": b'{"messages": []}\n',
        "README.md": b"Our streams.",
        ".git/e.sse": b"",
    }
    for name, data in files.items():
        (tmp_path / "runs" / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / "runs" / name).write_bytes(data)
    return tmp_path / "runs"


def test_a_folder_stands_for_its_streams(cli, folder):
    done = cli("check", "runs", "--format", "json")
    results = [json.loads(line) for line in done.stdout.splitlines()]
    names = ["a.jsonl", "b/c.jsonl", "b/cut.log", "d.sse"]
    assert [result["source"] for result in results] == [f"runs/{name}" for name in names]
    assert {finding["rule"] for finding in results[-1]["findings"]} == {"twin-mismatch"}
    assert (done.returncode, done.stderr) == (1, "")


def test_the_summary_counts_by_rule(cli, folder):
    (folder / "z.sse").write_text("Dear diary")
    done = cli("check", "runs", "--details")
    headline, first, *_ = done.stdout.split("\n\n")[-1].splitlines()
    assert headline == "5 streams: 2 with errors, 2 with warnings, 1 not read"
    assert " ".join(first.split()) == "error marker-leak 4 in 2 streams, first runs/a.jsonl"
    assert done.returncode == 2


def test_an_ignored_rule_neither_shows_nor_fails(cli):
    done = cli("check", "stop-leak", "--ignore", "marker-leak,lost-text")
    assert done.returncode == 0
    assert "marker-leak" not in done.stdout
    assert done.stdout.endswith("ignored  3 findings\n")
    assert cli("check", "stop-leak", "--ignore", "marker-leak").returncode == 1


def test_fail_on_lowers_the_bar(cli):
    codes = [cli("check", "no-parser", "--fail-on", s).returncode for s in ("error", "warning")]
    assert codes == [0, 1]


def test_an_unknown_rule_gets_a_suggestion(refused):
    assert "did you mean lost-text?" in refused("check", "answer", "--ignore", "lost-txt")


def test_the_summary_in_the_manual_is_real(cli):
    [command], [summary] = blocks("check.md", "sh"), blocks("check.md", "text")
    assert cli(*command.split()[1:]).stdout.endswith(summary)
