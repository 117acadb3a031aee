"""What `doctor` prints: a line for each probe, the diagnoses, and the verdict."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence

from rich.text import Text

from streamcheck.analysis.result import Analysis
from streamcheck.model.checkup import Checkup, ProbeResult, ServerDiagnosis, Trial
from streamcheck.model.finding import Finding
from streamcheck.model.wording import count, shorten, visible
from streamcheck.views.console import Terminal
from streamcheck.views.damage import damaged_parts
from streamcheck.views.diagnoses import bold_label, show_cause_and_fixes, show_excerpts

_STATUS_STYLES = {"pass": "green", "fail": "bold red", "inconclusive": "yellow"}
_TRIAL_WORDS = {True: "worked on", False: "did not work on", None: "was inconclusive on"}


def show_checkup(out: Terminal, checkup: Checkup, replies: Mapping[str | None, Analysis]) -> None:
    """`replies` has the analysis of each recording that a diagnosis is about."""
    facts = [shorten(checkup.server or "an unknown server"), f"model {shorten(checkup.model)}"]
    facts += [f"family {shorten(checkup.family)}"] if checkup.family else []
    out.paragraph(Text.assemble((visible(checkup.url), "bold"), ": ", ", ".join(facts)))
    out.line()
    _show_probes(out, checkup.probes)
    for diagnosis in checkup.diagnoses:
        out.line()
        found = (checkup.findings[n] for n in diagnosis.diagnosis.findings)
        own = [each.finding for each in found if each.recording == diagnosis.recording]
        _show_diagnosis(out, diagnosis, replies[diagnosis.recording], own)
    out.line()
    out.paragraph(_verdict(checkup))


def _show_probes(out: Terminal, probes: Sequence[ProbeResult]) -> None:
    statuses = [_status(probe) for probe in probes]
    status_width = max(map(len, statuses)) + 2
    name_width = max(len(probe.name) for probe in probes) + 2
    first_with_detail: dict[str, str] = {}
    for probe, status in zip(probes, statuses, strict=True):
        run = probe.deciding_run
        first = first_with_detail.setdefault(run.detail, probe.name)
        is_long = status_width + name_width + len(run.detail) > out.width
        detail = f"the same as {first}" if is_long and first != probe.name else run.detail
        label = (status.ljust(status_width), _STATUS_STYLES[run.status])
        prefix = Text.assemble(label, probe.name.ljust(name_width))
        out.paragraph(detail, "" if run.status == "fail" else "dim", prefix=prefix)


def _status(probe: ProbeResult) -> str:
    status = probe.deciding_run.status
    return f"{status} {probe.count(status)}/{len(probe.runs)}" if len(probe.runs) > 1 else status


def _show_diagnosis(
    out: Terminal, each: ServerDiagnosis, reply: Analysis, findings: Sequence[Finding]
) -> None:
    name, *others = each.probes
    title = name + (f" and {count(len(others), 'other probe')}" if others else "")
    out.paragraph(Text.assemble((title, "bold"), ": ", visible(str(each.diagnosis.summary))))
    _show_damage(out, reply, findings)
    show_cause_and_fixes(out, each.diagnosis, list(map(_describe, each.trials_by_fix)))
    if each.recording:
        command = visible(f"streamcheck replay {shlex.quote(each.recording)}")
        out.put(bold_label("see") + Text(command))


def _show_damage(out: Terminal, reply: Analysis, findings: Sequence[Finding]) -> None:
    """A fault that is not in the reply's text, such as a refusal, is shown by its finding."""
    worst = findings[0]
    evidence = reply.result.evidence.get(worst.choice)
    own = [each for each in findings if each.choice == worst.choice]
    parts = list(damaged_parts(evidence, own)) if evidence else []
    show_excerpts(out, parts or [(worst.severity, Text(visible(worst.message)))])


def _describe(trials: Sequence[Trial]) -> str:
    """Return, for example, "It worked on call, and did not work on json (1 of 3)."

    The fix's own text already says if it worked, or failed to, on each probe's one trial.
    """
    totals, phrases = Counter(trial.probe for trial in trials), []
    if len(totals) == len(trials) and {trial.worked for trial in trials} in ({True}, {False}):
        return ""
    for worked, words in _TRIAL_WORDS.items():
        counts = Counter(trial.probe for trial in trials if trial.worked is worked)
        names = [f"{p} ({n} of {totals[p]})" if totals[p] > 1 else p for p, n in counts.items()]
        phrases += [f"{words} {' and '.join(names)}"] if names else []
    return f"It {', and '.join(phrases)}." if phrases else ""


def _verdict(checkup: Checkup) -> Text:
    counts = Counter(probe.deciding_run.status for probe in checkup.probes)
    tally = f"{counts['fail']} failed, " * bool(counts["fail"]) + f"{counts['pass']} passed"
    tally += f", {counts['inconclusive']} inconclusive" * bool(counts["inconclusive"])
    doubts = []
    if checkup.was_interrupted:
        doubts.append("It was interrupted.")
    if unanswered := sum(run.is_unanswered for run in checkup.runs):
        doubts.append(f"{count(unanswered, 'request')} got no reply.")
    if counts["fail"]:
        is_error = any(each.finding.severity == "error" for each in checkup.findings)
        faults = count(len(checkup.diagnoses), "fault")
        verdict = Text(f"{faults} found", "bold red" if is_error else "bold yellow")
    elif doubts or not counts["pass"]:
        verdict = Text("Not fully checked", "yellow")
    else:
        verdict = Text("No faults found", "green")
    unchecked = Counter(probe.deciding_run.unchecked_text for probe in checkup.probes)
    if checkup.family:  # A reply with no markup in it does not show the family that the others did.
        unchecked["no tokens"] += unchecked.pop("unknown format", 0)
    if number := unchecked["unknown format"]:
        doubts.append(
            f"In {count(number, 'probe')} the reply's format is unknown, so its text was not "
            "checked: pass --family."
        )
    if number := unchecked["no tokens"]:
        doubts.append(
            f"In {count(number, 'probe')} that passed, the text could not be checked against its "
            "tokens, so lost text may go unnoticed."
        )
    return Text.assemble(verdict, f". Probes: {tally}. ", (" ".join(doubts), "yellow"))
