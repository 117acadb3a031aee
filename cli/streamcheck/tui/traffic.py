"""The verdicts of all the open files, and the line under the title that sums them up."""

from collections.abc import Sequence

from rich.text import Text

from streamcheck.errors import StreamcheckError
from streamcheck.model.wording import count
from streamcheck.traffic.conversations import order_in_time
from streamcheck.traffic.verdict import Verdict
from streamcheck.views.cells import SEVERITY_STYLES
from streamcheck.views.traffic import turn_counts, turn_label


class Traffic:
    """The files that have been checked so far. It does not change, so threads can share it."""

    def __init__(
        self,
        verdicts: Sequence[Verdict] = (),
        failures: dict[str, str] | None = None,
        waiting_count: int = 0,
    ) -> None:
        self.verdicts = {each.source: each for each in verdicts}
        self.failures = failures or {}
        """For each file that cannot be opened, the reason."""
        self.waiting_count = waiting_count
        self.turn_counts = turn_counts(verdicts)
        self._by_name = {each.name: each for each in verdicts}
        self._next_turn = {
            each.place.previous: each.source
            for each in sorted(verdicts, key=order_in_time)
            if each.place and each.place.previous
        }
        """If a turn was sent again, this has the last attempt."""

    def is_faulty(self, file: str) -> bool:
        return file in self.verdicts and self.verdicts[file].is_faulty

    def next_faulty(self, files: Sequence[str], file: str, step: int) -> str:
        """Return the first faulty one of `files` after `file`, or before it. It wraps around."""
        start = files.index(file) if file in files else -1 if step > 0 else 0
        around = (files[(start + step * n) % len(files)] for n in range(1, len(files) + 1))
        if found := next(filter(self.is_faulty, around), None):
            return found
        raise StreamcheckError(f"No recording has an error or a warning{self._so_far}.")

    def next_turn(self, file: str, step: int) -> str:
        """Return the next turn of this file's conversation, or the previous one."""
        verdict = self.verdicts.get(file)
        if verdict and step > 0 and verdict.name in self._next_turn:
            return self._next_turn[verdict.name]
        if verdict and step < 0 and verdict.place and verdict.place.previous:
            return self._by_name[verdict.place.previous].source
        which = "later" if step > 0 else "earlier"
        raise StreamcheckError(f"No {which} turn of this conversation is open{self._so_far}.")

    def damage_began_in_turn(self, verdict: Verdict) -> int | None:
        origin = self._by_name.get(verdict.place.damage_began_in or "") if verdict.place else None
        return origin.place.turn if origin and origin.place else None

    def totals(self) -> Text:
        faulty = [each for each in self.verdicts.values() if each.is_faulty]
        severity = "error" if any(each.severity == "error" for each in faulty) else "warning"
        checked = len(self.verdicts) + len(self.failures)
        return Text.assemble(
            (f"{len(faulty):,} faulty", SEVERITY_STYLES[severity] if faulty else "green"),
            f" of {checked:,}",
            f", {len(self.failures):,} not read" * bool(self.failures),
            f", {count(self.waiting_count, 'file')} to go" * bool(self.waiting_count),
        )

    def line_for(self, file: str) -> Text:
        verdict = self.verdicts.get(file)
        turn = turn_label(verdict, self.turn_counts) if verdict else ""
        origin = self.damage_began_in_turn(verdict) if verdict else None
        return Text.assemble(
            self.totals(),
            f" · {turn}" * bool(turn),
            (f", damage from turn {origin}" * bool(origin), "yellow"),
            ("  l list  b faulty" + "  [ ] turn" * bool(turn) + "  h request", "dim"),
        )

    @property
    def _so_far(self) -> str:
        return " so far" * bool(self.waiting_count)
