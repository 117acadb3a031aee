"""Renders the contents of the table's cells: tokens, step text, deltas and severity symbols."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from rich.text import Text

from streamcheck.model.finding import CHANNELS
from streamcheck.model.stream import ChunkChoice
from streamcheck.model.tokens import TokenTable
from streamcheck.model.wording import visible

Cell = list[Text]
"""The lines of one cell."""
Ranges = Sequence[tuple[int, int]]
"""The start and end offsets of some parts of a text."""

FAULT_STYLE = "bold red underline"
SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "cyan"}
SEVERITY_SYMBOLS = {"error": "✗", "warning": "!", "note": "▲"}
CHANGE_STYLES = {"new": "bold red", "changed": "bold yellow", "fixed": "bold green"}
_CHANNEL_LABELS = {"reasoning": ("R ", "blue"), "content": ("C ", "green")}


def render_stream_text(text: str, highlighted: Ranges = ()) -> Text:
    """Render the text of a token, a step or a delta, and highlight these ranges as faults.

    Leading and trailing spaces become ␣, since they would be invisible in a column.
    """
    body = text.strip(" ")
    leading_spaces = len(text) - len(text.lstrip(" "))
    text = "␣" * leading_spaces + body + "␣" * (len(text) - leading_spaces - len(body))
    rendered, offset = Text(), 0
    if text and unicodedata.category(text[0]).startswith("M") and visible(text[0]) == text[0]:
        # A combining character needs a base, or it attaches to whatever is printed to its left.
        rendered.append("◌")
    for start, end in sorted(highlighted):
        start = max(start, offset)
        if start < min(end, len(text)):
            rendered.append(visible(text[offset:start]))
            rendered.append(visible(text[start:end]), FAULT_STYLE)
            offset = end
    rendered.append(visible(text[offset:]))
    return rendered


def tokens_cell(ids: Iterable[int], table: TokenTable, id_width: int) -> Cell:
    """Return a line for each token, with its ID and its text. Added tokens are bold."""
    cell = []
    for token_id in ids:
        token = table[token_id]
        text = render_stream_text((token.data or b"").decode(errors="backslashreplace"))
        if token.added:
            text.stylize("bold")
        cell.append(Text.assemble((f"{token_id:>{id_width}} ", "dim"), text))
    return cell


def delta_cell(sent: ChunkChoice, highlighted: Mapping[str, Ranges] | None = None) -> Cell:
    """Return a line for each field of a delta, or a dash. `highlighted` is keyed by channel."""
    cell, delta = [], sent.delta
    for channel, text in zip(CHANNELS, (delta.reasoning, delta.content), strict=True):
        if text:
            rendered = render_stream_text(text, (highlighted or {}).get(channel, ()))
            cell.append(Text.assemble(_CHANNEL_LABELS[channel], rendered))
    for call in delta.tool_calls:
        label = (f"T{'' if call.index is None else call.index} ", "yellow")
        if call.name:
            cell.append(Text.assemble(label, (visible(call.name), "bold")))
        if call.arguments:
            cell.append(Text.assemble(label, render_stream_text(call.arguments)))
    if sent.finish_reason:
        cell.append(Text(f"■ {visible(sent.finish_reason)}", "dim"))
    return cell or [Text("–", "dim")]


def severity_cell(severity: str | None) -> Cell:
    return [Text(SEVERITY_SYMBOLS[severity], SEVERITY_STYLES[severity])] if severity else []
