"""Divides `--budget` between the items that several jobs work on at once."""

import time
from typing import NamedTuple


class Deadline(NamedTuple):
    at: float | None
    """On the monotonic clock, which all processes share. None if there is no budget."""
    jobs: int

    @classmethod
    def after(cls, budget: float | None, jobs: int) -> "Deadline":
        return cls(None if budget is None else time.monotonic() + budget, jobs)

    @property
    def has_passed(self) -> bool:
        return self.share(1) == 0

    def share(self, items_left: int) -> float | None:
        """Return the seconds for the next item, if it and the others get the same time."""
        if self.at is None:
            return None
        return max(self.at - time.monotonic(), 0) * min(self.jobs / items_left, 1)
