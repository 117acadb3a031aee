"""The file of known faults, with which a sweep fails only on faults that are new or worse.

Version 1 has no `version` key. It knows a file by its name alone, has no measure of a fault, and
was written before replies were generated. It must open for ever. Version 2 only adds keys.
"""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
from msgspec import Struct

from streamcheck.errors import StreamcheckError
from streamcheck.model.wording import count
from streamcheck.sources.files import read_utf8
from streamcheck.sweeping.faults import Fault
from streamcheck.sweeping.report import FaultReport, SweepReport
from streamcheck.sweeping.search import SweepResult

_VERSION = 2
_MARGIN_FOR_OTHER_SEED = 2
_RANDOM_REPLY = re.compile(r"scenario:[^/]+/random--?\d+-\d+")
_RULES_AFTER_VERSION_1 = ("invalid-output",)


class KnownFault(Struct, frozen=True, order=True, omit_defaults=True):
    """It names no parser version and no schedule, so it still matches after either changes."""

    source: str
    """A sample, a scenario, or a file's path from the baseline's folder."""
    rule: str
    place: str
    trigger: str
    stream: int = 1
    choice: int = 0
    reply: str = ""
    """A hash of what was swept. With it, a file is still known after it is moved or renamed."""
    worst_damage: int = 0
    total_damage: int = 0
    """It depends on the schedules that were run, which the next two fields identify."""
    seed: int = 0
    schedules: int = 0


class Baseline(Struct, kw_only=True):
    version: int = 1
    faults: list[KnownFault]


def read_baseline(path: Path) -> Baseline:
    try:
        baseline = msgspec.json.decode(read_utf8(str(path)), type=Baseline)
    except msgspec.DecodeError as error:
        raise StreamcheckError(
            f"{path} is not a baseline: {error}. To save a new one, delete it"
        ) from error
    if baseline.version > _VERSION:
        raise StreamcheckError(f"{path} is from a later release: upgrade streamcheck")
    return baseline


def write_baseline(path: Path, results: Sequence[SweepResult], seed: int) -> Baseline:
    faults = {_entry(result, f, path, seed) for result in results for f in result.faults}
    baseline = Baseline(version=_VERSION, faults=sorted(faults))
    try:
        path.write_bytes(msgspec.json.format(msgspec.json.encode(baseline)) + b"\n")
    except OSError as error:
        raise StreamcheckError(f"cannot write {path}: {error.strerror}") from error
    return baseline


def _entry(result: SweepResult, fault: Fault, baseline: Path, seed: int) -> KnownFault:
    return KnownFault(
        _source_name(result.source, baseline),
        *fault.symptom,
        fault.trigger,
        stream=result.position.number,
        choice=fault.job.choice,
        reply=result.fingerprint,
        worst_damage=fault.damage.worst,
        total_damage=fault.damage.total,
        seed=seed,
        schedules=result.schedules_run,
    )


def _source_name(source: str, baseline: Path) -> str:
    if not os.path.isfile(source):  # noqa: PTH113 - pathlib can raise for an odd name.
        return source
    return Path(os.path.relpath(source, baseline.absolute().parent)).as_posix()


def apply_baseline(
    path: Path,
    results: Sequence[SweepResult],
    reports: Sequence[SweepReport],
    seed: int,
    ignored: Collection[str] = (),
) -> list[SweepReport]:
    """Return each result's report, with its known faults marked and its fixed faults listed."""
    baseline = read_baseline(path)
    entries = [_entries_for(result, baseline, path) for result in results]
    # In version 1, files of one name share their entries, and a fault of any keeps one unfixed.
    found = {
        each
        for result, known in zip(results, entries, strict=True)
        for fault in result.faults
        for each in _matching(fault, known, baseline)
    }
    marked = []
    for result, report, known in zip(results, reports, entries, strict=True):
        faults = [
            _marked(shown, fault, _entry(result, fault, path, seed), known, baseline)
            for fault, shown in zip(result.faults, report.faults, strict=True)
        ]
        # A sweep that its budget ended may just not have reached a fault.
        gone = [each for each in known if each not in found and each.rule not in ignored]
        fixed = [{"rule": g.rule, "place": g.place, "trigger": g.trigger} for g in gone]
        is_complete = 0 < result.schedules_run == result.schedules_planned
        marked.append(replace(report, faults=faults, fixed=fixed if is_complete else []))
    return marked


def _entries_for(result: SweepResult, baseline: Baseline, path: Path) -> list[KnownFault]:
    """Return the known faults of this input, which is known by its name or else by its reply."""
    is_file = os.path.isfile(result.source)  # noqa: PTH113
    if baseline.version == 1:
        name = Path(result.source).name if is_file else result.source
        return [each for each in baseline.faults if each.source == name]
    where = _source_name(result.source, path), result.position.number
    named = [each for each in baseline.faults if (each.source, each.stream) == where]
    same_reply = [each for each in baseline.faults if each.reply == result.fingerprint]
    if result.is_generated or any(each in same_reply for each in named):
        return named
    return same_reply or named


def _matching(
    fault: Fault, known: Sequence[KnownFault], baseline: Baseline
) -> Iterator[KnownFault]:
    for each in known:
        is_same_choice = baseline.version == 1 or each.choice == fault.job.choice
        is_same_fault = (each.rule, each.place, each.trigger) == (*fault.symptom, fault.trigger)
        if is_same_fault and is_same_choice:
            yield each


def _marked(
    report: FaultReport,
    fault: Fault,
    now: KnownFault,
    known: Sequence[KnownFault],
    baseline: Baseline,
) -> FaultReport:
    if before := next(_matching(fault, known, baseline), None):
        worse = _how_it_is_worse(before, now)
        return replace(report, known=not worse, baseline="worse" if worse else "known", worse=worse)
    if baseline.version == 1 and _was_out_of_reach(fault):
        return replace(report, known=True, baseline="unchecked")
    # Another seed or budget brings other random replies, so only their symptoms can be known.
    is_random = _RANDOM_REPLY.fullmatch(now.source) and not known
    if is_random and any((each.rule, each.place) == fault.symptom for each in baseline.faults):
        return replace(report, known=True, baseline="known")
    return replace(report, baseline="new")


def _how_it_is_worse(before: KnownFault, now: KnownFault) -> str | None:
    if before.reply != now.reply:
        return None
    has_same_schedules = (before.seed, before.schedules) == (now.seed, now.schedules)
    # Another seed's random schedules may well show somewhat more of the same fault.
    margin = 1 if before.seed == now.seed else _MARGIN_FOR_OTHER_SEED
    if now.worst_damage > before.worst_damage * margin:
        was = before.worst_damage
        return f"it damages up to {count(now.worst_damage, 'character')}, and in the baseline {was}"
    if has_same_schedules and now.total_damage > before.total_damage:
        return (
            f"over all the schedules it damages {count(now.total_damage, 'character')}, "
            f"and in the baseline {before.total_damage:,}"
        )
    return None


def _was_out_of_reach(fault: Fault) -> bool:
    """Say whether the release that wrote version 1 could not have found this fault."""
    rule, trigger = fault.symptom.rule, fault.trigger
    is_new_path = fault.job.intended is not None or trigger == "non-streaming"
    is_varying_id = rule == "call-identity" and trigger != "always"
    is_new_check = is_new_path or is_varying_id or rule in _RULES_AFTER_VERSION_1
    return is_new_check or fault.damage.needs_merged_start
