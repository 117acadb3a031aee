"""A set-up says which of a family's formats are parsed. `REASONING[+TOOL]` names one."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from streamcheck_parsers.families import FAMILIES
from streamcheck_parsers.family import Family
from streamcheck_parsers.formats import CallFormat, ReasoningFormat

NONE = "none"
_NO_PARSER = (NONE, "minimaxm2appendthink")
"""The second leaves all in the content, and only writes `<think>` before it."""


class SpecError(ValueError):
    """A parser spec names nothing that can be run."""


@dataclass(frozen=True)
class Setup:
    family: Family | None = None
    reasoning: tuple[ReasoningFormat, ...] = ()
    calls: tuple[CallFormat, ...] = ()
    whole_family: bool = False

    @property
    def name(self) -> str:
        if self.family and self.whole_family:
            return self.family.name
        if not (self.reasoning or self.calls):
            return NONE
        return "+".join(role[0].names[0] if role else NONE for role in (self.reasoning, self.calls))

    @property
    def frames(self) -> tuple[str, ...]:
        """Either parser takes the markup around the content away."""
        return self.family.frames if self.family and (self.reasoning or self.calls) else ()

    @cached_property
    def markers(self) -> tuple[str, ...]:
        """The markers that a parser with this set-up consumes."""
        markers = [m for each in self.reasoning for m in each.markers]
        markers += [m for each in self.calls for m in each.markers]
        return *markers, *(self.family.frame_markers if self.family and self.frames else ())


def with_roles(family: Family | None, reasons: bool = True, calls: bool = True) -> Setup:
    if not family:
        return Setup()
    return Setup(family, family.reasoning if reasons else (), family.calls if calls else ())


def plain_name(name: str) -> str:
    """Engines and models spell one name with hyphens, underscores, dots or nothing."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _named(family: Family, name: str) -> Setup:
    """Return those of the family's formats that have this name."""
    return Setup(
        family,
        tuple(each for each in family.reasoning if name in map(plain_name, each.names)),
        tuple(each for each in family.calls if name in map(plain_name, each.names)),
    )


def resolve(spec: str) -> Setup:
    first, plus, second = spec.partition("+")
    if plus:
        reasoning, calls = _role(spec, first, "reasoning"), _role(spec, second, "calls")
        both = (r.family for r in reasoning for c in calls if r.family is c.family)
        if family := next(both, None):
            reasoning, calls = (
                [s for s in role if s.family is family] for role in (reasoning, calls)
            )
        return _together(next(iter(reasoning), Setup()), next(iter(calls), Setup()))
    name = plain_name(spec)
    if name == NONE:
        return Setup()
    families = [family for family in FAMILIES if plain_name(family.name) == name]
    families += [f for f in FAMILIES if (named := _named(f, name)).reasoning or named.calls]
    if not families:
        names = [name for family in FAMILIES for name in (family.name, family.calls[-1].names[0])]
        raise SpecError(f"unknown parser {spec!r}: {suggest(spec, [*dict.fromkeys(names), NONE])}")
    return replace(with_roles(families[0]), whole_family=True)


def _role(spec: str, name: str, role: str) -> list[Setup]:
    families = sorted(FAMILIES, key=lambda family: plain_name(family.name) != plain_name(name))
    found = [each for f in families if getattr(each := _named(f, plain_name(name)), role)]
    if not found and plain_name(name) not in _NO_PARSER:
        names = dict.fromkeys(each.names[0] for f in FAMILIES for each in getattr(f, role))
        what = "reasoning" if role == "reasoning" else "tool"
        raise SpecError(
            f"unknown {what} parser {name.strip()!r} in {spec!r}: {suggest(name, [*names, NONE])}"
        )
    return found


def _together(reasoning: Setup, calls: Setup) -> Setup:
    """Servers mix them, as in deepseek_r1+hermes. The calls tell more of the model."""
    family = calls.family or reasoning.family
    if family and reasoning.family and not set(reasoning.markers[:1]) <= set(family.markers):
        tokens = tuple(dict.fromkeys([*family.tokens, *reasoning.family.tokens]))
        family = replace(family, reasoning=reasoning.reasoning, tokens=tokens)
    return Setup(family, reasoning.reasoning, calls.calls)


def suggest(wanted: str, names: Iterable[str]) -> str:
    """Return the end of a message about an unknown name: the nearest one, else all of them."""
    from difflib import get_close_matches

    names = list(names)
    if nearest := get_close_matches(wanted.strip(), names, n=1, cutoff=0.7):
        return f"did you mean {nearest[0]}?"
    return f"choose from {', '.join(names)}"
