"""Builds a bug report's title and sections, for a reader who has never heard of streamcheck."""

import io
import json
import platform
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rich.text import Text

from streamcheck.analysis.diagnoses import diagnoses_of, server_of
from streamcheck.analysis.result import Analysis
from streamcheck.detect.server import LLAMA_CPP, LM_STUDIO, OLLAMA, SGLANG
from streamcheck.diagnosis.parser_names import parser_flags
from streamcheck.model.credentials import mask_credentials
from streamcheck.model.diagnosis import Diagnosis
from streamcheck.model.output import Output
from streamcheck.model.wording import shorten, visible
from streamcheck.reporting.redaction import Masker, redact_analysis, redact_layers
from streamcheck.reporting.replies import Mask, actual_message, expected_message
from streamcheck.rules.evidence import Evidence
from streamcheck.rules.running import CheckResult
from streamcheck.views.console import Terminal
from streamcheck.views.damage import damaged_parts
from streamcheck.views.diagnoses import cause_and_fixes
from streamcheck.views.layers import Layers, layers_of
from streamcheck.views.pages import LEGEND, show_details, show_replay_verdicts
from streamcheck.views.table import Table
from streamcheck.wire import DIALECTS

_WIDTH = 110
_DEFAULT_PORTS = {SGLANG: 30000, LLAMA_CPP: 8080, OLLAMA: 11434, LM_STUDIO: 1234}
_REDACTION_NOTE = (
    "Redacted: the prompt is left out, text is masked with x, and token IDs are renumbered."
)


class Section(NamedTuple):
    title: str
    out: Terminal
    """A console that has recorded the section's text, and can export it."""
    language: str = "text"


class Report(NamedTuple):
    title: str
    sections: Sequence[Section]


class SentRequest(NamedTuple):
    """A request as the server got it, before it was converted to the shape of chat completions."""

    dialect: str
    body: Mapping[str, Any]


class _Fault(NamedTuple):
    """What the report is about: the server's output or, if that is right, a replayed parser's."""

    sender: str
    result: CheckResult
    diagnoses: Sequence[Diagnosis]
    is_replayed: bool = False

    def evidence_for(self, diagnosis: Diagnosis) -> Evidence:
        return self.result.evidence[self.result.findings[diagnosis.findings[0]].choice]


def build_report(
    analysis: Analysis, command: str, *, redacted: bool, sent: SentRequest | None = None
) -> Report:
    """`command` is the `replay` command that shows the same result."""
    fault, layers, shown = _fault_in(analysis), layers_of(analysis), analysis
    mask: Mask = str
    if redacted:
        masker = Masker(analysis)
        shown, layers, mask = (
            redact_analysis(analysis, masker),
            redact_layers(layers, masker),
            masker.text,
        )
        fault = fault._replace(
            diagnoses=[each.masked(masker.quotation) for each in fault.diagnoses]
        )
    if redacted or not sent:
        sent = SentRequest("chat", shown.loaded.request.body)
    sections = [
        *([_diagnosis_section(fault, mask)] if fault.diagnoses else []),
        *_reply_sections(fault, mask),
        _request_section(shown, sent, redacted=redacted),
        _environment_section(analysis),
        _findings_section(shown),
        _chunks_section(shown, layers, redacted=redacted),
        _command_section(command, redacted=redacted),
    ]
    summary = fault.diagnoses[0].summary if fault.diagnoses else "no fault was diagnosed"
    return Report(visible(f"{fault.sender}: {summary}"), sections)


def _fault_in(analysis: Analysis) -> _Fault:
    name, version, _ = server_of(analysis.loaded)
    server = f"{name} {shorten(version or '')}".strip() if name else "Streamed reply"
    own = _Fault(server.removeprefix("the "), analysis.result, analysis.diagnoses)
    if own.diagnoses and not analysis.has_what_if:
        return own
    for replay in analysis.replays:
        if any(finding.severity != "note" for finding in replay.own_findings):
            diagnoses = diagnoses_of(analysis.loaded, replay.result, (), parsers_are_given=True)
            return _Fault(replay.parser_name, replay.result, diagnoses, is_replayed=True)
    return own


def _diagnosis_section(fault: _Fault, mask: Mask) -> Section:
    out = recording_console()
    for position, diagnosis in enumerate(fault.diagnoses):
        if position:
            out.line()
        summary = str(diagnosis.summary)
        out.paragraph(f"Also, {summary}." if position else f"{summary[0].upper()}{summary[1:]}.")
        evidence = fault.evidence_for(diagnosis)
        findings = [fault.result.findings[n] for n in diagnosis.findings]
        own = [finding for finding in findings if finding.choice == evidence.output.choice]
        # A diff has all of a choice's damage, which is shown once.
        parts = [] if position and evidence.diff else list(damaged_parts(evidence, own, mask))
        for label, excerpt in parts:
            out.paragraph(excerpt, prefix=Text(f"  {label:11}", "dim"))
        if any({"⟪", "⟦"} & set(excerpt.plain) for _, excerpt in parts):
            out.paragraph(
                "  (⟪ ⟫ marks text that should not be there, and ⟦ ⟧ text that was lost.)"
            )
        if fault.is_replayed:  # The causes and fixes are worded for the server, which had no fault.
            continue
        out.line()
        # A fix that is a command is for the report's writer, who has the recording.
        fixes = [fix for fix in diagnosis.fixes if "command" not in dict(fix.text.quoted)]
        for prefix, text in cause_and_fixes(diagnosis, fixes):
            out.paragraph(text, prefix=prefix)
    return Section("What happened", out)


def _reply_sections(fault: _Fault, mask: Mask) -> list[Section]:
    if not fault.diagnoses:
        return []
    evidence = fault.evidence_for(fault.diagnoses[0])
    stream, output = evidence.stream, evidence.output
    if stream and stream.form == "error":
        return []
    actual = actual_message(output, mask)
    lacks_parser = fault.diagnoses[0].layer == "server-config"
    expected = expected_message(evidence, mask, lacks_parser=lacks_parser)
    title = "Expected reply, read from the generated tokens"
    twin = stream.twin.choices if stream and stream.twin else ()
    if not expected and (deltas := [sent for sent in twin if sent.choice == output.choice]):
        expected = actual_message(Output(output.choice, deltas), mask)
        title = "The reply to the same request without streaming"
    if expected and expected != actual:
        first = _json_section(title, expected)
    else:
        first = Section("Expected reply", recording_console())
        first.out.paragraph("A reply of which none of this is true:")
        for finding in (fault.result.findings[n] for n in fault.diagnoses[0].findings[:5]):
            description = finding.description.masked(mask)
            first.out.paragraph(str(description), prefix=Text("- "))
    return [first, _json_section("Actual reply, with its deltas joined", actual)]


def _request_section(analysis: Analysis, sent: SentRequest, *, redacted: bool) -> Section:
    out, server = recording_console(), server_of(analysis.loaded)
    if not analysis.loaded.request.known:
        out.paragraph("The request is not known.")
        return Section("Request", out)
    body = mask_credentials(sent.body)
    what_if = analysis.what_if
    if what_if.stop is not None:
        body["stop"] = list(what_if.stop)
    if what_if.max_tokens:
        body["max_tokens"] = what_if.max_tokens
    if not analysis.stream or analysis.stream.is_streamed:
        body["stream"] = True
    if "model" not in body and analysis.loaded.model:
        body["model"] = analysis.loaded.model
    # The real address may be private, so the command has the one that this server starts with.
    address = f"http://localhost:{_DEFAULT_PORTS.get(server.name or '', 8000)}"
    dialect = DIALECTS[sent.dialect]
    path = dialect.paths[-1] if "prompt" in body else dialect.path
    url = (
        f'"$BASE_URL{path}" -H "Authorization: Bearer $API_KEY"'
        if server.is_hosted
        else address + path
    )
    if redacted:
        out.paragraph("# The messages and the tools are left out. Put your own in.", "dim")
    out.put(Text(f"curl -N {url} -H 'Content-Type: application/json' -d @- <<'EOF'"))
    _put_json(out, body)
    out.put(Text("EOF"))
    return Section("Request", out, "sh")


def _environment_section(analysis: Analysis) -> Section:
    from importlib.metadata import version

    out, loaded = recording_console(), analysis.loaded
    server = server_of(loaded)
    facts = {
        "server": f"{server.name or 'not known'} {server.version or ''}",
        "model": loaded.model or "not known",
        "server flags": _server_flags(analysis) if analysis.stream else "",
        "replayed": ", ".join(replay.parser_name for replay in analysis.replays),
        "report by": f"streamcheck {version('llm-streamcheck')} on Python "
        + platform.python_version(),
    }
    for name, value in facts.items():
        if value:
            out.paragraph(shorten(value, 300), prefix=Text(name.ljust(14), "dim"))
    return Section("Environment", out)


def _server_flags(analysis: Analysis) -> str:
    config, are_given = analysis.config, not analysis.config_inferred_from
    if not are_given and any(each.layer == "server-config" for each in analysis.diagnoses):
        return "not known"  # The reply then shows what the model needs, and not what is on.
    flags = parser_flags(next(iter(config.reasoning), None), next(iter(config.calls), None))
    words = flags.get(server_of(analysis.loaded).name or "")
    if not words:
        return f"the parsers {config.name}" if are_given else "not known"
    return shlex.join(words) + ("" if are_given else " (inferred from the reply)")


def _findings_section(analysis: Analysis) -> Section:
    out = recording_console()
    show_details(out, analysis)
    show_replay_verdicts(out, analysis)
    return Section("Findings, by chunk", out)


def _chunks_section(analysis: Analysis, layers: Layers, *, redacted: bool) -> Section:
    out = recording_console()
    if analysis.has_what_if:
        out.paragraph(f"what if: {analysis.what_if.describe()}")
    for line in Table(layers, analysis.divergence).lines(_WIDTH, fold=True):
        out.put(line)
    out.paragraph(LEGEND, "dim")
    if redacted:
        out.paragraph(_REDACTION_NOTE)
    return Section("The chunks around the findings", out)


def _command_section(command: str, *, redacted: bool) -> Section:
    out = recording_console()
    out.put(Text(visible(command)))
    out.paragraph("# Any files that this command names must be in the current folder.", "dim")
    if redacted and "--stop" in command:
        out.paragraph(
            "# The stop string is masked. If the reply contains it, use the real one.", "dim"
        )
    return Section("To see it without a server or a GPU", out, "sh")


def _json_section(title: str, value: object) -> Section:
    out = recording_console()
    _put_json(out, value)
    return Section(title, out, "json")


def _put_json(out: Terminal, value: object) -> None:
    """Invisible characters are written as JSON's escapes, so that the value stays the same."""

    def escape(found: re.Match[str]) -> str:
        return found[0] if visible(found[0]) == found[0] else json.dumps(found[0])[1:-1]

    for line in json.dumps(value, indent=2, ensure_ascii=False).split("\n"):
        out.put(Text(re.sub("[^ -~]", escape, line)))


def recording_console() -> Terminal:
    """Return a console that prints nothing, and keeps its text for export."""
    out = Terminal()
    out.file = io.StringIO()
    out.record = True
    out.width = _WIDTH
    out.wraps_prose = True
    return out
