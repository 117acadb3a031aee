"""A set-up says which of a family's formats are parsed. `REASONING[+TOOL]` names one."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

from streamcheck_parsers.families import FAMILIES
from streamcheck_parsers.family import CallFormat, Family, ReasoningFormat

NONE = "none"


class SpecError(ValueError):
    """A parser spec names nothing that can be run."""


@dataclass(frozen=True)
class Setup:
    family: Family | None = None
    reasoning: ReasoningFormat | None = None
    calls: CallFormat | None = None
    whole_family: bool = False

    @property
    def name(self) -> str:
        if self.family and self.whole_family:
            return self.family.name
        if not (self.reasoning or self.calls):
            return NONE
        return "+".join(role.name if role else NONE for role in (self.reasoning, self.calls))

    @property
    def markers(self) -> tuple[str, ...]:
        """The markers that a parser with this set-up consumes."""
        roles = (self.reasoning, self.calls)
        return tuple(marker for role in roles if role for marker in (role.open, role.close))


def known_setups() -> list[Setup]:
    setups = [
        setup
        for family in FAMILIES
        for setup in (
            Setup(family, family.reasoning, family.calls, whole_family=True),
            Setup(family, family.reasoning, family.calls),
            Setup(family, family.reasoning, None),
            Setup(family, None, family.calls),
        )
    ]
    return [*setups, Setup()]


def resolve(spec: str) -> Setup:
    by_name = {setup.name: setup for setup in known_setups()}
    by_name[f"{NONE}+{NONE}"] = Setup()
    for family in FAMILIES:
        for role in (family.reasoning, family.calls):
            by_name.setdefault(role.name, by_name[family.name])
    wanted = "".join(spec.lower().split())
    if wanted not in by_name:
        raise SpecError(f"unknown parser {spec!r}: {suggest(wanted, by_name)}")
    return by_name[wanted]


def suggest(wanted: str, names: Iterable[str]) -> str:
    """Return the end of a message about an unknown name: the nearest one, else all of them."""
    names = list(names)
    if nearest := get_close_matches(wanted, names, n=1, cutoff=0.7):
        return f"did you mean {nearest[0]}?"
    return f"choose from {', '.join(names)}"
