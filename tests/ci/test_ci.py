"""JUnit XML, GitHub's annotations, baselines and --fail-unchecked."""

import json
import re
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from streamcheck.ci.baseline import Baseline, KnownFinding
from streamcheck.ci.cases import Case, Problem
from streamcheck.ci.github import as_annotations
from streamcheck.ci.junit import as_junit
from streamcheck.errors import StreamcheckError
from tests.proxying import content_chunk
from tests.streams import sse

ROOT = Path(__file__).parents[2]
HOSTILE = (
    ']]></failure><x a="&amp;">\x00\x1b[2J\ufffe\ud800\u2028\r\n::stop-commands::x\n%0A日本'
    "##[error]a ##vso[task.complete] [[ATTACHMENT|secret.txt]]"
)
ANNOTATION = re.compile(r"::(error|warning|notice) (?:file=([^,:]*),)?title=([^,:]*)::(.*)")


def outcomes(xml):
    """Return each case's outcome by its name, once the suite's counts are seen to agree."""
    [suite] = ElementTree.fromstring(xml)
    tags = [case[0].tag if len(case) else "pass" for case in suite.iter("testcase")]
    counts = [int(suite.get(name)) for name in ("tests", "failures", "errors", "skipped")]
    assert counts == [len(tags), *map(tags.count, ("failure", "error", "skipped"))]
    return dict(zip((case.get("name") for case in suite.iter("testcase")), tags, strict=True))


def hostile_cases():
    def problem(**fields):
        return Problem(rule=HOSTILE, severity="error", message=HOSTILE, details=[HOSTILE], **fields)

    return [
        Case(HOSTILE, [problem(fails=True)], group=HOSTILE),
        Case("known", [problem(fails=False, is_known=True)]),
        Case("skipped", skipped=HOSTILE),
        Case("unread", error=HOSTILE),
    ]


def test_stream_text_stays_text_in_junit():
    xml = as_junit("check", hostile_cases())
    assert list(outcomes(xml).values()) == ["failure", "skipped", "skipped", "error"]
    root = ElementTree.fromstring(xml)
    assert root.find(".//x") is None
    text = root.find(".//failure").text
    assert ']]></failure><x a="&amp;">' in text
    assert "%0A日本##[error]" in text
    assert xml.isascii()
    assert not re.search(r"(?m)^\s*::|##|\[\[ATTACHMENT\|", xml)


def test_stream_text_stays_text_in_annotations():
    *lines, totals = as_annotations("check", hostile_cases()).splitlines()
    assert [ANNOTATION.fullmatch(line)[1] for line in lines] == ["error", "notice", "error"]
    assert all("%250A日本" in ANNOTATION.fullmatch(line)[4] for line in lines)
    assert not re.search("[\x00-\x1f\u2028]", "".join(lines))
    assert totals == "streamcheck check: 1 error, 1 failed, 2 skipped"


def test_check_as_junit(cli):
    refusal = ROOT / "tests/recording/format-2-refusal.jsonl"
    done = cli("check", "stop-leak", "answer", "gone.sse", refusal, "--format", "junit")
    expected = {"stop-leak": "failure", "answer": "pass", "gone.sse": "error"}
    assert (done.returncode, outcomes(done.stdout)) == (2, expected | {str(refusal): "skipped"})
    text = ElementTree.fromstring(done.stdout).find(".//failure").text
    assert all(words in text for words in ("marker-leak", "lost-text", "</think>", "fix: "))


def test_check_as_annotations(cli, tmp_path):
    (tmp_path / "a,b:c.sse").write_bytes(sse({"error": {"message": "50%\n::error::forged"}}))
    arguments = "check", "a,b:c.sse", "answer", "--format", "github"
    done = cli(*arguments, GITHUB_WORKSPACE=str(tmp_path.parent))
    line, totals = done.stdout.splitlines()
    level, file, title, message = ANNOTATION.fullmatch(line).groups()
    assert (level, title, done.returncode) == ("error", "streamcheck aborted", 1)
    assert file == f"{tmp_path.name}/a%2Cb%3Ac.sse"
    assert "50%25 ::error::forged" in message
    assert "1 failed, 1 passed" in totals


def test_a_baseline_accepts_one_fault_and_not_its_whole_rule(cli, tmp_path):
    def check(*arguments):
        return cli("check", *arguments, "--baseline", "known.json")

    assert check("stop-leak", "gone.sse").returncode == 2
    assert not (tmp_path / "known.json").exists()
    assert check("stop-leak").returncode == 0
    saved = (tmp_path / "known.json").read_text()
    shutil.copy(ROOT / "recordings/stop-leak.jsonl", tmp_path / "tomorrow.jsonl")
    done = check("tomorrow.jsonl", "--format", "junit")
    assert (done.returncode, outcomes(done.stdout)) == (0, {"tomorrow.jsonl": "skipped"})
    done = check("stop-leak", "interval-loss", "--format", "json")
    old, new = (json.loads(line)["findings"] for line in done.stdout.splitlines())
    lost = [[f["known"] for f in each if f["rule"] == "lost-text"] for each in (old, new)]
    assert (done.returncode, lost[0], set(lost[1])) == (1, [True], {False})
    assert "new: lost-text" in done.stderr
    assert "not seen this time: marker-leak" in check("answer").stdout
    assert (tmp_path / "known.json").read_text() == saved


def test_a_known_fault_that_gets_worse_is_new(tmp_path):
    path = tmp_path / "known.json"
    Baseline(path, "check").settle([KnownFinding("aborted", "warning")], is_whole_run=True)
    known = Baseline(path, "check").knows
    severities = ("note", "warning", "error")
    assert [known(KnownFinding("aborted", each)) for each in severities] == [True, True, False]


def test_a_file_that_is_not_this_commands_baseline_is_refused(tmp_path):
    path = tmp_path / "known.json"
    Baseline(path, "doctor").settle([], is_whole_run=True)
    doctors, sweeps = path.read_text(), (ROOT / "tests/frozen/10da9fa/baseline.json").read_text()
    for text in (doctors, sweeps, "", "[" * 5000, doctors.replace("1", "9")):
        path.write_text(text)
        with pytest.raises(StreamcheckError, match=r"known\.json"):
            Baseline(path, "check")


def test_unchecked_text_fails_only_on_request(cli, tmp_path):
    (tmp_path / "a.sse").write_bytes(content_chunk("Hi", "stop"))
    refusal = ROOT / "tests/recording/format-2-refusal.jsonl"
    assert cli("check", "answer", refusal, "--fail-unchecked").returncode == 0
    done = cli("check", "a.sse", "--format", "github")
    assert (done.returncode, "text of 1 could not be checked" in done.stdout) == (0, True)
    done = cli("check", "a.sse", "--fail-unchecked", "--ignore", "lost-text", "--baseline", "b")
    assert (done.returncode, "(--fail-unchecked)" in done.stdout) == (1, True)


def test_a_sweep_of_two_parsers_is_one_document(cli):
    faulty = f"{ROOT}/examples/my_parser.py:MyParser"
    done = cli("sweep", "answer", "-p", faulty, "-p", "qwen3", "--format", "junit")
    cases = list(ElementTree.fromstring(done.stdout).iter("testcase"))
    assert (done.returncode, [len(case) for case in cases]) == (1, [1, 0])
    assert "see: streamcheck replay answer" in cases[0][0].text
    assert cases[0].get("classname") != cases[1].get("classname")


def test_a_sweep_that_cannot_read_an_input_is_no_pass(cli):
    done = cli("sweep", "gone.sse", "-p", "qwen3", "--format", "junit")
    assert (done.returncode, list(outcomes(done.stdout).values())) == (2, ["error"])


def test_diff_fails_on_what_is_new_and_not_on_what_is_fixed(cli):
    worse = cli("diff", "answer", "stop-leak", "--format", "junit")
    assert (worse.returncode, outcomes(worse.stdout)) == (1, {"stop-leak": "failure"})
    better = cli("diff", "stop-leak", "answer", "--format", "junit")
    assert (better.returncode, outcomes(better.stdout)) == (0, {"answer": "pass"})
    faulty = f"{ROOT}/examples/my_parser.py:MyParser"
    done = cli("diff", "answer", "-p", "qwen3", "-p", faulty, "--format", "github")
    *lines, _ = done.stdout.splitlines()
    assert (done.returncode, {ANNOTATION.fullmatch(line)[1] for line in lines}) == (1, {"error"})
