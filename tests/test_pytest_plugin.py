"""The plugin, in a real pytest run."""

import subprocess
import sys

import pytest

from tests.sweeping.parsers import write_parser


@pytest.fixture
def run_pytest(tmp_path):
    def run(source):
        (tmp_path / "test_it.py").write_text(source)
        # Only this plugin is loaded, through its entry point.
        options = ["--disable-plugin-autoload", "-p", "streamcheck", "--strict-markers", "-v"]
        command = [sys.executable, "-m", "pytest", *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    return run


def test_a_run_that_does_not_use_it_imports_next_to_nothing(run_pytest):
    shown = run_pytest("""
import sys
def test_it():
    ours = {name for name in sys.modules if name.startswith(("streamcheck", "msgspec", "rich"))}
    assert ours == {"streamcheck", "streamcheck.errors", "streamcheck.pytest_plugin"}
""")
    assert "1 passed" in shown


def test_each_scenario_is_a_test_and_a_failure_shows_its_command(run_pytest, tmp_path):
    write_parser(
        tmp_path / "p.py",
        "import os; open('pids', 'a').write(f'{os.getpid()} ' * finished)",
        "if len(ids) > 1 and self.closer in ids: 1 / 0",
    )
    shown = run_pytest("""
import pytest, streamcheck

@pytest.mark.streamcheck_scenarios("p.py:P", "answer", "reasonin?")
def test_it(streamcheck_session, streamcheck_scenario):
    streamcheck.assert_no_faults(streamcheck_session.sweep(streamcheck_scenario, "p.py:P"))

def test_unmarked(streamcheck_scenario):
    pass
""")
    assert "test_it[qwen3/answer] PASSED" in shown
    assert "test_it[qwen3/reasoning] FAILED" in shown
    assert "2 tokens in the step" in shown
    assert "streamcheck replay scenario:qwen3/reasoning --parser p.py:P --steps" in shown
    assert "mark the test with" in shown
    assert len(set((tmp_path / "pids").read_text().split())) == 1


def test_a_wrong_parser_is_one_line_at_collection(run_pytest):
    shown = run_pytest("""
import pytest
@pytest.mark.streamcheck_scenarios("nope.py:P")
def test_it(streamcheck_scenario): pass
""")
    assert "\nstreamcheck: nope.py: no such file: check the path\n" in shown
    assert "StreamcheckError" not in shown
