"""Builds a bug report from an analysis, and formats it as Markdown or as one HTML file.

Each section is printed by the same views as on a terminal, and is exported as a code block. Stream
text appears nowhere else, so it is never read as Markdown or HTML.
"""

import html
import io
import json
import platform
import re
from typing import NamedTuple

from rich.text import Text

from streamcheck.analysis.result import Analysis
from streamcheck.model.credentials import mask_credentials
from streamcheck.model.wording import shorten, visible
from streamcheck.reporting.redaction import Masker, redact_analysis, redact_layers
from streamcheck.views.console import Terminal
from streamcheck.views.facts import server_version
from streamcheck.views.layers import Layers, layers_of
from streamcheck.views.pages import LEGEND, show_details, show_replay_verdicts
from streamcheck.views.table import Table

_WIDTH = 110
_TITLE = "streamcheck report"
_REDACTION_NOTE = (
    "Redacted: the prompt is left out, text is masked with x, and token IDs are renumbered."
)
_HTML_TEMPLATE = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{
  font: 16px/1.4 system-ui, sans-serif;
  max-width: 62rem; margin: 2rem auto; padding: 0 1rem;
}}
pre {{
  font: 14px/1.3 Menlo, Consolas, "DejaVu Sans Mono", monospace;
  background: #f6f6f6; padding: .8rem; overflow-x: auto;
}}
</style>
<h1>{title}</h1>
{body}
</html>
"""


class Section(NamedTuple):
    title: str
    out: Terminal
    """A console that has recorded the section's text, and can export it."""


def build_sections(analysis: Analysis, command: str, *, redacted: bool) -> list[Section]:
    """Return the report's sections. `command` is the `replay` command that reproduces it."""
    layers = layers_of(analysis)
    if redacted:
        masker = Masker(analysis)
        analysis, layers = redact_analysis(analysis, masker), redact_layers(layers, masker)
    return [
        _findings_section(analysis),
        _chunks_section(analysis, layers, redacted=redacted),
        _command_section(command, redacted=redacted),
        _versions_section(analysis),
        _request_section(analysis),
    ]


def as_markdown(sections: list[Section]) -> str:
    blocks = [f"# {_TITLE}\n"]
    for title, out in sections:
        text = out.export_text()
        # The fence is longer than any run of backticks in the text, so the text cannot close it.
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
        blocks.append(f"## {title}\n\n{fence}text\n{text}{fence}\n")
    return "\n".join(blocks)


def as_html(sections: list[Section]) -> str:
    blocks = [
        f"<h2>{html.escape(title)}</h2>\n"
        + out.export_html(code_format="<pre>{code}</pre>", inline_styles=True)
        for title, out in sections
    ]
    return _HTML_TEMPLATE.format(title=_TITLE, body="\n".join(blocks))


def _recording_console() -> Terminal:
    out = Terminal()
    out.file = io.StringIO()
    out.record = True
    out.width = _WIDTH
    out.wraps_prose = True
    return out


def _findings_section(analysis: Analysis) -> Section:
    out = _recording_console()
    show_details(out, analysis)
    show_replay_verdicts(out, analysis)
    return Section("Findings", out)


def _chunks_section(analysis: Analysis, layers: Layers, *, redacted: bool) -> Section:
    out = _recording_console()
    if analysis.has_what_if:
        out.paragraph(f"what if: {analysis.what_if.describe()}")
    for line in Table(layers, analysis.divergence).lines(_WIDTH, fold=True):
        out.put(line)
    out.paragraph(LEGEND, "dim")
    if redacted:
        out.paragraph(_REDACTION_NOTE)
    return Section("The chunks around the findings", out)


def _command_section(command: str, *, redacted: bool) -> Section:
    out = _recording_console()
    out.put(Text(visible(command)))
    out.paragraph("# Any files that this command names must be in the current folder.", "dim")
    if redacted and "--stop" in command:
        out.paragraph(
            "# The stop string is masked. If the reply contains it, use the real one.", "dim"
        )
    return Section("To reproduce", out)


def _versions_section(analysis: Analysis) -> Section:
    from importlib.metadata import version

    out, loaded = _recording_console(), analysis.loaded
    inferred = " (inferred)" if analysis.config_inferred_from else ""
    facts = {
        "server": server_version(loaded) or "not known",
        "model": loaded.model or "not known",
        "server parsers": analysis.config.name + inferred,
        "replayed": ", ".join(replay.parser_name for replay in analysis.replays) or "no parser",
        "streamcheck": f"{version('llm-streamcheck')} on Python {platform.python_version()}",
    }
    for name, value in facts.items():
        out.paragraph(shorten(value, 300), prefix=Text(name.ljust(16), "dim"))
    return Section("Versions", out)


def _request_section(analysis: Analysis) -> Section:
    out, request = _recording_console(), analysis.loaded.request
    body = json.dumps(mask_credentials(request.body), indent=2, ensure_ascii=False)
    for line in body.split("\n") if request.known else ["not known"]:
        out.put(Text(visible(line)))
    return Section("Request", out)
