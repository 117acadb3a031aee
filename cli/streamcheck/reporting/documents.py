"""The report, as Markdown or as one HTML file. Stream text is only ever in a code block."""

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
from streamcheck.views.layers import layers_of
from streamcheck.views.pages import LEGEND, show_check, show_replay_verdicts
from streamcheck.views.table import Table

_WIDTH = 110
_TITLE = "streamcheck report"
_REDACTED = "Redacted: the prompt is left out, text is masked with x, and token IDs are renumbered."
_PAGE = """\
<!doctype html> <html lang="en"> <meta charset="utf-8"> <meta name="viewport"
content="width=device-width"> <meta http-equiv="Content-Security-Policy" content="default-src
'none'; style-src 'unsafe-inline'"> <title>{title}</title> <style> body {{ font: 16px/1.4 system-ui,
sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }} pre {{ font: 14px/1.3 Menlo,
Consolas, "DejaVu Sans Mono", monospace; background: #f6f6f6; padding: .8rem; overflow-x: auto; }}
</style> <h1>{title}</h1> {body} </html>
"""


class Section(NamedTuple):
    title: str
    out: Terminal


def _section(title: str) -> Section:
    out = Terminal()
    out.file, out.record, out.width, out.wraps = io.StringIO(), True, _WIDTH, True
    return Section(title, out)


def sections_of(analysis: Analysis, command: str, *, redacted: bool) -> list[Section]:
    from importlib.metadata import version

    layers = layers_of(analysis)
    if redacted:
        masker = Masker(analysis)
        analysis, layers = redact_analysis(analysis, masker), redact_layers(layers, masker)
    loaded = analysis.loaded
    findings, rows, again, versions, request = sections = list(
        map(_section, ("Findings", "The chunks around them", "To reproduce", "Versions", "Request"))
    )
    show_check(findings.out, analysis)
    show_replay_verdicts(findings.out, analysis)
    if analysis.has_what_if:
        rows.out.say(f"what if: {analysis.what_if.describe()}")
    for line in Table(layers, analysis.divergence).lines(_WIDTH, fold=True):
        rows.out.put(line)
    rows.out.say(LEGEND, "dim")
    if redacted:
        rows.out.say(_REDACTED)
    again.out.put(Text(visible(command)))
    again.out.say("# Run it in a folder that holds the files that it names.", "dim")
    if redacted and "--stop" in command:
        again.out.say("# The stop string is masked: put the real one back if it matches.", "dim")
    facts = {
        "server": server_version(loaded) or "not known",
        "model": loaded.model or "not known",
        "its parsers": analysis.config.name
        + (" (inferred)" if analysis.config_inferred_from else ""),
        "replayed": ", ".join(replay.parser for replay in analysis.replays) or "no parser",
        "streamcheck": f"{version('llm-streamcheck')} on Python {platform.python_version()}",
    }
    for name, value in facts.items():
        versions.out.say(shorten(value, 300), lead=Text(name.ljust(13), "dim"))
    body = json.dumps(mask_credentials(loaded.request.body), indent=2, ensure_ascii=False)
    for text in body.split("\n") if loaded.request.known else ["not known"]:
        request.out.put(Text(visible(text)))
    return sections


def as_markdown(sections: list[Section]) -> str:
    blocks = [f"# {_TITLE}\n"]
    for title, out in sections:
        text = out.export_text()
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
        blocks.append(f"## {title}\n\n{fence}text\n{text}{fence}\n")
    return "\n".join(blocks)


def as_html(sections: list[Section]) -> str:
    blocks = [
        f"<h2>{html.escape(title)}</h2>\n"
        + out.export_html(code_format="<pre>{code}</pre>", inline_styles=True)
        for title, out in sections
    ]
    return _PAGE.format(title=_TITLE, body="\n".join(blocks))
