"""Chooses what to sweep: the user's files, the scenarios that a pattern matches, or all of them."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from streamcheck.engines.parser_under_test import EngineParsers, ParserUnderTest
from streamcheck.errors import StreamcheckError
from streamcheck.sources.folders import list_streams
from streamcheck.sources.scenarios import SCENARIO_PREFIX, scenario_configs, scenarios_of
from streamcheck.sweeping.scenarios import scenario_names
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.names import suggest
from streamcheck_parsers.parser_config import ParserConfig


def list_files(files: Sequence[str]) -> list[str]:
    """Replace each folder with the streams in it."""
    names = [name for file in files for name in list_streams(file).streams]
    if files and not names:
        raise StreamcheckError(f"{files[0]}: its recordings are all still in progress")
    return names


def inputs_for(
    parser: ParserUnderTest, names: Sequence[str], families: FamilyTable, seed: int = 0
) -> list[str]:
    """Expand the patterns among `names`. With no names, return all the parser's scenarios."""
    if not names:
        return _own_scenarios(parser, families, seed)
    expanded = []
    for name in names:
        expanded += _matching(name, parser, families, seed) if _is_pattern(name) else [name]
    return list(dict.fromkeys(expanded))


def _is_pattern(name: str) -> bool:
    is_full_name = "/{" in name or ("/" in name and not set(name) & set("*?["))
    return name.startswith(SCENARIO_PREFIX) and not is_full_name


def _has_scenarios(parser: ParserUnderTest) -> bool:
    origin = parser.origin
    is_named = isinstance(origin, EngineParsers) and origin.engine != "hf" and any(origin.names)
    return bool(parser.declared_config.family) or not is_named


def _own_scenarios(parser: ParserUnderTest, families: FamilyTable, seed: int) -> list[str]:
    if not _has_scenarios(parser):
        raise StreamcheckError(
            f"there are no built-in scenarios in the format of {parser.name}: give a FILE"
        )
    return scenario_names(parser, families, seed)


def _matching(name: str, parser: ParserUnderTest, families: FamilyTable, seed: int) -> list[str]:
    """A pattern is for the parser's own scenarios, unless it matches only those of other sets."""
    pattern = name.removeprefix(SCENARIO_PREFIX)
    if "/" not in pattern and pattern in scenario_configs(families):
        pattern += "/*"
    has_own = "/" not in pattern or _has_scenarios(parser)
    own = _own_scenarios(parser, families, seed) if has_own else []
    pattern = SCENARIO_PREFIX + (pattern if "/" in pattern else f"*/{pattern}")
    found = [each for each in own if fnmatchcase(each, pattern)]
    if not found and not pattern.startswith(f"{SCENARIO_PREFIX}*/"):
        every = _scenario_names(list(scenario_configs(families).values()), families)
        found = [each for each in every if fnmatchcase(each, pattern)]
    if not found:
        hint = suggest(name, own) if own else "`streamcheck samples` lists them"
        raise StreamcheckError(f"no scenario matches {name}: {hint}")
    return found


def _scenario_names(configs: Sequence[ParserConfig], families: FamilyTable) -> Iterator[str]:
    for config in configs:
        yield from scenarios_of(config, families)
