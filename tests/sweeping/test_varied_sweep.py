"""Sweeps of the generated replies and of the non-streaming path, with parsers that have faults."""

import json
import shlex
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

import streamcheck
from streamcheck.analysis.report import to_finding_report
from streamcheck.analysis.session import Session
from streamcheck.commands.each_input import for_each_input
from streamcheck.engines.parser_under_test import EngineParsers
from streamcheck.model.schedule import Schedule
from streamcheck.sources.scenarios import is_generated, load_scenario
from streamcheck.sweeping.inputs import inputs_for
from streamcheck.sweeping.reply_search import ReplySearch
from streamcheck.sweeping.report import to_sweep_report
from streamcheck.sweeping.scenarios import scenario_names
from streamcheck.sweeping.search import sweep_input
from streamcheck_parsers.boundary import ParserNames
from tests.streams import FAMILIES

PARSERS = """\
from streamcheck.families import builtin_families
from streamcheck_parsers.boundary import ParserContext, Step
from streamcheck_parsers.parser_config import parse_config
from streamcheck_parsers.reference.parser import ReferenceDriver

FAMILIES = builtin_families()


class Right:
    setup = "qwen3+hermes"

    def __init__(self, request, prompt):
        driver = ReferenceDriver(parse_config(self.setup, FAMILIES))
        self.request = request
        self.parser = driver.prepare(ParserContext(request, prompt))()

    def step(self, text, token_ids, finished):
        reason = "length" if self.request.get("max_tokens") else "stop"
        delta = self.parser.step(Step((), text, reason if finished else None))
        calls = [
            {"index": c.index, "id": c.id, "function": {"name": c.name, "arguments": c.arguments}}
            for c in delta.tool_calls
        ]
        return {"reasoning": delta.reasoning, "content": delta.content, "tool_calls": calls}

    def parse_whole(self, text, token_ids):
        return Right.step(self, text, token_ids, True)


class Buffers(Right):
    text = ""

    def step(self, text, token_ids, finished):
        self.text += text
        return self.spoil(super().step(self.text, token_ids, True)) if finished else None

    def parse_whole(self, text, token_ids):
        return self.step(text, token_ids, True)

    def spoil(self, delta):
        return delta


class LosesSigns(Buffers):
    def spoil(self, delta):
        for call in delta["tool_calls"]:
            call["function"]["arguments"] = call["function"]["arguments"].replace(": -", ": ")
        return delta


class LosesLastBracket(Buffers):
    def spoil(self, delta):
        return delta | {"content": delta["content"].removesuffix("<")}


class Xml(Buffers):
    setup = "qwen3+qwen3_xml"


class DropsUnclosedArgument(Xml):
    def spoil(self, delta):
        if self.text.count("<parameter=") > self.text.count("</parameter>"):
            delta["tool_calls"][0]["function"]["arguments"] = '{"port": "Brest"}'
        return delta


class InventsAnArgument(Xml):
    def spoil(self, delta):
        if "</function>" not in self.text and delta["tool_calls"]:
            delta["tool_calls"][0]["function"]["arguments"] = '["Brest", "metres", "unknown"]'
        return delta


class PassesMalformedCallsOn(Xml):
    def spoil(self, delta):
        return {"content": self.text} if "</function>" not in self.text else delta


class QuotesNull(Xml):
    def spoil(self, delta):
        for call in delta["tool_calls"]:
            call["function"]["arguments"] = call["function"]["arguments"].replace("null", '"null"')
        return delta


class EscapesInSharedSteps(Buffers):
    has_shared = False

    def step(self, text, token_ids, finished):
        self.has_shared |= len(token_ids) > 1
        return super().step(text, token_ids, finished)

    def spoil(self, delta):
        for call in delta["tool_calls"] if self.has_shared else ():
            call["function"]["arguments"] = call["function"]["arguments"].replace("é", r"\\u00e9")
        return delta


class QuotesObjects(Xml):
    def spoil(self, delta):
        delta["tool_calls"][0]["function"]["arguments"] = '{"port": "x"}'
        return delta


class HoldsAList:
    setup = "xlam"

    def step(self, text, token_ids, finished):
        return None


class WholeRaises(Right):
    def parse_whole(self, text, token_ids):
        raise KeyError("whole")


class WholeDropsText(Right):
    def parse_whole(self, text, token_ids):
        return super().parse_whole(text.rpartition("</tool_call>")[0] or text, token_ids)


class Unknown:
    def step(self, text, token_ids, finished):
        return {"content": text}

    def parse_whole(self, text, token_ids):
        return {"content": text.upper()}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("parsers")
    (path / "p.py").write_text(PARSERS)
    return path


@pytest.fixture(scope="module")
def session():
    with Session() as shared:
        yield shared


@pytest.fixture
def sweep(session, folder):
    def run(class_name, source, **options):
        [parser] = session.parsers([f"{folder}/p.py:{class_name}"])
        result = sweep_input(streamcheck.load(source, **options), parser, FAMILIES, budget=0.5)
        return to_sweep_report(result, ["--parser", f"{folder}/p.py:{class_name}"])

    return run


@pytest.fixture
def generated(session, folder):
    def run(class_name, name):
        [parser] = session.parsers([f"{folder}/p.py:{class_name}"])
        result = sweep_input(streamcheck.load(f"scenario:{name}"), parser, FAMILIES)
        return to_sweep_report(result, ["--parser", f"{folder}/p.py:{class_name}"]).faults

    return run


@pytest.fixture
def replay(session, folder):
    def run(class_name, source):
        parsers = session.parsers([f"{folder}/p.py:{class_name}"])
        return session.analyse(streamcheck.load(source), None, parsers).replays[0].own_findings

    return run


@pytest.mark.parametrize("spec", ["qwen3+hermes", "minimax_m2", "none"])
def test_the_reference_parser_has_no_fault_and_no_warning(session, spec):
    [parser] = session.parsers([spec])
    replies = ReplySearch(parser, FAMILIES, 0)
    for name in filter(is_generated, scenario_names(parser, FAMILIES)):
        result = sweep_input(load_scenario(name, None, FAMILIES), parser, FAMILIES, replies=replies)
        assert (name, [f.finding.message for f in result.faults], result.warnings) == (name, [], [])


@pytest.mark.parametrize("spec", ["deepseek_v31", "glm47", "gemma4", "xlam", "openai_gptoss"])
def test_the_reference_parser_loses_nothing_of_malformed_output(session, spec):
    [parser] = session.parsers([spec])
    for name in (each for each in scenario_names(parser, FAMILIES) if "/malformed-" in each):
        faults = sweep_input(load_scenario(name, None, FAMILIES), parser, FAMILIES).faults
        assert (name, [each.finding.message for each in faults]) == (name, [])


def test_a_quick_sweep_samples_the_hold_backs_of_all_but_the_plainest_scenarios(session):
    [parser] = session.parsers(["qwen3+hermes"])

    def planned(name, **options):
        loaded = streamcheck.load(f"scenario:qwen3/{name}")
        return sweep_input(loaded, parser, FAMILIES, budget=0, **options).schedules_planned

    assert planned("call", is_quick=True) == planned("call")
    assert planned("no-arguments", is_quick=True) < planned("no-arguments") / 4


def test_the_reply_shrinks_to_the_least_that_shows_the_fault(generated, replay):
    reply = {
        "reasoning": "Let me look.",
        "content": "One moment.",
        "calls": [{"name": "a"}, {"name": "plot", "arguments": {"b": "c", "d": {"e": -273.5}}}],
        "style": "indented-json",
    }
    faults = generated("LosesSigns", f"qwen3/{json.dumps(reply)}")
    [fault] = [each for each in faults if each.trigger == "always"]
    assert (
        fault.reply == '<tool_call>\n{"name": "get_tide", "arguments": {"port": -1}}\n</tool_call>'
    )
    assert [f.message for f in replay("LosesSigns", shlex.split(fault.command)[2])] == [
        fault.message
    ]
    assert generated("LosesSigns", "qwen3/number-negative")[0].command == fault.command


def test_a_long_generated_reply_really_goes_token_by_token(session):
    [parser] = session.parsers(["qwen3+hermes"])
    result = sweep_input(streamcheck.load("scenario:qwen3/text-long"), parser, FAMILIES)
    assert result.boundary_count == result.token_count > 300


def test_an_escape_that_depends_on_the_steps_is_no_fault(generated):
    assert generated("EscapesInSharedSteps", "qwen3/string-wide") == []


def test_a_nested_integer_is_quoted_as_an_integer(replay):
    [finding] = replay("QuotesObjects", "scenario:qwen3_xml/schema-ref")
    assert 'generated as {"at": 1} and' in finding.message


def test_the_truncated_start_of_a_bare_list_of_calls_may_be_dropped(session, folder):
    parsers = session.parsers([f"{folder}/p.py:HoldsAList"])
    loaded = streamcheck.load("scenario:xlam/call")
    [replayed] = session.analyse(loaded, None, parsers, Schedule(max_tokens=1)).replays
    assert replayed.steps[0].generation.text == "[{"
    assert replayed.own_findings == []


def test_text_that_ends_like_the_start_of_a_marker(generated):
    [fault] = generated("LosesLastBracket", "qwen3/marker-first-character-at-end")
    assert (fault.rule, fault.reply) == ("lost-text", "<")


def test_the_intended_message_leaves_no_room_for_another_reading(generated, replay):
    schema = {"port": {"type": ["integer", "null"]}}
    reply = {"calls": [{"name": "get_tide", "arguments": {"port": None}, "schemas": schema}]}
    name = f"qwen3_xml/{json.dumps(reply)}"
    expected = 'in the call to get_tide, "port" was generated as null and sent as "null"'
    assert [fault.message for fault in generated("QuotesNull", name)] == [expected]
    assert expected in [each.message for each in replay("QuotesNull", f"scenario:{name}")]


@pytest.mark.parametrize(
    ("class_name", "defect", "said"),
    [
        ("DropsUnclosedArgument", "unclosed-argument", 'the value of "unit" vanished'),
        ("InventsAnArgument", "unclosed-call", '"unknown" was sent and never generated'),
    ],
)
def test_malformed_output_must_not_lose_or_invent_text(generated, class_name, defect, said):
    [fault] = generated(class_name, f"qwen3_xml/malformed-{defect}")
    assert said in fault.message


def test_malformed_output_may_be_passed_on_as_text(generated):
    assert generated("PassesMalformedCallsOn", "qwen3_xml/malformed-unclosed-call") == []


def test_a_forced_call_is_tried_only_in_the_form_that_the_server_forces(session, folder):
    own, reference = session.parsers([f"{folder}/p.py:Right", "qwen3+hermes"])
    only_for_reference = set(scenario_names(reference, FAMILIES)) - {*scenario_names(own, FAMILIES)}
    assert "scenario:qwen3/tool-choice-required-list" in only_for_reference
    assert all("-list" in name or "-arguments" in name for name in only_for_reference)


def test_a_crash_without_streaming_is_found_by_replay_and_by_sweep(sweep, replay):
    [fault] = sweep("WholeRaises", "answer").faults
    assert (fault.rule, fault.place, fault.trigger) == ("parser-crash", "KeyError", "non-streaming")
    assert fault.server.request == {"stream": False}
    [finding] = replay("WholeRaises", "answer")
    assert to_finding_report(finding).non_streaming
    assert finding.message == fault.message
    assert finding.message.startswith("without streaming, the parser raised KeyError: 'whole'")
    assert "parse_whole" in finding.traceback


def test_the_non_streamed_reply_is_judged_by_the_rules_and_compared(sweep, replay):
    source = "scenario:qwen3/text-around-call"
    faults = [f for f in sweep("WholeDropsText", source).faults if f.trigger == "non-streaming"]
    assert [(each.rule, each.place) for each in faults] == [
        ("lost-text", "the content after a call"),
        ("twin-mismatch", "the content"),
    ]
    assert [(each.rule, each.severity) for each in replay("WholeDropsText", source)] == [
        ("lost-text", "error"),
        ("twin-mismatch", "warning"),
    ]
    assert replay("Right", source) == []


def test_the_twin_needs_no_family(sweep, tmp_path):
    (tmp_path / "reply.txt").write_text("<|ponder|>Hm.<|speak|>Ok.")
    report = sweep("Unknown", tmp_path / "reply.txt", raw=True)
    assert "lost-text" in [each["rule"] for each in report.skipped]
    assert [(each.rule, each.trigger) for each in report.faults] == [
        ("twin-mismatch", "non-streaming")
    ]


def test_a_parser_that_holds_everything_back_gets_only_a_warning(sweep, replay):
    report = sweep("Buffers", "answer")
    assert report.faults == []
    assert [each["rule"] for each in report.warnings] == ["stall"]
    assert [(f.rule, f.severity) for f in replay("Buffers", "answer")] == [("stall", "warning")]
    assert sweep("Right", "answer").warnings == []
    assert replay("Buffers", "scenario:qwen3/thinking-off-call") == []


def test_a_budget_goes_on_to_more_random_replies(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr("streamcheck.jobs.deadline.time", clock)
    [parser] = Session().parsers(["qwen3+hermes"])
    inputs = inputs_for(parser, [], FAMILIES, seed=4)
    inputs = inputs._replace(names=[], generated=inputs.generated[-1:])

    def work(loaded, **_):
        clock.now += 1
        return loaded.source.partition("/")[2]

    finished = for_each_input(inputs, lambda name: [streamcheck.load(name)], work, 3, "sweeping")
    assert (finished.results, finished.further) == (["random-4-6"], ["random-4-7", "random-4-8"])


def test_a_recording_of_another_route_is_said_to_go_through_the_chat_path(session):
    [reference] = session.parsers(["qwen3+hermes"])
    engine = replace(reference, origin=EngineParsers("vllm", ParserNames("qwen3", "hermes"), []))
    chat = streamcheck.load("answer")
    assert sweep_input(chat, engine, FAMILIES, budget=0).notes == []
    [note] = sweep_input(replace(chat, dialect="responses"), engine, FAMILIES, budget=0).notes
    assert "responses" in note
    assert "called as for chat completions" in note
