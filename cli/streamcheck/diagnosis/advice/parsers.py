"""Advice on faults in the server's parser code."""

from collections.abc import Iterator, Sequence

from streamcheck.detect.server import SGLANG, VLLM
from streamcheck.diagnosis.advice.common import (
    Advice,
    fix,
    newer_release,
    on_server,
    remove_markup,
    without_streaming,
)
from streamcheck.diagnosis.case import Case, is_about_final_event
from streamcheck.diff.desyncs import Desync
from streamcheck.model.diagnosis import Fix
from streamcheck.model.finding import Finding
from streamcheck.model.message import Message, message
from streamcheck.model.schedule import Schedule
from streamcheck.model.wording import count

_NO_STOP = Schedule(stop=())


def hold_back(case: Case, findings: Sequence[Finding]) -> Advice:
    stop = max(case.evidence.request.stop_strings, key=len, default="")
    held = f'The stop string "$stop" holds back {count(len(stop) - 1, "character")}'
    if desync := _main_desync(case, findings):
        text = (
            f"$owner parser, at chunk {desync[0].chunk}. {held}, so the ID of $marker reached the "
            "parser before its text did."
        )
        cause = message(text, owner=case.owner_at_start, stop=stop, marker=desync[1])
    else:
        text = f"$owner parser, probably. {held} in vLLM, so a marker's text lags its ID."
        cause = message(text, owner=case.owner_at_start, stop=stop)
    return Advice("parser", cause, [*without_hold_back(case), *newer_release(case, findings)])


def shared_step(case: Case, findings: Sequence[Finding]) -> Advice:
    found, steps = _main_desync(case, findings), case.evidence.steps
    if not (found and steps):
        return other_fault(case, findings)
    desync, marker = found
    text = (
        f"$owner parser, at chunk {desync.chunk}. It got {steps.token_count(desync.step)} tokens "
        "in one step, and did not cope with the text on both sides of $marker."
    )
    cause = message(text, owner=case.owner_at_start, marker=marker)
    fixes = []
    if case.server.name == SGLANG and case.evidence.request.stop_strings:
        text = "Remove the stop string: SGLang joins steps while the text could be its start."
        fixes.append(fix(text, request={"stop": None}, what_if=_NO_STOP))
    if case.server.name in (VLLM, SGLANG, None):
        text = (
            "Serve with --stream-interval 1 and no speculative decoding. That costs throughput, "
            "and a busy server can still join steps."
        )
        text = on_server(case, "vLLM or SGLang", text)
        fixes.append(fix(text, flags=["--stream-interval", "1"], what_if=Schedule(interval=1)))
    return Advice("parser", cause, [*fixes, *newer_release(case, findings)])


def text_after_call(case: Case, findings: Sequence[Finding]) -> Advice:
    cause = message(
        "$owner tool parser drops any text that follows a call.", owner=case.owner_at_start
    )
    ask = fix("Tell the model in the prompt to write its text before its calls.")
    return Advice("parser", cause, [ask, *newer_release(case, findings)])


def call_in_reasoning(case: Case, findings: Sequence[Finding]) -> Advice:
    text = (
        "$owner reasoning parser. The model began a call without closing its reasoning, and the "
        "parser did not take the call for the end of it."
    )
    off = "Turn thinking off in requests that have tools. The model may then choose them less well."
    cause = message(text, owner=case.owner_at_start)
    return Advice("parser", cause, [fix(off), *newer_release(case, findings)])


def other_fault(case: Case, findings: Sequence[Finding]) -> Advice:
    evidence, chunk = case.evidence, min(finding.chunk for finding in findings)
    fixes = list(without_streaming(case))
    if evidence.stream and evidence.stream.has_error_event:
        text = "$owner parser. It failed on output that is well formed."
    elif evidence.diff:
        text = f"$owner parser, at chunk {chunk}. What it sent is not what the model generated."
    elif case.twin or any(map(is_about_final_event, findings)):
        text = "$owner parser. It has one path for streams, and another for whole replies."
    else:
        text = "$owner parser. A correct one never sends this, whatever the model generates."
    if case.may_hold_text_back and case.server.name == VLLM:
        text += " The stop string may have brought it about, as it makes text lag its token IDs."
        fixes += without_hold_back(case)
    if case.server.is_hosted and any(each.rule == "marker-leak" for each in findings):
        fixes.append(remove_markup())
    if not (evidence.diff or case.twin or case.server.is_hosted):
        again = case.capture_again("--twin")
        fixes.append(fix("Record the tokens, to see where it goes wrong: $command", command=again))
    return Advice(
        "parser", message(text, owner=case.owner_at_start), [*fixes, *newer_release(case, findings)]
    )


def without_hold_back(case: Case) -> Iterator[Fix]:
    if case.evidence.dialect in ("chat", "completions"):
        text = (
            'Send "include_stop_str_in_output": true. The client must then strip the stop string.'
        )
        yield fix(text, request={"include_stop_str_in_output": True}, what_if=_NO_STOP)
    text = (
        "Remove the stop string, and end the reply in the client. The server then generates more."
    )
    yield fix(text, request={"stop": None}, what_if=_NO_STOP)


def _main_desync(case: Case, findings: Sequence[Finding]) -> tuple[Desync, str | Message] | None:
    """Return the desync that the most findings point to, with its marker."""
    chunks = [finding.cause_chunk or finding.chunk for finding in findings]
    desyncs = filter(None, map(case.desync_at, chunks))
    main = max(desyncs, key=lambda desync: chunks.count(desync.chunk), default=None)
    return (main, case.evidence.diff.text(main.marker)) if main and case.evidence.diff else None
