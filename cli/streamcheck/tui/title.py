"""The first line: what is shown, and what is being worked on."""

from collections.abc import Sequence
from time import monotonic

from rich.text import Text
from textual.widgets import Static

from streamcheck.model.wording import count, shorten, visible
from streamcheck.views.outline import Outline

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_ANNOUNCE_AFTER_SECONDS = 0.2
"""Work that takes less is not announced, so that the line does not flicker."""


class Title(Static):
    def __init__(self) -> None:
        super().__init__()
        self._facts = Text("streamcheck", "bold")
        self._activity, self._since = "", 0.0

    def on_mount(self) -> None:
        self._ticker = self.set_interval(0.1, self._draw, pause=True)
        self._draw()

    def show(self, outline: Outline, files: Sequence[str]) -> None:
        analysis = outline.analysis
        source, choices = analysis.loaded.source, analysis.choices
        chunks = count(len({row.chunk for row in outline.layers.rows}), "chunk")
        inferred = " (inferred)" if analysis.config_inferred_from else ""
        facts = [
            f"file {files.index(source) + 1} of {len(files)}" if len(files) > 1 else "",
            f"choice {outline.choice} of {choices}" if len(choices) > 1 else "",
            f"what if: {analysis.what_if.describe()}" if analysis.has_what_if else "",
            chunks if outline.is_complete else f"{chunks} so far",
            f"server parsers {analysis.config.name}{inferred}" if outline.layers.server else "",
            "" if analysis.tokens.origin.has_recorded_ids else "tokens inferred",
        ]
        self._facts = Text.assemble(
            (shorten(source, 30), "bold"), "  ", " · ".join(filter(None, facts))
        )
        self._draw()

    def busy(self, activity: str) -> None:
        self._activity, self._since = activity, monotonic()
        (self._ticker.resume if activity else self._ticker.pause)()
        self._draw()

    def _draw(self) -> None:
        seconds, line = monotonic() - self._since, self._facts
        if self._activity and seconds > _ANNOUNCE_AFTER_SECONDS:
            spinner = _SPINNER[int(seconds * 10) % len(_SPINNER)]
            line = Text.assemble(
                (f"{spinner} {seconds:.0f} s {visible(self._activity)}", "reverse"), "  ", line
            )
        self.update(line, layout=False)
