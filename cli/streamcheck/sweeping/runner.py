"""Runs one parser on one job's tokens under any schedules, and says what goes wrong in each."""

import dataclasses
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from streamcheck.analysis.parser_io import config_of_parser, output_of_run, parser_evidence
from streamcheck.diff.expected import Label
from streamcheck.engines.parser_under_test import ParserUnderTest, WorkerFailed, reference_parser
from streamcheck.errors import StreamcheckError
from streamcheck.model.finding import Finding
from streamcheck.model.output import Output
from streamcheck.model.schedule import Schedule
from streamcheck.model.steps import Steps
from streamcheck.rules import schedule_mismatch
from streamcheck.rules.evidence import Evidence, Sender
from streamcheck.rules.rule import Rule
from streamcheck.rules.running import rules_for, run_rule, run_rules
from streamcheck.rules.schemas.checker import SchemaChecker
from streamcheck.steps.simulate import simulate
from streamcheck.sweeping.job import SweepJob
from streamcheck.sweeping.schedules import ScheduleSpace, request_fields
from streamcheck_parsers.boundary import ParserRun, Unreplayable


class Symptom(NamedTuple):
    """What goes wrong and where, in terms that are the same under every schedule."""

    rule: str
    place: str
    """Such as "the reasoning", "a call" or "</think>". Baseline files hold these words."""


class ScheduleRunner:
    def __init__(self, job: SweepJob, parser: ParserUnderTest) -> None:
        """Run the parser once token by token, which every other schedule is compared with."""
        self.job = job
        self.results: dict[Schedule, frozenset[Symptom]] = {}
        self.runs: dict[Schedule, ParserRun] = {}
        self.replies: dict[Schedule, Hashable] = {}
        """What the client is left with. Schedules that end in the same reply have equal values."""
        self.parser_seconds = 0.0
        self._parser = parser
        self._rules = rules_for(Sender.PARSER)
        self._schema_checker = SchemaChecker()
        """All the schedules share it, so that a slow schema costs its time limit only once."""
        self._symptoms_by_reply: dict[Hashable, frozenset[Symptom]] = {}
        with self._reporting_failure(()):
            self._detokenizer = parser.runner.detokenizer(job.context)
            reply_ids = job.generation.token_ids[: job.generation.length_before_stop_token]
            self.grammar_allows_reply = parser.runner.grammar_allows(job.context, reply_ids)
        self.space = ScheduleSpace(job.generation, job.step_model)

        [(_, steps, run)] = self._run_parser(parser, [self.space.token_by_token])
        output = output_of_run(run, steps, job.choice)
        # A config that must be inferred is inferred once, so that all schedules are checked alike.
        self._config = config_of_parser(parser, job.family, [output], [steps])
        self._reference = reference_parser(self._config)
        self.token_by_token = self._evidence(output, steps)
        against_itself = replace(self.token_by_token, token_by_token=output)
        self.skipped = run_rules(self._rules, {job.choice: against_itself}).skipped
        by_reference = self.reference_output(self.space.token_by_token)
        self.model_errors = set(self._errors(self._evidence(by_reference, steps)))
        """The reference parser has these errors too, so they come from the model."""

    def run(self, schedules: Iterable[Schedule]) -> None:
        """Add the symptoms of each schedule to `results`.

        Checking an output costs more than parsing it, and most schedules end in the same reply. So
        each distinct reply is checked only once.
        """
        new = [schedule for schedule in dict.fromkeys(schedules) if schedule not in self.results]
        for schedule, steps, run in self._run_parser(self._parser, new):
            self.parser_seconds += run.seconds
            reply = schedule.max_tokens, _assembled(run)
            self.runs[schedule], self.replies[schedule] = run, reply
            if reply not in self._symptoms_by_reply:
                evidence = self._evidence_of_run(schedule, steps, run)
                self._symptoms_by_reply[reply] = frozenset(self.parser_errors(evidence))
            self.results[schedule] = self._symptoms_by_reply[reply]

    def examine(self, schedule: Schedule) -> Evidence:
        """Run one schedule again, and return all the evidence about it."""
        [ran] = self._run_parser(self._parser, [schedule])
        return self._evidence_of_run(*ran)

    def reference_output(self, schedule: Schedule) -> Output:
        [(_, steps, run)] = self._run_parser(self._reference, [schedule])
        return output_of_run(run, steps, self.job.choice)

    def parser_errors(self, evidence: Evidence) -> dict[Symptom, Finding]:
        """Return the first error of each symptom that is the parser's own fault."""
        errors = {s: f for s, f in self._errors(evidence).items() if s not in self.model_errors}
        others = {s: f for s, f in errors.items() if s.rule != schedule_mismatch.RULE.name}
        # A mismatch adds nothing if another rule already says that one of the two outputs is wrong.
        return others if others or self.results.get(self.space.token_by_token) else errors

    def _errors(self, evidence: Evidence) -> dict[Symptom, Finding]:
        errors: dict[Symptom, Finding] = {}
        with_one_limit = replace(evidence, schema_checker=self._schema_checker)
        for rule in self._rules:
            for found in run_rule(rule, with_one_limit):
                if isinstance(found, Finding) and found.severity == "error":
                    errors.setdefault(Symptom(rule.name, _place(rule, found, evidence)), found)
        return errors

    def _steps(self, schedule: Schedule) -> Steps:
        job = self.job
        return simulate(job.generation, schedule, job.request, job.step_model, self._detokenizer)

    def _run_parser(
        self, parser: ParserUnderTest, schedules: Sequence[Schedule]
    ) -> list[tuple[Schedule, Steps, ParserRun]]:
        """A parser may read its request, so schedules go in one batch only if they share one."""
        batches: dict[Hashable, list[Schedule]] = defaultdict(list)
        for schedule in schedules:
            batches[schedule.stop, schedule.max_tokens].append(schedule)
        done: dict[Schedule, tuple[Steps, ParserRun]] = {}
        for batch in batches.values():
            request = {**self.job.context.request, **request_fields(batch[0])}
            steps = list(map(self._steps, batch))
            with self._reporting_failure(batch):
                context = dataclasses.replace(self.job.context, request=request)
                runs = parser.runner.run(context, [each.items for each in steps])
            done.update(zip(batch, zip(steps, runs, strict=True), strict=True))
        return [(schedule, *done[schedule]) for schedule in schedules]

    def _evidence(self, output: Output, steps: Steps) -> Evidence:
        job = self.job
        return parser_evidence(
            output,
            steps,
            self._config,
            job.families,
            dialect=job.dialect,
            is_excerpt=job.is_excerpt,
        )

    def _evidence_of_run(self, schedule: Schedule, steps: Steps, run: ParserRun) -> Evidence:
        evidence = self._evidence(output_of_run(run, steps, self.job.choice), steps)
        if schedule.max_tokens:  # A truncated reply must differ from the whole one.
            return evidence
        return replace(evidence, token_by_token=self.token_by_token.output)

    @contextmanager
    def _reporting_failure(self, batch: Sequence[Schedule]) -> Iterator[None]:
        try:
            yield
        except Unreplayable as error:
            under = ""
            if isinstance(error, WorkerFailed) and error.step_list >= 0:
                under = f" (what if: {batch[error.step_list].describe()})"
            raise StreamcheckError(
                f"{self.job.source}: cannot sweep {self._parser.name}: {error}{under}"
            ) from error


def _assembled(run: ParserRun) -> Hashable:
    """Return what a client is left with after a run, however that was divided into deltas."""
    calls: dict[int | None, list[str]] = defaultdict(list)
    # Call IDs are random, so what counts is where each is sent, and which of them are the same.
    id_numbers: dict[str, int] = {}
    for delta in run.deltas:
        for call in delta.tool_calls:
            if call.id or call.name:
                number = id_numbers.setdefault(call.id, len(id_numbers)) if call.id else None
                calls[call.index].append(f"\0{number} {call.name}\0")
            calls[call.index].append(call.arguments)
    reasoning = "".join([delta.reasoning for delta in run.deltas])
    content = "".join([delta.content for delta in run.deltas])
    crash = run.crash and (run.crash.summary, run.crash.step)
    return reasoning, content, *calls, *map("".join, calls.values()), run.finish_reason, crash


def _place(rule: Rule, finding: Finding, evidence: Evidence) -> str:
    """Name the part of the expected reply that a finding is in."""
    diff = evidence.diff
    if not (diff and finding.span):
        return finding.place or rule.sweep_place
    spans = diff.expected.spans
    span = spans[bisect_right(spans, finding.span[0], key=lambda span: span.start) - 1]
    if span.label is Label.MARKER:
        return diff.text(span)
    follows_call = any(call.end <= span.start for call in diff.expected.calls)
    return f"the {span.channel}" + (" after a call" if follows_call else "")
