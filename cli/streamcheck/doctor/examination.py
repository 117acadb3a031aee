"""Sends the probes in order, judges each reply, and tries the fixes."""

import dataclasses
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from streamcheck.analysis.result import Analysis
from streamcheck.analysis.session import Session
from streamcheck.capture.address import display_url
from streamcheck.doctor.bodies import Defaults
from streamcheck.doctor.comparing import compared_with, tool_parser_advice
from streamcheck.doctor.folder import RecordingFolder
from streamcheck.doctor.judging import judge, judge_refusal, limit_inside_call
from streamcheck.doctor.merging import merge
from streamcheck.doctor.pacing import a_few_at_a_time
from streamcheck.doctor.probes import Probe
from streamcheck.doctor.sending import Job, Sender, Sent
from streamcheck.doctor.translation import NoSuchField
from streamcheck.doctor.trials import MAX_TRIALS, PlannedTrial, outcome, plan_trials, with_trials
from streamcheck.errors import StreamcheckError
from streamcheck.model.cause import Cause
from streamcheck.model.checkup import Checkup, ProbeResult, Run, ServerDiagnosis, Trial
from streamcheck.model.stream import Stream
from streamcheck.model.wording import count
from streamcheck.sources.assembling import twin_as_reply
from streamcheck.sources.loading import Loader

_FIELD_WORDS = {
    "stop": "stop strings",
    "messages": "earlier turns",
    "response_format": "field for JSON output",
    "reasoning_effort": "switch for reasoning",
}


@dataclass(kw_only=True)
class Examination:
    """Only the requests run in threads. The replies are judged in the caller's."""

    session: Session
    sender: Sender
    defaults: Defaults
    probes: Sequence[Probe]
    folder: RecordingFolder
    repeat: int
    concurrency: int
    progress: Callable[[str], AbstractContextManager[Callable[[int, int], None]]]
    failed_replies: dict[str | None, Analysis] = field(default_factory=dict, init=False)
    """After `run`, the analysis of each recording that a diagnosis is about."""
    _runs: dict[str, dict[Job, Run]] = field(default_factory=lambda: defaultdict(dict))
    _not_sent: dict[str, str] = field(default_factory=dict)
    """For each probe that cannot be sent, the reason."""
    _first_replies: dict[str, Analysis] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for probe in self.probes:
            try:
                self.defaults.body(probe)
            except NoSuchField as missing:
                words = _FIELD_WORDS.get(str(missing), str(missing))
                self._not_sent[probe.name] = f"not sent: this API has no {words}"

    def describe_plan(self) -> str:
        sent = [probe for probe in self.probes if probe.name not in self._not_sent]
        requests = self.repeat * sum(2 if probe.twin_of else 1 for probe in sent)
        limit = max(self.defaults.limit_in(self.defaults.body(probe)) or 0 for probe in sent)
        return (
            f"Sending {count(requests, 'request')} of at most {count(limit, 'token')} each, "
            f"{self.concurrency} at a time, and up to {MAX_TRIALS * self.repeat} more to try fixes."
        )

    def run(self) -> Checkup:
        """Raise if the first probe gets no stream. After Ctrl-C, return the results so far."""
        diagnoses = None
        try:
            self._send_probes()
            _, merged = merge(self._results(), self._probes_by_name)
            diagnoses = self._try_fixes(list(map(self._with_parser_named, merged)))
        except KeyboardInterrupt:
            pass
        finally:
            self.sender.stop.set()
        findings, untried = merge(results := self._results(), self._probes_by_name)
        server = self.sender.server
        url = server.secrets.mask_message(display_url(server.address.url_for(server.api.path)))
        final = [_with_url(each, url) for each in (untried if diagnoses is None else diagnoses)]
        # Under `--repeat` there are too many replies to keep, so these few are read again.
        self.failed_replies = {each.recording: self._read(str(each.recording)) for each in final}
        return Checkup(
            url=url,
            dialect=server.api.dialect,
            server=server.name_and_version,
            model=self.sender.model.name,
            family=self._family(),
            probes=results,
            findings=findings,
            diagnoses=final,
            was_interrupted=diagnoses is None,
        )

    def _family(self) -> str | None:
        """Families can share all their markup but that of calls, so the call's reply goes first."""
        replies = self._first_replies
        by_probe = {name: r.config.family.name for name, r in replies.items() if r.config.family}
        names = list(by_probe.values())
        return by_probe.get("call") or max(names, key=names.count, default=None)

    def _send_probes(self) -> None:
        probes = [probe for probe in self.probes if probe.name not in self._not_sent]
        total = self.repeat * len(probes)
        with self.progress("Probing") as update:
            update(0, total)
            for job, run in self._runs_of(probes):
                self._runs[job.probe.name][job] = run
                update(sum(map(len, self._runs.values())), total)

    def _runs_of(self, probes: Sequence[Probe]) -> Iterator[tuple[Job, Run]]:
        first, *others = [job for p in probes if not p.follows for job in self._jobs_for(p)]
        yield first, self._send_first(first)
        yield from self._send(others, self.concurrency)
        # Other requests in a batch can change what a model generates, even at temperature 0.
        yield from self._send([job for p in probes if p.follows for job in self._jobs_for(p)], 1)

    def _send_first(self, job: Job) -> Run:
        """Send the first request. It shows which defaults the server takes, and the family."""
        sent = self.sender.send(job, self.defaults)
        if sent.error:
            raise sent.error
        run = self._judge(job, sent)
        reply = self._first_replies.get(job.probe.name)
        family = reply.config.family if reply else None
        self.defaults = dataclasses.replace(sent.defaults, family=family)
        if sent.changes:
            changes = " and ".join(sent.changes)
            self.sender.notify(f"The server refused the first request, so it now gets {changes}.")
        return run

    def _jobs_for(self, probe: Probe, *name_parts: str) -> list[Job]:
        limit = None
        if name := probe.truncates:
            limit = limit_inside_call(self._first_replies.get(name))
            if not limit:
                self._not_sent[probe.name] = f"not sent: the {name} probe got no call to truncate"
                return []
        numbers = [str(n) if self.repeat > 1 else "" for n in range(1, self.repeat + 1)]
        return [
            Job(probe, self.folder.path_for(probe.name, *name_parts, n), limit) for n in numbers
        ]

    def _send(self, jobs: Sequence[Job], at_once: int) -> Iterator[tuple[Job, Run]]:
        def send(job: Job) -> Sent:
            return self.sender.send(job, self.defaults)

        for job, sent in a_few_at_a_time(send, jobs, at_once, self.sender.stop):
            yield job, self._judge(job, sent)

    def _judge(self, job: Job, sent: Sent) -> Run:
        try:
            analysis = self._analyse(job, sent)
        except StreamcheckError as error:
            return Run("inconclusive", str(error), is_unanswered=True)
        if sent.refusal_status:
            return judge_refusal(analysis, sent.refusal_status)
        self._first_replies.setdefault(job.probe.name, analysis)
        if earlier := self._first_replies.get(job.probe.follows or ""):
            analysis = compared_with(analysis, earlier)
        return judge(job.probe, analysis, earlier, job.limit_in_call)

    def _analyse(self, job: Job, sent: Sent) -> Analysis:
        if sent.error and not sent.refusal_status:
            raise sent.error
        return self._read(str(job.path), twin=job.is_non_streamed and not sent.refusal_status)

    def _read(self, recording: str, *, twin: bool = False) -> Analysis:
        stream = Loader(self.session.families).load(recording)
        if twin:
            if not (isinstance(stream, Stream) and stream.twin):
                raise StreamcheckError("the non-streamed request failed")
            stream = twin_as_reply(stream, stream.twin)
        return self.session.analyse(stream, self.session.server_config(self.sender.server_parser))

    def _with_parser_named(self, each: ServerDiagnosis) -> ServerDiagnosis:
        """A refusal of the tools does not show in which format the model writes its calls.

        vLLM does take them with `"tool_choice": "none"`, and then sends a call as it was written.
        """
        probe = self._probes_by_name[each.probes[0]]
        if each.diagnosis.kind != Cause.NO_TOOL_PARSER or probe.name in self._first_replies:
            return each
        job = Job(probe, self.folder.path_for(probe.name, "as-text"), fix={"tool_choice": "none"})
        with suppress(StreamcheckError, NoSuchField):
            reply = self._analyse(job, self.sender.send(job, self.defaults))
            if advice := tool_parser_advice(reply):
                return replace(each, diagnosis=replace(each.diagnosis, fixes=advice.fixes))
        return each

    @property
    def _probes_by_name(self) -> dict[str, Probe]:
        return {probe.name: probe for probe in self.probes}

    def _results(self) -> list[ProbeResult]:
        results = []
        for probe in self.probes:
            by_job = self._runs[probe.name]
            runs = [by_job[job] for job in sorted(by_job, key=_run_number)]
            why = self._not_sent.get(probe.name, "not finished before Ctrl-C")
            results.append(ProbeResult(probe.name, runs or [Run("inconclusive", why)]))
        return results

    def _try_fixes(self, diagnoses: Sequence[ServerDiagnosis]) -> list[ServerDiagnosis]:
        probes, results = self._probes_by_name, {r.name: r for r in self._results()}
        plans: dict[Job, PlannedTrial] = {}
        for plan in plan_trials(diagnoses, results):
            fix = diagnoses[plan.diagnosis].diagnosis.fixes[plan.fix].request
            try:
                self.defaults.body(probes[plan.probe], fix)
            except NoSuchField:
                continue
            name = f"fix-{len(set(plans.values())) + 1}"
            probe = dataclasses.replace(probes[plan.probe], twin_of=None)
            plans |= {dataclasses.replace(j, fix=fix): plan for j in self._jobs_for(probe, name)}
        trials: list[dict[int, list[Trial]]] = [defaultdict(list) for _ in diagnoses]
        with self.progress("Trying the fixes") as update:
            runs = {}
            for job, run in self._send(list(plans), self.concurrency):
                runs[job] = run
                update(len(runs), len(plans))
        for job, plan in plans.items():
            kind = diagnoses[plan.diagnosis].diagnosis.kind
            trials[plan.diagnosis][plan.fix].append(outcome(kind, results[plan.probe], runs[job]))
        return list(map(with_trials, diagnoses, trials))


def _with_url(each: ServerDiagnosis, url: str) -> ServerDiagnosis:
    """A diagnosis of a file leaves the server's address in its commands for the user to fill in."""

    def filled_in(quoted: str) -> str:
        is_command = quoted.startswith("streamcheck capture ")
        return quoted.replace(" --url URL", f" --url {shlex.quote(url)}") if is_command else quoted

    return replace(each, diagnosis=each.diagnosis.masked(filled_in))


def _run_number(job: Job) -> tuple[int, str]:
    return len(job.path.name), job.path.name
