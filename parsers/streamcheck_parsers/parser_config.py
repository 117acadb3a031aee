"""Which reasoning parser and which tool parser are on, and so which markup should be parsed."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from streamcheck_parsers.family import Family
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.formats import CallFormat, ReasoningFormat
from streamcheck_parsers.names import suggest

NONE = "none"
REFERENCE = "reference"
"""The spec of the reference parser for whichever family a reply is in."""
_NO_PARSER = (NONE, "minimaxm2appendthink", "minimaxappendthink")
"""vLLM's `minimax_m2_append_think` parses nothing: it only puts `<think>` before the content."""


class SpecError(ValueError):
    """A parser spec names no known parser."""


@dataclass(frozen=True)
class ParserConfig:
    """The formats that a server, or a replayed parser, is expected to parse.

    It is what `--reasoning-parser` and `--tool-call-parser` decide in vLLM. Markup in any other
    format of the family is expected to reach the client as content.
    """

    family: Family | None = None
    reasoning: tuple[ReasoningFormat, ...] = ()
    """Empty if there is no reasoning parser."""
    calls: tuple[CallFormat, ...] = ()
    """Empty if there is no tool parser."""
    named_after_family: bool = False
    """The spec was a family's name alone, such as `qwen3`, and is shown that way."""
    has_no_parser: bool = False
    """Nothing was parsed, and that is known. So the reply's format makes no difference."""

    @classmethod
    def without_parsers(cls, family: Family | None) -> "ParserConfig":
        return cls(family, has_no_parser=True)

    @classmethod
    def for_family(
        cls, family: Family | None, *, reasoning: bool = True, calls: bool = True
    ) -> "ParserConfig":
        """Return the config in which each parser that is on reads all of the family's formats."""
        if not family:
            return cls()
        return cls(family, family.reasoning if reasoning else (), family.calls if calls else ())

    @property
    def name(self) -> str:
        """The spec that stands for this config, such as `qwen3+hermes`."""
        if self.family and self.named_after_family:
            return self.family.name
        if not (self.reasoning or self.calls):
            return NONE
        return "+".join(each[0].names[0] if each else NONE for each in (self.reasoning, self.calls))

    @property
    def frames(self) -> tuple[str, ...]:
        """The markup around the content. Either parser removes it."""
        return self.family.frames if self.family and (self.reasoning or self.calls) else ()

    @cached_property
    def markers(self) -> tuple[str, ...]:
        """The markers that these parsers consume, and that must not reach the client."""
        markers = [m for each in self.reasoning for m in each.markers]
        markers += [m for each in self.calls for m in each.markers]
        return *markers, *(self.family.frame_markers if self.family and self.frames else ())


def normalize_name(name: str) -> str:
    """Keep only letters and digits, as engines and model makers punctuate one name differently."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def parse_config(spec: str, families: FamilyTable) -> ParserConfig:
    """Read `REASONING+TOOL`, `none`, or one name for all the formats of a family.

    Raises SpecError if a name is unknown.
    """
    reasoning_name, plus, tool_name = spec.partition("+")
    if plus:
        reasoning = _configs_with_parser(reasoning_name, "reasoning", spec, families)
        calls = _configs_with_parser(tool_name, "tool", spec, families)
        # Several families can share a parser name, so prefer one that has both parsers.
        pairs = ((r, c) for r in reasoning for c in calls if r.family is c.family)
        firsts = next(iter(reasoning), ParserConfig()), next(iter(calls), ParserConfig())
        return _combine(*next(pairs, firsts))
    name = normalize_name(spec)
    if name == NONE:
        return ParserConfig.without_parsers(None)
    found = [family for family in families if normalize_name(family.name) == name]
    found += [f for f in families if (named := _formats_named(f, name)).reasoning or named.calls]
    if not found:
        names = [n for f in families for n in (f.name, *(each.names[0] for each in f.calls[-1:]))]
        raise SpecError(f"unknown parser {spec!r}: {suggest(spec, [*dict.fromkeys(names), NONE])}")
    return replace(ParserConfig.for_family(found[0]), named_after_family=True)


def config_in_family(spec: str, family: Family) -> ParserConfig:
    """Read a spec for a reply whose family the user has given.

    The names then say only which parsers are on, since a new model's parsers have new names.
    """
    reasoning_name, plus, tool_name = (normalize_name(part) or part for part in spec.partition("+"))
    has_reasoning, has_calls = (
        n not in _NO_PARSER for n in (reasoning_name, tool_name if plus else reasoning_name)
    )
    if not (has_reasoning or has_calls):
        return ParserConfig.without_parsers(family)
    config = ParserConfig.for_family(family, reasoning=has_reasoning, calls=has_calls)
    return replace(config, calls=_formats_named(family, tool_name).calls or config.calls)


def family_of_parser(name: str, families: FamilyTable) -> Family | None:
    """Return the family whose format an engine's parser of this name reads."""
    config = known_config(name, families)
    return config.family if config else None


def why_no_family(name: str) -> str:
    if normalize_name(name) in _NO_PARSER:
        return "it parses nothing, and only puts <think> before the content"
    if name in ("hf", "response_template"):
        return "it reads the format that each model's tokenizer describes: use --family MODEL"
    if name == "ergo":
        return "its format is defined by token IDs, and has no text form"
    return "its format is not built in: use --family with the model's chat template"


def known_config(spec: str, families: FamilyTable) -> ParserConfig | None:
    """Like `parse_config`, but return None if a name is unknown."""
    try:
        return parse_config(spec, families)
    except SpecError:
        return None


def _formats_named(family: Family, name: str) -> ParserConfig:
    return ParserConfig(
        family,
        tuple(each for each in family.reasoning if name in map(normalize_name, each.names)),
        tuple(each for each in family.calls if name in map(normalize_name, each.names)),
    )


def _configs_with_parser(
    typed: str, kind: Literal["reasoning", "tool"], spec: str, families: FamilyTable
) -> list[ParserConfig]:
    """Return a config for each family with a parser of this name, the family of that name first."""
    name, field = normalize_name(typed), "reasoning" if kind == "reasoning" else "calls"
    ordered = sorted(families, key=lambda family: normalize_name(family.name) != name)
    found = [each for f in ordered if getattr(each := _formats_named(f, name), field)]
    if not found and name not in _NO_PARSER:
        names = dict.fromkeys(each.names[0] for f in families for each in getattr(f, field))
        raise SpecError(
            f"unknown {kind} parser {typed.strip()!r} in {spec!r}: {suggest(typed, [*names, NONE])}"
        )
    return found


def _combine(reasoning: ParserConfig, calls: ParserConfig) -> ParserConfig:
    """Join two parsers, which may be of different families, as in `deepseek_r1+hermes`.

    The tool parser decides the family, because many families share one reasoning format.
    """
    family = calls.family or reasoning.family
    if family and reasoning.family and not set(reasoning.markers[:1]) <= set(family.markers):
        tokens = tuple(dict.fromkeys([*family.marker_tokens, *reasoning.family.marker_tokens]))
        family = replace(family, reasoning=reasoning.reasoning, marker_tokens=tokens)
    return ParserConfig(family, reasoning.reasoning, calls.calls)
