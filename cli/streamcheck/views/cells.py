"""The contents of the table's cells. A cell is a list of lines."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from rich.text import Text

from streamcheck.model.finding import CHANNELS
from streamcheck.model.stream import ChunkChoice
from streamcheck.model.tokens import TokenTable
from streamcheck.model.wording import visible

Cell = list[Text]
Ranges = Sequence[tuple[int, int]]

FAULT = "bold red underline"
SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "cyan"}
MARKS = {"error": "✗", "warning": "!", "note": "▲"}
_LABELS = {"reasoning": ("R ", "blue"), "content": ("C ", "green")}


def fragment(text: str, faults: Ranges = ()) -> Text:
    """Show a fragment so that its edges can be seen, with the ranges at fault highlighted."""
    body = text.strip(" ")
    lead = len(text) - len(text.lstrip(" "))
    text = "␣" * lead + body + "␣" * (len(text) - lead - len(body))
    shown, at = Text(), 0
    if text and unicodedata.category(text[0]).startswith("M") and visible(text[0]) == text[0]:
        shown.append("◌")  # Or the mark would attach itself to whatever stands to its left.
    for start, end in sorted(faults):
        start = max(start, at)
        if start < min(end, len(text)):
            shown.append(visible(text[at:start]))
            shown.append(visible(text[start:end]), FAULT)
            at = end
    shown.append(visible(text[at:]))
    return shown


def tokens_cell(ids: Iterable[int], table: TokenTable, id_width: int) -> Cell:
    cell = []
    for token_id in ids:
        token = table[token_id]
        text = fragment((token.data or b"").decode(errors="backslashreplace"))
        if token.added:
            text.stylize("bold")
        cell.append(Text.assemble((f"{token_id:>{id_width}} ", "dim"), text))
    return cell


def delta_cell(part: ChunkChoice, faults: Mapping[str, Ranges] | None = None) -> Cell:
    cell = []
    for channel, text in zip(CHANNELS, part.delta[:2], strict=True):
        if text:
            shown = fragment(text, (faults or {}).get(channel, ()))
            cell.append(Text.assemble(_LABELS[channel], shown))
    for call in part.delta.tool_calls:
        label = (f"T{'' if call.index is None else call.index} ", "yellow")
        if call.name:
            cell.append(Text.assemble(label, (visible(call.name), "bold")))
        if call.arguments:
            cell.append(Text.assemble(label, fragment(call.arguments)))
    if part.finish_reason:
        cell.append(Text(f"■ {visible(part.finish_reason)}", "dim"))
    return cell or [Text("–", "dim")]


def mark(severity: str | None) -> Cell:
    return [Text(MARKS[severity], SEVERITY_STYLES[severity])] if severity else []
