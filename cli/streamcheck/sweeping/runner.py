"""Runs one parser on one job's tokens under any schedules, and says what goes wrong in each."""

import dataclasses
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from streamcheck.analysis.parser_io import config_of_parser, output_of_run, parser_evidence
from streamcheck.analysis.twin import run_twin, twin_findings
from streamcheck.diff.expected import Label
from streamcheck.engines.parser_under_test import ParserUnderTest, WorkerFailed, reference_parser
from streamcheck.engines.remote import RemoteParser
from streamcheck.errors import StreamcheckError
from streamcheck.model.finding import Finding, Skipped
from streamcheck.model.output import Output
from streamcheck.model.schedule import Schedule
from streamcheck.model.steps import Steps
from streamcheck.rules import RULES, lost_text, schedule_mismatch, stall, twin_mismatch
from streamcheck.rules.evidence import Evidence, Sender
from streamcheck.rules.intended import judged_by_intent
from streamcheck.rules.rule import Rule
from streamcheck.rules.running import CheckResult, rules_for, run_rule, run_rules
from streamcheck.rules.schemas.checker import SchemaChecker
from streamcheck.steps.simulate import Simulator, simulate
from streamcheck.sweeping.job import SweepJob
from streamcheck.sweeping.schedules import ScheduleSpace, request_fields
from streamcheck_parsers.boundary import (
    ForbiddenReply,
    Parser,
    ParserContext,
    ParserRun,
    StepPosition,
    Trace,
    Unreplayable,
)
from streamcheck_parsers.worker.packing import Batch

_SCHEDULES_IN_A_CALL = 150


class Symptom(NamedTuple):
    """What goes wrong and where, in terms that are the same under every schedule."""

    rule: str
    place: str
    """Such as "the reasoning", "a call" or "</think>". Baseline files hold these words."""


class ReplyCannotOccur(StreamcheckError):
    """The parser runs in a real server, which did not let its model write this reply."""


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
        self._errors_by_reply: dict[Hashable, dict[Symptom, Finding]] = {}
        self._simulators: dict[tuple[str, ...] | None, Simulator] = {}
        with self._reporting_failure(()):
            self._detokenizer = parser.runner.detokenizer(job.context)
        self.space = ScheduleSpace(job.generation, job.step_model, is_exact=bool(job.intended))

        [(_, steps, run)] = self._run_parser(parser, [self.space.token_by_token])
        output = output_of_run(run, steps, job.choice)
        # A config that must be inferred is inferred once, so that all schedules are checked alike.
        self._config = config_of_parser(parser, job.family, [output], [steps])
        self._reference = reference_parser(self._config)
        self.token_by_token = self._evidence(output, steps)
        self._record(self.space.token_by_token, steps, run, self.token_by_token)

    def plan(self, seed: int, *, is_sampled: bool = False) -> list[Schedule]:
        """Return the schedules to run, the most useful first."""
        if self.job.intended:
            return self.space.short_plan(seed)
        return self.space.plan(seed, is_sampled=is_sampled)

    @cached_property
    def grammar_allows_reply(self) -> bool:
        generation = self.job.generation
        reply_ids = generation.token_ids[: generation.length_before_stop_token]
        with self._reporting_failure(()):
            return self._parser.runner.grammar_allows(self.job.context, reply_ids)

    @cached_property
    def model_errors(self) -> set[Symptom]:
        """The reference parser has these errors too, so they come from the model.

        A generated reply is judged by its intended message, which excuses not even the reference.
        """
        if self.job.intended and not self._parser.origin:
            return set()
        [(_, steps, run)] = self._run_parser(self._reference, [self.space.token_by_token])
        return set(self._errors(self._evidence(output_of_run(run, steps, self.job.choice), steps)))

    @cached_property
    def _checked(self) -> CheckResult:
        against_itself = replace(self.token_by_token, token_by_token=self.token_by_token.output)
        return run_rules(self._rules, {self.job.choice: against_itself})

    @property
    def skipped(self) -> Sequence[Skipped]:
        ran = twin_mismatch.RULE.name if self.twin else None
        return [each for each in self._checked.skipped if each.rule != ran]

    @property
    def warnings(self) -> list[Finding]:
        """What is wrong with the parser, but is no fault: that it holds the whole reply back."""
        return [each for each in self._checked.findings if each.rule == stall.RULE.name]

    @cached_property
    def twin(self) -> Evidence | None:
        """The parser's own non-streamed reply, if it has such a path."""
        with self._reporting_failure(()):
            return run_twin(self._parser, self.job.context, self.token_by_token)

    @cached_property
    def twin_errors(self) -> dict[Symptom, Finding]:
        """The first error of each symptom on the non-streaming path."""
        if not self.twin:
            return {}
        # A difference says nothing new if the stream is wrong. And a parser may treat a call that
        # the token limit truncated as it likes.
        counts_difference = not (self.results[self.space.token_by_token] or self.twin.was_truncated)
        errors: dict[Symptom, Finding] = {}
        for found in twin_findings(self.token_by_token, self.twin, self.job.intended):
            is_difference = found.rule == twin_mismatch.RULE.name
            if counts_difference if is_difference else found.severity == "error":
                errors.setdefault(_symptom(found, self.twin), found)
            counts_difference &= not is_difference  # One is enough.
        return {s: found for s, found in errors.items() if s not in self.model_errors}

    def run(self, schedules: Iterable[Schedule]) -> None:
        """Add the symptoms of each schedule to `results`.

        Checking an output costs more than parsing it, and most schedules end in the same reply. So
        each distinct reply is checked only once, and while the worker runs the next schedules.
        """
        new = [schedule for schedule in dict.fromkeys(schedules) if schedule not in self.results]
        unrecorded: deque[tuple[Schedule, Steps, ParserRun]] = deque()

        def record_runs() -> None:
            while unrecorded:
                self._record(*unrecorded.popleft())

        for start in range(0, len(new), _SCHEDULES_IN_A_CALL):
            some = new[start : start + _SCHEDULES_IN_A_CALL]
            unrecorded += self._run_parser(self._parser, some, meanwhile=record_runs)
        record_runs()

    def _record(
        self, schedule: Schedule, steps: Steps, run: ParserRun, evidence: Evidence | None = None
    ) -> None:
        reply = schedule.max_tokens, _assembled(run)
        self.runs[schedule], self.replies[schedule] = run, reply
        if reply not in self._errors_by_reply:
            evidence = evidence or self._evidence_of_run(schedule, steps, run)
            self._errors_by_reply[reply] = self.parser_errors(evidence)
        self.results[schedule] = frozenset(self._errors_by_reply[reply])

    def finding(self, schedule: Schedule, symptom: Symptom) -> Finding:
        """Return the error of a schedule that has run, or of another that gave the same reply."""
        return self._errors_by_reply[self.replies[schedule]][symptom]

    def examine(self, schedule: Schedule) -> Evidence:
        """Run one schedule again, and return all the evidence about it."""
        [ran] = self._run_parser(self._parser, [schedule])
        return self._evidence_of_run(*ran)

    def examine_steps(
        self, schedule: Schedule, steps: Steps, trace_step: int | None = None
    ) -> tuple[Evidence, Trace | None]:
        """Run these steps with the schedule's request, and perhaps trace one of them."""
        request = {**self.job.context.request, **request_fields(schedule)}
        context = dataclasses.replace(self.job.context, request=request)
        trace_at = None if trace_step is None else StepPosition(0, trace_step, with_changes=False)
        with self._reporting_failure([schedule]):
            [run] = self._parser.runner.run(context, [steps.items], trace_at)
        self.parser_seconds += 0 if trace_at else run.seconds  # Tracing is our own work.
        return self._evidence_of_run(schedule, steps, run), run.trace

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
        with_one_limit = replace(evidence, schema_checker=self._schema_checker)
        results = (each for rule in self._rules for each in run_rule(rule, with_one_limit))
        findings = [each for each in results if isinstance(each, Finding)]
        errors: dict[Symptom, Finding] = {}
        for found in judged_by_intent(findings, evidence, self.job.intended):
            if found.severity == "error" and not self._is_truncated_markup(found, evidence):
                errors.setdefault(_symptom(found, evidence), found)
        return errors

    def _is_truncated_markup(self, finding: Finding, evidence: Evidence) -> bool:
        """Say whether some lost text is only the start of markup that the token limit truncated.

        Markup that starts with words, as Granite's does, looks like text until it is complete. But
        here the whole reply is known.
        """
        whole = self.token_by_token.diff
        if not (finding.rule == lost_text.RULE.name and finding.span and whole and evidence.steps):
            return False
        start, end = finding.span
        return evidence.steps.hit_token_limit and not any(
            span.channel and span.start < end and start < span.end for span in whole.expected.spans
        )

    def _steps(self, schedule: Schedule, parser: ParserUnderTest) -> Steps:
        job, detokenizer = self.job, self._detokenizer
        # Harmony's parsers read the IDs, and get a text with no markers. The reference needs them.
        if parser is not self._parser and job.family and job.family.frames:
            detokenizer = parser.runner.detokenizer(job.context)
        arguments = job.generation, schedule, job.request, job.step_model, detokenizer
        if schedule.max_tokens or parser is not self._parser:  # Few schedules share these.
            return simulate(*arguments)
        if schedule.stop not in self._simulators:
            self._simulators[schedule.stop] = Simulator(*arguments)
        return self._simulators[schedule.stop].steps(schedule)

    def _run_parser(
        self,
        parser: ParserUnderTest,
        schedules: Sequence[Schedule],
        meanwhile: Callable[[], None] | None = None,
    ) -> list[tuple[Schedule, Steps, ParserRun]]:
        """A parser may read its request, so schedules go in one batch only if they share one."""
        batches: dict[Hashable, list[Schedule]] = defaultdict(list)
        for schedule in dict.fromkeys(schedules):
            batches[schedule.stop, schedule.max_tokens].append(schedule)
        steps = {each: self._steps(each, parser) for batch in batches.values() for each in batch}
        context = self.job.context
        with_requests = [
            (
                {**context.request, **request_fields(batch[0])},
                [steps[each].joined for each in batch],
            )
            for batch in batches.values()
        ]
        with self._reporting_failure(list(steps)):
            runs = dict(
                zip(
                    steps,
                    _run_batches(parser.runner, context, with_requests, meanwhile),
                    strict=True,
                )
            )
        if parser is self._parser:
            self.parser_seconds += sum(run.seconds for run in runs.values())
        return [(schedule, steps[schedule], runs[schedule]) for schedule in schedules]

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
        except ForbiddenReply as error:
            raise ReplyCannotOccur(str(error)) from error
        except Unreplayable as error:
            under = ""
            if isinstance(error, WorkerFailed) and error.step_list >= 0:
                under = f" (what if: {batch[error.step_list].describe()})"
            raise StreamcheckError(
                f"{self.job.source}: cannot sweep {self._parser.name}: {error}{under}"
            ) from error


def _run_batches(
    parser: Parser,
    context: ParserContext,
    batches: Sequence[Batch],
    meanwhile: Callable[[], None] | None,
) -> list[ParserRun]:
    if isinstance(parser, RemoteParser) and batches:
        return parser.run_batches(context, batches, meanwhile=meanwhile)
    return [
        run
        for request, step_lists in batches
        for run in parser.run(
            dataclasses.replace(context, request=request), [each.split() for each in step_lists]
        )
    ]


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


def _symptom(finding: Finding, evidence: Evidence) -> Symptom:
    return Symptom(finding.rule, _place(RULES[finding.rule], finding, evidence))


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
