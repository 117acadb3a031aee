import json
import pickle
import re
import runpy
import shlex
import signal
import subprocess
import sys

import pytest

import streamcheck
from benchmarks.long_stream import write_long_recording
from streamcheck.analysis.session import Session
from streamcheck.sources.samples import SAMPLES, read_sample
from streamcheck.sources.scenarios import scenarios_of
from streamcheck.sweeping.job import prepare_jobs
from streamcheck.sweeping.report import to_sweep_report
from streamcheck.sweeping.runner import ScheduleRunner
from streamcheck.sweeping.search import sweep_input
from streamcheck_parsers.parser_config import parse_config
from tests.marks import needs_response_parser
from tests.processes import start
from tests.streams import FAMILIES, SERVER_ONLY_RULES, end, row, stream
from tests.sweeping.exported import exported_outcomes

REASONING = "scenario:qwen3/reasoning"
SCENARIOS = scenarios_of(parse_config("qwen3+hermes", FAMILIES), FAMILIES)
RIGHT = """\
class P:
    setup = "qwen3+none"

    def __init__(self, added_tokens, request):
        self.request = request
        self.closer, self.text, self.sent = added_tokens["</think>"], "", [0, 0]

    def step(self, text, ids, finished):
        self.text += text
        reasoning, closed, content = self.text.removeprefix("<think>").partition("</think>")
        if not closed and not finished:
            reasoning = reasoning[:-8]
        delta = {"reasoning": reasoning[self.sent[0] :], "content": content[self.sent[1] :]}
        self.sent = [len(reasoning), len(content)]
        # FAULT
        return delta
"""
SHARED = "if self.closer in ids[1:] and len(ids) > 2: delta['reasoning'] = ''"
HELD = "if self.closer in ids and not closed and '</thi' not in text: 1 / 0"


@pytest.fixture
def parser(tmp_path):
    def write(fault="pass"):
        (tmp_path / "p.py").write_text(RIGHT.replace("# FAULT", fault))
        return f"{tmp_path}/p.py:P"

    return write


def symptoms(result):
    return [(fault.rule, fault.place, fault.trigger) for fault in result.faults]


def runner_for(source, spec):
    [parser] = Session().parsers([spec])
    [job] = prepare_jobs(streamcheck.load(source), parser, FAMILIES)
    return ScheduleRunner(job, parser)


@pytest.mark.parametrize("spec", ["qwen3", "qwen3+none", "none+hermes", "none"])
def test_the_reference_parser_passes_every_sweep(spec):
    for source in [*SCENARIOS, *(SAMPLES if spec == "qwen3" else ())]:
        # A sweep excuses any error that the reference parser has, so it must have none.
        assert (source, runner_for(source, spec).model_errors) == (source, set())
        result = streamcheck.sweep(source, spec)
        assert (source, result.faults) == (source, [])
        assert {skip["rule"] for skip in result.skipped} == SERVER_ONLY_RULES, source
        assert result.schedules == result.planned > 500


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_output_that_a_sweep_compares_with_is_what_the_scenario_means(name):
    scenario, output = SCENARIOS[name], runner_for(name, "qwen3").token_by_token.output
    calls = [(call.name, json.loads(call.arguments.text)) for call in output.calls]
    assert (output.reasoning, output.content) == (scenario.reasoning or "", scenario.content)
    assert calls == list(scenario.calls)


def test_jobs_and_results_can_go_to_another_process(parser):
    with Session() as session:
        [faulty] = session.parsers([parser(SHARED)])
        source = streamcheck.load("stop-leak")
        [job] = pickle.loads(pickle.dumps(prepare_jobs(source, faulty, FAMILIES)))
        result = sweep_input(source, faulty, FAMILIES)
        [fault, *_] = result.faults
        runner = ScheduleRunner(job, faulty)
        runner.run([fault.schedule])
    assert fault.symptom in runner.results[fault.schedule]
    assert to_sweep_report(pickle.loads(pickle.dumps(result)), []) == to_sweep_report(result, [])


def test_its_steps_are_those_of_a_replay_under_the_same_schedule():
    source, session = streamcheck.load("unicode"), Session()
    [reference] = session.parsers(["qwen3"])
    [job] = prepare_jobs(source, reference, FAMILIES)
    runner = ScheduleRunner(job, reference)
    for schedule in runner.space.plan(0)[::7]:
        [replay] = session.analyse(source, None, [reference], schedule).replays
        assert runner.examine(schedule).steps.items == replay.steps[0].items


@pytest.mark.parametrize("switch", ["include_stop_str_in_output", "no_stop_trim"])
def test_hold_backs_are_swept_even_if_the_request_would_prevent_them(parser, switch):
    rows = [row("<think>¦One¦ two¦ three", r="One two three"), row("</think>¦Hi", c="Hi"), end()]
    result = streamcheck.sweep(stream(*rows, request={switch: True}), parser(HELD))
    assert symptoms(result) == [("parser-crash", "ZeroDivisionError", "hold-back")]


def test_a_reply_that_never_finished_is_swept_as_a_truncated_one():
    [parser] = Session().parsers(["qwen3"])
    for last, reason in [(end(), "stop"), (row(" b", c=" b"), "length")]:
        [job] = prepare_jobs(stream(row("a", c="a"), last), parser, FAMILIES)
        assert ScheduleRunner(job, parser).token_by_token.steps.finish_reason == reason


def test_a_budget_that_suffices_changes_nothing():
    result = streamcheck.sweep(REASONING, "qwen3", budget=3600)
    assert result.schedules == result.planned


def test_a_right_parser_passes(parser):
    assert streamcheck.sweep(REASONING, parser()).faults == []


def test_a_shared_step_shrinks_to_the_exact_minimum(parser):
    fault = streamcheck.sweep(REASONING, parser(SHARED)).faults[0]
    assert (fault.rule, fault.place, fault.trigger) == ("lost-text", "the reasoning", "shared-step")
    assert [step.text for step in fault.steps if len(step.token_ids) > 1] == ["\n</think>\n\n"]
    assert (fault.hold_back, fault.server.flags) == (0, ["--stream-interval", "3"])


def test_a_hold_back_shrinks_to_the_exact_minimum(parser):
    result = streamcheck.sweep(REASONING, parser(HELD))
    assert symptoms(result) == [("parser-crash", "ZeroDivisionError", "hold-back")]
    [fault] = result.faults
    assert (fault.hold_back, fault.server.request) == (4, {"stop": ["#####"]})
    assert {len(step.token_ids) for step in fault.steps} == {1}
    assert result.heat_map[0][:6] == [0, 0, 0, 0, 1, 1]


def test_a_token_limit_shrinks_to_the_first_token_that_shows_it(parser):
    result = streamcheck.sweep(REASONING, parser("if finished and not closed: delta = None"))
    assert symptoms(result) == [("lost-text", "the reasoning", "cut")]
    assert result.faults[0].server.request == {"max_tokens": 3}


def test_a_parser_is_compared_with_itself_where_no_rule_can_read_the_format(tmp_path):
    source = (
        "class P:\n    def step(self, text, ids, done):\n        return {'reasoning': text[:3]}"
    )
    (tmp_path / "p.py").write_text(source)
    result = streamcheck.sweep(stream(row("<|muse|>¦ab¦cd¦ef¦gh"), end()), f"{tmp_path}/p.py:P")
    assert ("schedule-mismatch", "the reply", "shared-step") in symptoms(result)
    assert result.skipped


def test_what_the_model_got_wrong_is_not_the_parsers_fault():
    broken = '<tool_call>¦{"name": "f", ¦"arguments": {a}}¦</tool_call>'
    assert streamcheck.sweep(stream(row(broken), end()), "qwen3").faults == []


def test_a_long_reply_is_swept_near_its_markers(parser, tmp_path):
    write_long_recording(tmp_path / "long", 600)
    result = streamcheck.sweep(tmp_path / "long", parser(SHARED))
    assert result.tokens_covered < 100 < result.tokens
    assert symptoms(result)[0] == ("lost-text", "the reasoning", "shared-step")


def test_faults_at_markers_of_one_name_get_a_test_each(cli, tmp_path):
    source = "class P:\n    setup = 'gemma4'\n    def step(self, text, ids, done):\n"
    source += "        return {'content': text}\n    skip_special_tokens = False"
    (tmp_path / "p.py").write_text(source)
    cli(
        "sweep",
        "--raw",
        "-",
        "-p",
        "p.py:P",
        "--export",
        "test_q.py",
        stdin="<|channel>a<channel|>b",
    )
    names = re.findall(r'id="(.+)"', (tmp_path / "test_q.py").read_text())
    assert len(set(names)) == len(names) > sum(not name.endswith("-2") for name in names)


def test_a_budget_ends_it_and_says_so(cli):
    assert "as the budget ran out" in cli("sweep", "calls", "-p", "qwen3", "--budget", "0").stdout


def test_each_fault_comes_with_a_command_that_shows_it(cli, parser):
    spec = parser(f"{SHARED}\n        {HELD}\n        if finished and not closed: delta = None")
    done = cli("sweep", "stop-leak", "-p", spec, "--format", "json")
    faults = json.loads(done.stdout)["faults"]
    assert (done.returncode, {f["trigger"] for f in faults}) == (
        1,
        {"shared-step", "hold-back", "cut"},
    )
    for fault in faults:
        shown = cli(*shlex.split(fault["command"])[1:], "--format", "json")
        [replay] = json.loads(shown.stdout)["replays"]
        assert fault["message"] in [finding["message"] for finding in replay["findings"]]


def test_the_exported_test_fails_until_the_parser_is_right(cli, parser, tmp_path):
    def exported():
        blocked = (
            "import sys, pytest; sys.modules.update(streamcheck=None, streamcheck_parsers=None)"
        )
        options = ["-q", "--disable-plugin-autoload", "test_p.py"]
        command = [sys.executable, "-B", "-c", f"{blocked}; pytest.main({options})"]
        return subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True
        ).stdout.splitlines()[-1]

    nasty = read_sample("answer").replace(
        b'"text":" more"', b'"text":" \'\'\'\\"\\"\\"\\\\\\n+1/0"'
    )
    (tmp_path / "nasty").write_bytes(nasty)
    cli("sweep", "nasty", "-p", parser(f"{SHARED}\n        {HELD}"), "--export", "test_p.py")
    assert "failed" in exported()
    assert "passed" not in exported()
    parser()
    assert "passed" in exported()
    assert "failed" not in exported()
    assert "--force" in cli("sweep", "-p", "qwen3", "--export", "test_p.py").stderr


@needs_response_parser
def test_an_export_for_transformers_fails_for_the_fault_that_was_found(cli, tmp_path):
    done = cli(
        "sweep", "scenario:qwen3/quoted-marker", "-p", "hf", "--export", "t.py", "--budget", "0"
    )
    assert "could not parse region as JSON" in done.stdout
    test = runpy.run_path(tmp_path / "t.py")["test_does_not_raise"]
    with pytest.raises(ValueError, match="could not parse region as JSON"):
        test(*test.pytestmark[0].args[1][0].values)


@pytest.mark.parametrize(
    "fault",
    [
        "delta = {channel: words.strip() for channel, words in delta.items()}",
        "if self.request.get('stop'): delta['content'] = ''",
    ],
)
def test_lost_spaces_and_faults_that_read_the_request_are_found_and_exported(
    cli, parser, tmp_path, fault
):
    assert cli("sweep", REASONING, "-p", parser(fault), "--export", "t.py").returncode == 1
    assert set(exported_outcomes(sys.executable, tmp_path / "t.py")) == {"fails"}


def test_a_sweep_that_its_budget_ended_saves_no_baseline(cli, parser, tmp_path):
    done = cli("sweep", REASONING, "-p", parser(), "--budget", "0", "--baseline", "known.json")
    assert "needs a whole sweep" in done.stderr
    assert not (tmp_path / "known.json").exists()


def test_a_sweep_that_its_budget_ended_lists_no_fault_as_fixed(cli, parser):
    def swept(fault, *options):
        options = ["--baseline", "known.json", "--format", "json", *options]
        return json.loads(cli("sweep", REASONING, "-p", parser(fault), *options).stdout)

    assert swept(HELD)["faults"]
    partial = swept(HELD, "--budget", "0")
    assert (partial["faults"], partial["fixed"]) == ([], [])
    assert swept("pass")["fixed"] == [
        {"rule": "parser-crash", "place": "ZeroDivisionError", "trigger": "hold-back"}
    ]


def test_a_baseline_fails_only_on_new_faults_and_lists_the_fixed(cli, parser, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/a.jsonl").write_bytes(read_sample("answer"))

    def swept(fault):
        return cli("sweep", "folder", "-p", parser(fault), "--baseline", "known.json")

    assert swept(HELD).returncode == 0
    again = swept(HELD)
    assert (again.returncode, "known  parser-crash" in again.stdout) == (0, True)
    other = swept(SHARED)
    assert (other.returncode, "fixed  parser-crash" in other.stdout) == (1, True)


def test_watch_sweeps_again_when_the_source_changes(parser):
    with start("sweep", REASONING, "-p", parser(HELD), "--watch", "--format", "json") as process:
        assert json.loads(process.stdout.readline())["faults"]
        parser()
        assert json.loads(process.stdout.readline())["faults"] == []
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130


def test_too_few_logprobs_for_a_broken_call_cannot_be_swept():
    logprobs = {"content": [{"token": "Hi"}]}
    source = stream(row(c="Hi", logprobs=logprobs), row(name="f", args="{"), ids=False)
    with pytest.raises(streamcheck.StreamcheckError, match="logprobs leave out"):
        streamcheck.sweep(source, "qwen3")


def test_a_stream_with_no_ids_and_no_text_cannot_be_swept(refused, tmp_path):
    (tmp_path / "saved").write_text('data: {"choices": [{"delta": {"role": "assistant"}}]}\n')
    assert "no token IDs" in refused("sweep", "saved", "-p", "qwen3")


NEVER_FLUSHES = """\
from streamcheck.families import builtin_families
from streamcheck.wire.chat import encode_delta
from streamcheck_parsers.boundary import ParserContext, Step
from streamcheck_parsers.parser_config import parse_config
from streamcheck_parsers.reference.parser import ReferenceDriver

class P:
    setup = "none+phi4_mini_json"

    def __init__(self, request):
        driver = ReferenceDriver(parse_config(self.setup, builtin_families()))
        self.reference, self.text = driver.prepare(ParserContext(request, None))(), ""

    def step(self, text, ids, finished):
        self.text += text
        is_dropped = self.text.endswith(("functools", "tide"))
        delta = encode_delta(self.reference.step(Step(tuple(ids), text, finished and "length")))
        return None if finished and is_dropped else delta
"""


def test_a_parser_may_drop_truncated_markup_that_looks_like_words_but_no_text(tmp_path):
    (tmp_path / "p.py").write_text(NEVER_FLUSHES)

    def lost_at_limit(scenario):
        report = streamcheck.sweep(f"scenario:phi4_mini_json/{scenario}", f"{tmp_path}/p.py:P")
        return [f.message for f in report.faults if (f.rule, f.trigger) == ("lost-text", "cut")]

    assert lost_at_limit("call") == []
    assert lost_at_limit("answer") == ['content " tide" never reached the client']
