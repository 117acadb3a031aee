"""`sweep` and `diff` with `*`, and `diff` over a range, through the engines' real parsers."""

import json
import re
import shutil

import pytest

from tests.rig.engines import CACHE, SGLANG, small_environment

pytestmark = pytest.mark.engine


def test_every_name_is_swept_or_has_a_reason(cli):
    engine = f"vllm@{small_environment('0.35.0')}"
    command = "sweep", "scenario:call", "-p", f"{engine}:*", "--format", "json"
    done = cli(*command, STREAMCHECK_CACHE=str(CACHE))
    reports = [json.loads(line) for line in done.stdout.splitlines()]
    not_run = {each["parser"].partition(":")[2] for each in reports if "not_run" in each}
    names = {name for spec in not_run for name in spec.split("+")}
    assert names == {"beam", "hf", "hunyuan_a13b", "minimax_m2_append_think", "olmo3"}
    swept = {name for each in reports for name in re.split("[:+]", each["parser"])[1:]} - {"none"}
    listed = cli("parsers", "--engine", engine, "--format", "json").stdout.splitlines()
    assert swept == {json.loads(line)["name"] for line in listed}


def test_two_engines_share_a_table_and_a_recording_goes_to_its_own_family(cli):
    vllm, sglang = small_environment("0.35.0"), small_environment(SGLANG, "sglang")
    specs = f"vllm@{vllm}:her*", f"vllm@{vllm}:xla*", f"sglang@{sglang}:trin*"
    lines = cli("sweep", "calls", *(f"-p{each}" for each in specs)).stdout.splitlines()
    assert [line.split()[0] for line in lines[2:5]] == ["hermes", "trinity", "xlam"]
    assert ["not run" in line for line in lines[2:5]] == [False, False, True]
    assert any(line.endswith("xlam: it reads another format") for line in lines)


def test_diff_names_every_parser_that_an_edit_touches(cli, tmp_path):
    environment, checkout = small_environment("0.35.0"), tmp_path / "checkout"
    shutil.copytree(next(environment.glob("lib/*/site-packages/vllm")), checkout / "vllm")
    (checkout / ".venv").symlink_to(environment)
    file = checkout / "vllm/tool_parsers/hermes_tool_parser.py"
    file.write_text(file.read_text().replace('"</tool_call>"', '"</tool_cal>"'))
    done = cli("diff", "scenario:call", "-p", f"vllm@{environment}:h*", "-p", "vllm@checkout:h*")
    assert done.returncode == 1
    assert re.findall(r"(?m)^  (\w+) +\d+ (?:new|changed)", done.stdout) == ["hermes", "holo2"]


def test_a_range_names_the_release_that_fixed_the_sample(cli):
    done = cli(
        "diff", "stop-leak", "-p", "vllm@0.23.0..0.24.0:qwen3+hermes", STREAMCHECK_CACHE=str(CACHE)
    )
    assert "The result changes at 0.24.0, in 2 releases" in done.stdout
    assert done.stdout.rstrip().endswith("as recorded: no errors")
