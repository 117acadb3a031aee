"""Shows the reply as the client had it at some chunk, with leaked and lost text marked in place."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from rich.text import Text

from streamcheck.model.output import StreamedText
from streamcheck.model.wording import shorten, visible
from streamcheck.rules.evidence import Evidence
from streamcheck.views.cells import FAULT_STYLE
from streamcheck.views.damage import LOST_STYLE, Damage, damage_in_diff

_CHARACTERS_SHOWN = 1500
_CALLS_SHOWN = 20


class ReplySoFar:
    def __init__(self, evidence: Evidence) -> None:
        self._output = evidence.output
        self._damage = damage_in_diff(evidence)

    def at(self, chunk: int) -> Text:
        lines = []
        for channel, sent in self._output.channels.items():
            if text := _text_up_to(chunk, sent, self._damage[channel]):
                lines.append(Text.assemble((f"{channel}  ", "dim"), text))
        calls = self._output.calls
        started = calls[: bisect_right(calls, chunk, key=lambda call: call.chunk)]
        for call in started[-_CALLS_SHOWN:]:
            name, arguments = (shorten(call.name), "bold"), _text_up_to(chunk, call.arguments, [])
            lines.append(Text.assemble(("call  ", "dim"), name, " ", arguments))
        return Text("\n").join(lines) or Text("nothing yet", "dim")


def _text_up_to(chunk: int, sent: StreamedText, damage: list[Damage]) -> Text:
    count = bisect_right(sent.chunks, chunk)
    end = sent.starts[count] if count < len(sent.starts) else len(sent.text)
    start = max(end - _CHARACTERS_SHOWN, 0)
    return Text.assemble("…" if start else "", *_marked(sent.text, start, end, damage, chunk))


def _marked(
    text: str, at: int, end: int, damage: list[Damage], chunk: int
) -> Iterator[tuple[str, str]]:
    """Yield pieces of text with their styles. Brackets mark the damage where there is no colour."""
    for index in range(bisect_left(damage, at, key=lambda each: each.end), len(damage)):
        each = damage[index]
        is_later = each.start > end or (each.start == end and not each.lost_text)
        if is_later or each.lost_in_chunk > chunk:
            break
        yield visible(text[at : each.start]), ""
        if each.lost_text:
            yield f"⟦lost {shorten(each.lost_text, 200)}⟧", LOST_STYLE
        else:
            yield f"⟪{visible(text[max(at, each.start) : min(each.end, end)])}⟫", FAULT_STYLE
        at = max(at, min(each.end, end))
    yield visible(text[at:end]), ""
