"""A command's results in the terms of a test run."""

from collections.abc import Sequence

from msgspec import Struct

from streamcheck.model.finding import Severity

UNCHECKED = "text-unchecked"
"""It stands in place of a rule's name, for a reply whose text could not be checked."""


class Problem(Struct, frozen=True, kw_only=True):
    rule: str
    severity: Severity
    message: str
    fails: bool
    is_known: bool = False
    """It is in the baseline."""
    details: Sequence[str] = ()
    """Lines with its cause, its fixes or the command that shows it."""

    @property
    def headline(self) -> str:
        return f"{self.rule}: {self.message}{' (known from the baseline)' * self.is_known}"


class Case(Struct, frozen=True):
    """One stream, probe or pair."""

    name: str
    problems: Sequence[Problem] = ()
    source: str | None = None
    """The input's name, which may be a file's."""
    group: str | None = None
    """The parser, if there may be several cases of this name."""
    skipped: str | None = None
    """Why it shows nothing either way."""
    error: str | None = None
    """Why it could not be run."""

    @property
    def failures(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.fails]

    @property
    def status(self) -> str:
        """A known fault counts as skipped, as an expected failure does in pytest."""
        if self.error is not None:
            return "error"
        if self.failures:
            return "failed"
        is_skipped = self.skipped is not None or any(each.is_known for each in self.problems)
        return "skipped" if is_skipped else "passed"


INCOMPLETE_RUN = Case("all inputs", error="not all could be handled: standard error says why")
"""It goes with exit code 2, so that a report of only the other cases does not look like a pass."""


def unchecked_count(cases: Sequence[Case]) -> int:
    return sum(any(each.rule == UNCHECKED for each in case.problems) for case in cases)
