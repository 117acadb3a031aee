"""Decides from a recording's analysis whether its probe passed, failed or was inconclusive.

A probe fails if the server or a gateway damaged the reply. What the model did wrong, and what
follows from a limit that we set, says nothing about the server, and so is inconclusive.
"""

from bisect import bisect_right
from collections.abc import Sequence

from msgspec.structs import replace

from streamcheck.analysis.result import Analysis
from streamcheck.diff.reliability import is_about_unknown_format
from streamcheck.doctor.probes import Probe
from streamcheck.model.cause import Cause
from streamcheck.model.checkup import Run
from streamcheck.model.diagnosis import Diagnosis
from streamcheck.model.finding import Finding
from streamcheck.model.output import Output
from streamcheck.model.wording import count, shorten
from streamcheck.rules import aborted, token_count, twin_mismatch

_TOKENS_AFTER_ARGUMENTS = 5
"""Every format needs at least this many for its last argument, its closing markup and the stop."""


def judge(
    probe: Probe, analysis: Analysis, earlier: Analysis | None, limit_in_call: int | None
) -> Run:
    """`earlier` is the reply to the probe that this one follows, if it follows one."""
    findings, recording = analysis.result.findings, analysis.loaded.source
    is_repeatable = not probe.twin_of or _is_repeatable(analysis, earlier)
    faults = {
        n
        for n, finding in enumerate(findings)
        if finding.severity != "note" and (is_repeatable or finding.rule != twin_mismatch.RULE.name)
    }
    faults -= {n for n in faults if token_count.is_about_dropped_tokens(findings[n])}
    diagnoses = [each for each in analysis.diagnoses if faults.intersection(each.findings)]
    excuses = [each for each in diagnoses if _is_no_fault_of_the_server(each, probe)]
    faults -= {n for each in excuses for n in each.findings}
    if faults:
        return _failed(recording, findings, faults, [d for d in diagnoses if d not in excuses])
    excuse = next((each for each in excuses if each.kind != Cause.TOKEN_LIMIT), None)
    if excuse:
        whose = "the model's" if excuse.layer == "model" else "this request's"
        why_not = f"{whose} own fault: {findings[excuse.findings[0]].message}"
        return Run("inconclusive", why_not, recording)
    if why := _unmet(probe, analysis, limit_in_call) or _why_twin_is_unchecked(probe, analysis):
        return Run("inconclusive", why, recording)
    if any(finding.rule == twin_mismatch.RULE.name for finding in findings) and not is_repeatable:
        why = "the server's replies vary at temperature 0, so two of them cannot be compared"
        return Run("inconclusive", why, recording)
    if not (reasons := analysis.result.unchecked_text_reasons):
        return Run("pass", "", recording)
    # Logprobs that leave out the markers hide the format too.
    is_unknown = analysis.tokens.are_complete and any(map(is_about_unknown_format, reasons))
    return Run(
        "pass", "", recording, unchecked_text="unknown format" if is_unknown else "no tokens"
    )


def judge_refusal(analysis: Analysis, status: int) -> Run:
    """A server need not support all that a probe asks for, but it must not fail on it.

    A refusal is also a fault if a diagnosis traces it to the server's flags or its parser.
    """
    layers = {diagnosis.layer for diagnosis in analysis.diagnoses}
    if status >= 500 or layers & {"server-config", "parser"}:
        # In recorded traffic an HTTP error is only a note, but here it fails a valid probe.
        findings = [
            replace(each, severity="error") if each.rule == aborted.RULE.name else each
            for each in analysis.result.findings
        ]
        run = _failed(analysis.loaded.source, findings, {*range(len(findings))}, analysis.diagnoses)
        return replace(run, detail=f"refused with HTTP {status}")
    why = shorten(analysis.stream.chunks[0].error or "", 200) if analysis.stream else ""
    return Run("inconclusive", f"refused with HTTP {status}: {why}", analysis.loaded.source)


def limit_inside_call(analysis: Analysis | None) -> int | None:
    """Return a token limit that ends this reply inside the arguments of its last call."""
    if not (analysis and analysis.stream and (evidence := analysis.result.evidence.get(0))):
        return None
    if not evidence.output.calls or evidence.is_incomplete:
        return None
    diff = evidence.diff
    if diff and diff.expected.calls and evidence.has_exact_tokens:
        call, ends = diff.expected.calls[-1], diff.steps.generation.decoded.ends
        # The name and the opening markup take less than two thirds of a call with two arguments.
        return max(1, bisect_right(ends, call.start + (call.end - call.start) * 2 // 3))
    total = analysis.stream.completion_tokens or 0
    return total - _TOKENS_AFTER_ARGUMENTS if total > _TOKENS_AFTER_ARGUMENTS else None


def _failed(
    recording: str, findings: Sequence[Finding], faults: set[int], diagnoses: Sequence[Diagnosis]
) -> Run:
    notes = {n for each in diagnoses for n in each.findings if findings[n].severity == "note"}
    place = {old: new for new, old in enumerate(sorted(faults | notes))}
    return Run(
        "fail",
        ", ".join(dict.fromkeys(findings[n].rule for n in sorted(faults))),
        recording,
        [findings[n] for n in place],
        [replace(d, findings=tuple(place[n] for n in d.findings if n in place)) for d in diagnoses],
    )


def _is_no_fault_of_the_server(diagnosis: Diagnosis, probe: Probe) -> bool:
    """A fault in the request is worth reporting only if the user wrote that request."""
    if diagnosis.layer == "request":
        return not probe.is_users or diagnosis.kind == Cause.TOKEN_LIMIT
    return diagnosis.layer == "model"


def _unmet(probe: Probe, analysis: Analysis, limit_in_call: int | None) -> str | None:
    evidence, limit = next(iter(analysis.result.evidence.values())), analysis.request.max_tokens
    output = evidence.output
    if output.is_refusal:
        return "the model declined to answer"
    if not output.finished:
        return "the reply did not finish"
    if limit_in_call and limit_in_call == limit:
        used = analysis.stream and analysis.stream.completion_tokens
        was_truncated = evidence.hit_token_limit or used == limit_in_call
        return None if was_truncated else "the reply ended before the token limit"
    why = probe.unmet(output)
    if evidence.hit_token_limit and limit and (why or not (output.content or output.calls)):
        return f"the reply reached the limit of {count(limit, 'token')} first (see --max-tokens)"
    if output.stop_string and not probe.is_users:
        return "the model wrote the stop string"
    return why


def _why_twin_is_unchecked(probe: Probe, analysis: Analysis) -> str | None:
    if not (probe.twin_of and analysis.stream):
        return None
    if not (twin := analysis.stream.twin) or twin.error or twin.unreadable:
        return "the non-streamed request failed"
    is_skipped = any(skip.rule == twin_mismatch.RULE.name for skip in analysis.result.skipped)
    return "the model may have generated another reply the second time" if is_skipped else None


def _is_repeatable(analysis: Analysis, earlier: Analysis | None) -> bool:
    """Say whether a twin that differs can be blamed on the server, and not on sampling.

    Token IDs settle that. Without them, two streams of the same request have to agree.
    """
    stream = analysis.stream
    if stream and stream.twin and any(sent.token_ids for sent in stream.twin.choices):
        return True
    replies = [
        list(map(_reply, each.result.outputs.values())) for each in (analysis, earlier) if each
    ]
    return len(replies) == 2 and replies[0] == replies[1]


def _reply(output: Output) -> object:
    calls = [(call.name, call.arguments.text) for call in output.calls]
    return output.reasoning, output.content, calls
