"""Gives `diagnosis/` what it needs of an analysis, and adds what the replays have proved."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from streamcheck.detect.server import VLLM, ServerSoftware, detect_server
from streamcheck.diagnosis.case import Case
from streamcheck.diagnosis.diagnose import diagnose
from streamcheck.model.diagnosis import Diagnosis, Fix
from streamcheck.model.inputs import LoadedInput, RawText, StepRecording
from streamcheck.model.message import message
from streamcheck.model.schedule import Schedule
from streamcheck.rules.running import CheckResult


class Proof(NamedTuple):
    """What one replayed engine parser has shown about the server's fault."""

    parser_name: str
    tool_parser: str | None
    is_right: bool
    """It gives the right reply in the server's own steps."""
    has_both_parsers: bool
    fixed_by: Collection[Schedule] = ()
    """The what-ifs under which it gets the reply right, if it has the server's fault."""


def diagnoses_of(
    loaded: LoadedInput, result: CheckResult, proofs: Sequence[Proof], *, parsers_are_given: bool
) -> list[Diagnosis]:
    server, arguments = server_of(loaded), _source_arguments(loaded)
    cases = {
        choice: Case(evidence, server, arguments, parsers_are_given)
        for choice, evidence in result.evidence.items()
    }
    diagnoses = diagnose(cases, result.findings)
    return [replace(each, fixes=tuple(_with_proofs(each, proofs))) for each in diagnoses]


def server_of(loaded: LoadedInput) -> ServerSoftware:
    if isinstance(loaded, StepRecording):
        return ServerSoftware(VLLM, loaded.engine_version)
    return ServerSoftware() if isinstance(loaded, RawText) else detect_server(loaded)


def _source_arguments(loaded: LoadedInput) -> list[str]:
    # A name that starts with a dash would be read as an option.
    source = f"./{loaded.source}" if loaded.source.startswith("-") else loaded.source
    arguments = ["FILE" if loaded.source == "-" else source]
    if loaded.position.total > 1:
        arguments += ["--stream", str(loaded.position.number)]
    if loaded.tokenizer:
        arguments += ["--tokenizer", loaded.tokenizer.location]
    return [*arguments, "--raw"] if isinstance(loaded, RawText) else arguments


def _with_proofs(diagnosis: Diagnosis, proofs: Sequence[Proof]) -> Iterator[Fix]:
    right = [proof for proof in proofs if proof.is_right]
    for fix in diagnosis.fixes:
        has_right_parser = "--tool-call-parser" in fix.flags and any(
            proof.tool_parser == fix.flags[-1] for proof in right
        )
        has_right_steps = any(fix.what_if in proof.fixed_by for proof in proofs)
        yield replace(fix, verified="replay") if has_right_parser or has_right_steps else fix
    if diagnosis.layer == "parser":
        for proof in (each for each in right if each.has_both_parsers):
            text = message(
                "Use $parser, which gets this reply right.", 200, parser=proof.parser_name
            )
            yield Fix(text, verified="replay")
