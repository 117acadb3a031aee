"""Writes the table of parsers against triggers as Markdown, or as one HTML file with no script.

In the HTML, each cell opens its causes as `sweep` prints them. Text from a stream or a parser is
escaped there, and is in a code span in the Markdown.
"""

import html
import re
from collections.abc import Iterator, Sequence

from streamcheck.model.wording import count, visible
from streamcheck.reporting.documents import code_span, html_page, markdown_words
from streamcheck.reporting.sections import recording_console
from streamcheck.sweeping.faults import Trigger
from streamcheck.sweeping.matrix import TRIGGERS, Cause, Row
from streamcheck.views.matrix import COLUMNS, legend, verdict
from streamcheck.views.sweeps import show_causes

_PLAIN_PROSE = re.compile(r"([A-Za-z0-9 ,()'-]|:(?= )|\.(?=\d| ))*")
_STYLE = """\
body {
  font: 15px/1.4 system-ui, sans-serif;
  max-width: 72rem; margin: 2rem auto; padding: 0 1rem;
}
table { border-collapse: collapse; width: 100%; }
th, td { border-bottom: 1px solid #ddd; padding: .25rem .5rem; text-align: left; }
thead th { position: sticky; top: 0; background: #fff; box-shadow: 0 1px #888; }
tbody tr:hover { background: #f6f6f6; }
small, .none { color: #666; font-weight: normal; }
.cell { text-align: center; width: 5rem; }
button { font: inherit; cursor: pointer; border: 1px solid #bbb; border-radius: 4px; }
td > button { width: 3rem; background: #fde0dc; border-color: #d99; }
td > button:hover { background: #f9b9b0; }
[popover] {
  box-sizing: border-box; width: min(72rem, 96vw); max-height: 88vh; padding: 0 1.2rem 1rem;
  border: 1px solid #888; border-radius: 6px; text-align: left;
}
[popover]::backdrop { background: #0006; }
[popover] > button { float: right; margin-top: 1rem; }
pre {
  font: 13px/1.35 Menlo, Consolas, "DejaVu Sans Mono", monospace;
  background: #f6f6f6; padding: .8rem; white-space: pre-wrap; overflow-wrap: anywhere;
}
"""
_BODY = """\
<p><strong>{verdict}</strong> {legend} Click a number for each cause's smallest example, and the
command that shows it.</p>
<table>
<thead><tr><th>Parser<th>Models{columns}</thead>
<tbody>
{rows}
</tbody>
</table>"""


def matrix_as_markdown(rows: Sequence[Row]) -> str:
    heading = ["Parser", "Run with", "Models", *(COLUMNS[each].capitalize() for each in TRIGGERS)]
    lines = [heading, ["---"] * len(heading)]
    names_by_reason: dict[str, list[str]] = {}
    for row in rows:
        name = _code(_name(row, rows))
        cells = [name, _code(row.partner) if row.partner else "", _prose(row.models or "")]
        if row.outcome.not_run:
            names_by_reason.setdefault(row.outcome.not_run, []).append(name)
            cells += ["not run", *[""] * (len(TRIGGERS) - 1)]
        else:
            cells += [str(len(row.outcome.causes(each)) or _nothing(row)) for each in TRIGGERS]
        lines.append([cell.replace("|", "\\|") for cell in cells])
    blocks = [
        f"{markdown_words(_title(rows))}: {verdict(rows)[0].lower()}{verdict(rows)[1:]}",
        markdown_words(legend(rows)),
        "\n".join(f"| {' | '.join(cells)} |" for cells in lines),
    ]
    if names_by_reason:
        reasons = (f"- {', '.join(n)}: {_prose(why)}" for why, n in names_by_reason.items())
        blocks += ["These were not run:", "\n".join(reasons)]
    return "\n\n".join(blocks) + "\n"


def matrix_as_html(rows: Sequence[Row]) -> str:
    body = _BODY.format(
        verdict=html.escape(verdict(rows)),
        legend=html.escape(legend(rows)),
        columns="".join(f'<th class="cell">{COLUMNS[each].capitalize()}' for each in TRIGGERS),
        rows="\n".join(
            f"<tr>{''.join(_html_cells(row, _name(row, rows), number))}"
            for number, row in enumerate(rows)
        ),
    )
    return html_page(_title(rows), _STYLE, body)


def _title(rows: Sequence[Row]) -> str:
    engines = ", ".join(dict.fromkeys(row.engine for row in rows if row.engine))
    return f"The parsers of {engines}" if all(row.engine for row in rows) else "Parsers"


def _name(row: Row, rows: Sequence[Row]) -> str:
    has_one_engine = len({each.engine for each in rows}) == 1
    return visible(row.name if has_one_engine or not row.engine else f"{row.engine}:{row.name}")


def _nothing(row: Row) -> str:
    return "?" if row.outcome.is_partial else "–"


def _code(text: str) -> str:
    return code_span(" ".join(visible(text).split()))


def _prose(text: str) -> str:
    return text if _PLAIN_PROSE.fullmatch(text) else _code(text)


def _html_cells(row: Row, name: str, number: int) -> Iterator[str]:
    partner = f" <small>with {html.escape(row.partner)}</small>" if row.partner else ""
    yield f'<th scope="row">{html.escape(name)}{partner}<td>{html.escape(row.models or "")}'
    if reason := row.outcome.not_run:
        yield f'<td class="none" colspan="{len(TRIGGERS)}">Not run: {html.escape(visible(reason))}'
        return
    for trigger in TRIGGERS:
        if causes := row.outcome.causes(trigger):
            yield _html_cell(f"row{number}-{trigger}", name, trigger, causes)
        else:
            yield f'<td class="cell none">{_nothing(row)}'


def _html_cell(key: str, name: str, trigger: Trigger, causes: Sequence[Cause]) -> str:
    title = html.escape(f"{name}, {COLUMNS[trigger]}: {count(len(causes), 'cause')}")
    return (
        f'<td class="cell"><button popovertarget="{key}" title="{title}">{len(causes)}</button>'
        f'<div popover id="{key}"><button popovertarget="{key}">Close</button><h2>{title}</h2>'
        f"{''.join(map(_as_printed, causes))}</div>"
    )


def _as_printed(cause: Cause) -> str:
    out = recording_console()
    show_causes(out, cause.reports)
    return f"<pre>{out.export_html(code_format='{code}', inline_styles=True).strip()}</pre>"
