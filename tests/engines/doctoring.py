"""Runs `doctor` on a real server, and reduces its report to what the tests compare."""

import json
from itertools import count

REASONING_PARSER = ("--reasoning-parser", "qwen3")
STOP_FIXES = [{"include_stop_str_in_output": True}, {"stop": None}]


def tool_parser(name):
    return "--enable-auto-tool-choice", "--tool-call-parser", name


BOTH_WRONG = tool_parser("llama3_json")
"""The scripted model needs a reasoning parser, and writes its calls in another format."""
_runs = count(1)


def run_doctor(cli, url, *arguments, **variables):
    """It also checks that each failed probe opens with `replay`, and shows its findings there."""
    done = cli(
        "doctor", url, "--format", "json", "-o", f"run-{next(_runs)}", *arguments, **variables
    )
    assert done.returncode in (0, 1), done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == any(each["severity"] == "error" for each in report["findings"])
    if failed := [probe for probe in report["probes"] if probe["status"] == "fail"]:
        replayed = cli("replay", *(probe["recording"] for probe in failed), "--format", "json")
        for probe, line in zip(failed, replayed.stdout.splitlines(), strict=True):
            own = {each["message"] for each in report["findings"] if each["probe"] == probe["name"]}
            assert own <= {each["message"] for each in json.loads(line)["findings"]}
    return report


def having(status, report):
    return {probe["name"] for probe in report["probes"] if probe["status"] == status}


def layers(report):
    return [diagnosis["layer"] for diagnosis in report["diagnoses"]]


def first_flags(diagnosis):
    return tuple(diagnosis["fixes"][0]["flags"])


def verified(diagnosis):
    return [fix["request"] for fix in diagnosis["fixes"] if fix["verified"] == "live"]
