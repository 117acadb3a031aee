"""A `--baseline` file that the first release wrote must keep working, so it never changes."""

import json
import shutil

from tests.frozen.results import FAULTY, HERE, RELEASED_RECORDINGS

ROOT = HERE.parents[1]
BASELINE = HERE / "10da9fa/baseline.json"
INPUTS = [*(ROOT / path for path in RELEASED_RECORDINGS), "calls", "scenario:qwen3/reasoning"]


def test_an_unchanged_parser_has_exactly_the_faults_of_the_released_baseline(cli, tmp_path):
    shutil.copy(BASELINE, tmp_path)
    options = ["-p", ROOT / FAULTY, "--baseline", BASELINE.name, "--format", "json"]
    done = cli("sweep", *INPUTS, *options)
    reports = list(map(json.loads, done.stdout.splitlines()))
    known = [fault for report in reports for fault in report["faults"] if fault["known"]]
    assert done.returncode == 0
    assert len(known) == len(json.loads(BASELINE.read_text())["faults"])
    assert [report["fixed"] for report in reports] == [[]] * len(INPUTS)
    assert (tmp_path / BASELINE.name).read_bytes() == BASELINE.read_bytes()
