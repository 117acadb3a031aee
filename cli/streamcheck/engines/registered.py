"""Expands a spec with a pattern, such as `vllm:*`, to the parsers that the engine has registered.

A server runs a reasoning parser and a tool parser together, and a reply has markup for both. So
each name is paired with the engine's other parser for the same family, and `hermes` becomes
`qwen3+hermes`.
"""

from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from streamcheck.engines.pool import WorkerPool
from streamcheck.engines.specs import SERVERS, parse_engine_name
from streamcheck.errors import StreamcheckError
from streamcheck.sources.scenarios import scenario_configs
from streamcheck_parsers.boundary import EngineInfo, ParserNames
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.formats import CallFormat, ReasoningFormat
from streamcheck_parsers.parser_config import normalize_name, why_no_family


class RegisteredParser(NamedTuple):
    engine: str
    """The part of the spec before the colon, as it was typed."""
    name: str
    parsers: ParserNames | None
    """The pair in which it is tested. None if its format is not known."""

    @property
    def spec(self) -> str:
        return f"{self.engine}:{self.parsers.spec if self.parsers else self.name}"

    @property
    def why_no_family(self) -> str:
        return why_no_family(self.name)


def check_pattern(spec: str) -> None:
    """Refuse a pattern that cannot work, before any engine is installed or imported for it."""
    engine, _, pattern = spec.strip().rpartition(":")
    if (server := engine.partition("@")[0].lower()) in SERVERS:
        raise StreamcheckError(
            f"{server} cannot list its parsers, so it takes no *: name one, as in "
            f"{engine}:{SERVERS[server][1]}"
        )
    if "+" in pattern:
        raise StreamcheckError(
            f"{spec}: a pattern matches single names, and each is paired by its family. Use "
            f"'{engine}:*'"
        )


def expand_pattern(spec: str, pool: WorkerPool, families: FamilyTable) -> list[RegisteredParser]:
    """Return each registered name that the spec's pattern matches, in alphabetical order."""
    engine, _, pattern = spec.strip().rpartition(":")
    info = pool.engine_info(parse_engine_name(engine))
    found = [
        RegisteredParser(engine, name, parsers)
        for name, parsers in pair_names(info, families)
        if fnmatchcase(name, pattern)
    ]
    if not found:
        raise StreamcheckError(
            f"{spec} matches no parser: `streamcheck parsers --engine {engine}` lists them"
        )
    return found


def pair_names(info: EngineInfo, families: FamilyTable) -> list[tuple[str, ParserNames | None]]:
    """A name comes twice if its two parsers are for different families, and need two pairs."""
    tools = {name: next(_pairs_with_tool(name, info, families), None) for name in info.tool}
    pairs = [(name, pair) for name, pair in tools.items() if pair or name not in info.reasoning]
    tested_beside_tools = {pair.reasoning for pair in tools.values() if pair}
    for name in info.reasoning:
        if not (tools.get(name) and name in tested_beside_tools):
            pairs.append((name, next(_pairs_with_reasoning(name, info, families), None)))
    return sorted(pairs, key=lambda each: each[0])


def _pairs_with_tool(name: str, info: EngineInfo, families: FamilyTable) -> Iterator[ParserNames]:
    for reasoning, calls in _formats(name, families):
        if _registered(calls, [name]):
            own = _registered(reasoning, [name] if name in info.reasoning else [])
            yield ParserNames(own or _registered(reasoning, info.reasoning), name)


def _pairs_with_reasoning(
    name: str, info: EngineInfo, families: FamilyTable
) -> Iterator[ParserNames]:
    for reasoning, calls in _formats(name, families):
        if _registered(reasoning, [name]):
            yield ParserNames(name, _registered(calls, info.tool))


def _formats(
    name: str, families: FamilyTable
) -> Iterator[tuple[Sequence[ReasoningFormat], Sequence[CallFormat]]]:
    """Yield the formats of each set of scenarios, the set of this name first."""
    configs = scenario_configs(families)
    for key in sorted(configs, key=lambda key: normalize_name(key) != normalize_name(name)):
        yield configs[key].reasoning, configs[key].calls


def _registered(
    formats: Iterable[ReasoningFormat | CallFormat], names: Sequence[str]
) -> str | None:
    """Return the first of the engine's names that is a parser for one of these formats."""
    by_plain_name = {normalize_name(name): name for name in names}
    known = (normalize_name(name) for each in formats for name in each.names)
    return next((by_plain_name[name] for name in known if name in by_plain_name), None)
