"""`report` on a folder."""

import shutil
from pathlib import Path

SAMPLES = Path(__file__).parents[2] / "recordings"


def test_a_folder_gets_a_summary_and_one_example_of_each_fault(cli, refused, tmp_path):
    (folder := tmp_path / "private").mkdir()
    for number, name in enumerate(["stop-leak", "answer", "stop-leak", "no-parser"]):
        shutil.copy(SAMPLES / f"{name}.jsonl", folder / f"{number}.jsonl")
    assert cli("report", folder, "-o", "all.md").returncode == 0
    text = (tmp_path / "all.md").read_text()
    assert text.count(": What happened") == 2
    for words in ("4 streams", "error in 2 streams", "0.jsonl, 2.jsonl", "replay 3.jsonl", "three"):
        assert words in text
    assert "private" not in text

    (folder / "broken.jsonl").touch()
    assert cli("report", folder, "-o", "all.html", "--redact").returncode == 2
    text = (tmp_path / "all.html").read_text()
    assert "1 not read" in text
    assert "three" not in text
    assert "one file" in refused("report", folder, "-o", "b.md", "--redact", "--recording", "r")
