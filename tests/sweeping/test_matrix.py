"""The table of parsers against triggers, and the specs that stand for many parsers."""

import json
import re
from types import SimpleNamespace

import pytest

from streamcheck.engines.registered import pair_names
from streamcheck.sweeping.matrix import Outcome, Row
from streamcheck.views.matrix import legend
from streamcheck_parsers.boundary import EngineInfo
from tests.streams import FAMILIES

HOSTILE = """
class Hostile:
    setup = "qwen3+none"

    def __init__(self, *_): pass

    def step(self, *_):
        raise ValueError("</pre><script>alert(1)</script>")
"""


def pairs(reasoning, tool):
    found = pair_names(EngineInfo("1", reasoning.split(), tool.split()), FAMILIES)
    return [(name, pair and pair.spec) for name, pair in found]


def test_each_name_is_paired_with_the_engines_other_parser_for_its_family():
    assert pairs("qwen3 mimo nemotron_v3 hf", "hermes mimo qwen3_coder xlam hf unheard_of") == [
        ("hermes", "qwen3+hermes"),
        ("hf", None),
        ("mimo", "mimo+mimo"),
        ("nemotron_v3", "nemotron_v3+qwen3_coder"),
        ("qwen3", "qwen3+hermes"),
        ("qwen3_coder", "qwen3+qwen3_coder"),
        ("unheard_of", None),
        ("xlam", "none+xlam"),
    ]


def test_names_are_paired_as_the_engine_writes_them():
    assert pairs("deepseek-v3", "deepseekv31")[0] == ("deepseek-v3", "deepseek-v3+deepseekv31")


def test_a_name_whose_two_parsers_are_for_different_families_has_both_tested():
    assert [spec for _, spec in pairs("deepseek_v3", "deepseek_v3")] == [
        "none+deepseek_v3",
        "deepseek_v3+none",
    ]


@pytest.fixture
def two_parsers(tmp_path):
    (tmp_path / "hostile.py").write_text(HOSTILE)
    return "sweep", "scenario:qwen3/answer", "-p", "hostile.py:Hostile", "-p", "qwen3"


def test_several_parsers_end_in_one_table(cli, two_parsers, tmp_path):
    done = cli(*two_parsers, "--report", "out.md")
    assert done.returncode == 1
    assert re.search(r"hostile.py:Hostile +1( +·){4}\nqwen3( +·){5}\n", done.stdout)
    assert "Faults in 1 of the 2 parsers swept." in done.stdout
    rows = [line.split(" | ") for line in (tmp_path / "out.md").read_text().splitlines()[6:]]
    assert [(row[0], row[3]) for row in rows] == [
        ("| `hostile.py:Hostile`", "1"),
        ("| `qwen3`", "–"),
    ]


def test_a_cell_of_the_html_has_its_example_as_text(cli, two_parsers, tmp_path):
    done = cli(*two_parsers, "--report", "out.html", "--format", "json")
    [fault] = json.loads(done.stdout.splitlines()[0])["faults"]
    page = (tmp_path / "out.html").read_text()
    assert page.count("<div popover") == 1
    assert fault["command"] in page
    assert "&lt;script&gt;alert(1)" in page
    assert not re.search("<script|https?:", page)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["replay", "-p", "vllm:*"], "only sweep and diff take a pattern"),
        (["sweep", "-p", "vllm:*", "--watch"], "--watch cannot be used with *"),
        (["sweep", "-p", "vllm:qwen3+*"], "a pattern matches single names"),
        (["sweep", "-p", "ollama:*"], "ollama cannot list its parsers"),
        (["sweep", "-p", "qwen3", "--report", "out.pdf"], "ends in .md or .html"),
        (["sweep", "-p", "vllm@0.20.0..0.35.0:hermes"], "only diff takes a range"),
        (["diff", "-p", "vllm:*", "-p", "qwen3"], "give both parsers a pattern"),
        (["diff", "-p", "vllm@0.35.0..0.20.0:hermes"], "give the older release first"),
        (["diff", "-p", "vllm@0.19.0..0.35.0:hermes"], "before 0.20.0"),
        (["diff", "-p", "vllm@0.20.0..0.35.0:*"], "not both"),
        (["diff", "-p", "ollama@0.1..0.2:qwen3"], "takes no range"),
    ],
)
def test_bad_specs(refused, arguments, words):
    assert words in refused(*arguments)


def test_a_report_is_not_written_through_a_dangling_link(refused, tmp_path):
    link = tmp_path / "table.md"
    link.symlink_to(tmp_path / "elsewhere.md")
    assert "--force" in refused("sweep", "answer", "-p", "qwen3", "--report", str(link))


def test_one_release_does_not_hide_the_forbidden_replies_of_another():
    forbidden = Outcome([SimpleNamespace(reply_can_occur=False)])
    old = Row("vllm@1", "hermes", None, None, forbidden)
    new = Row("vllm@2", "hermes", None, None, Outcome())
    assert legend([old]).endswith("not counted: hermes 1.")
    assert legend([old, new]).endswith("not counted: vllm@1:hermes 1.")
