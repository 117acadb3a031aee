"""`--jobs` and `--watch`, through the real commands."""

import json
import signal

import pytest

from streamcheck.families import builtin_families
from streamcheck.jobs.starting import jobs_for_files
from streamcheck.sources.samples import SAMPLES, read_sample
from tests.processes import descendants, eventually, running, start
from tests.sweeping.parsers import REASONING, write_parser

LOSES = 'if len(ids) > 1 and self.closer in ids: delta["reasoning"] = ""'
SHOUTS = 'delta["content"] = delta["content"].replace("1", "1!")'
INPUTS = ("scenario:answer", "scenario:malformed-*", "missing.jsonl", "scenario:no-tools")


def _noting_its_process(folder):
    """A line for a parser, which leaves a file for each worker that it has run in."""
    folder.mkdir(exist_ok=True)
    return f'import os; open({str(folder)!r} + f"/{{os.getpid()}}", "w").close()'


def _recordings(folder):
    folder.mkdir()
    samples = list(SAMPLES)
    for number in range(301):  # Enough for three jobs to take them in twos, with one left over.
        (folder / f"{number:03}.jsonl").write_bytes(read_sample(samples[number % len(samples)]))
    (folder / "050.jsonl").write_bytes(read_sample("answer").replace(b'"wire"', b"?", 1))
    return folder


def _with_each_count(cli, *arguments):
    one, several = (cli(*arguments, "--jobs", count) for count in (1, 3))
    assert (several.returncode, several.stdout) == (one.returncode, one.stdout)
    errors = [
        [x for x in each.stderr.splitlines() if "streamcheck:" in x] for each in (one, several)
    ]
    assert errors[0] == errors[1]
    return one


def test_a_sweep_does_not_depend_on_the_jobs(cli, tmp_path):
    spec = write_parser(tmp_path / "p.py", LOSES, SHOUTS, _noting_its_process(tmp_path / "ran"))
    done = _with_each_count(cli, "sweep", *INPUTS, "-p", spec, "--format", "json")
    assert any(json.loads(line)["faults"] for line in done.stdout.splitlines())
    assert "missing.jsonl" in done.stderr
    assert len(list((tmp_path / "ran").iterdir())) > 2


def test_a_diff_of_parsers_does_not_depend_on_the_jobs(cli, tmp_path):
    new = write_parser(tmp_path / "new.py", LOSES, _noting_its_process(tmp_path / "ran"))
    done = _with_each_count(cli, "diff", *INPUTS, "-p", "qwen3+none", "-p", new, "--all")
    assert "lost-text" in done.stdout
    assert len(list((tmp_path / "ran").iterdir())) > 2


@pytest.mark.parametrize("arguments", [("check", "--details"), ("diff", "streams")])
def test_a_folders_results_do_not_depend_on_the_jobs(cli, tmp_path, arguments):
    done = _with_each_count(cli, *arguments, _recordings(tmp_path / "streams").name)
    assert done.stdout
    assert "050.jsonl" in done.stderr


def test_a_few_small_files_start_no_process():
    assert jobs_for_files(8, list(SAMPLES), builtin_families()).count == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_the_command(tmp_path, number):
    ran, temporary = tmp_path / "ran", tmp_path / "tmp"
    temporary.mkdir()
    spec = write_parser(tmp_path / "p.py", _noting_its_process(ran), "import time; time.sleep(99)")
    variables = {"TMPDIR": str(temporary), "PATH": "/usr/bin:/bin"}
    arguments = "sweep", "-p", spec, "--jobs", 2, "--step-timeout", 90
    with start(*arguments, env=variables) as process:
        assert eventually(lambda: len(list(ran.iterdir())) == 2, 60)
        started = descendants(process.pid)
        assert {int(each.name) for each in ran.iterdir()} < set(started)
        process.send_signal(number)
        assert b"Traceback" not in process.communicate(timeout=30)[1]
    assert eventually(lambda: not any(map(running, started)), 10)
    assert number == signal.SIGKILL or not list(temporary.iterdir())


def _until(process, text):
    lines = []
    for line in process.stderr:
        lines.append(line.decode())
        if text in lines[-1]:
            return "".join(lines)
    raise AssertionError(lines)


def test_watch_gives_the_verdict_on_the_known_faults_before_it_sweeps(tmp_path):
    path, gate = tmp_path / "p.py", tmp_path / "gate"
    shouts = 'delta["content"] += "!" * finished'
    # Only a sweep has a step of seven tokens, so this holds up the sweep and not the verdict.
    waits = f"if len(ids) == 7: import time; open({str(gate)!r}, 'w').close(); time.sleep(0.2)"
    spec = write_parser(path, LOSES, shouts)
    with start("sweep", REASONING, "-p", spec, "--watch") as process:
        _until(process, "watching")
        write_parser(path, shouts, waits)
        verdict = _until(process, "Sweeping again")
        assert "still there  extra-text" in verdict
        assert "fixed        lost-text" in verdict
        assert eventually(gate.exists)
        write_parser(path, "1 / 0")
        verdict = _until(process, "Sweeping again")
        assert "watching" not in verdict  # The edit has cancelled the slow sweep.
        assert "now parser-crash" in verdict
        assert "0 of " in verdict
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
