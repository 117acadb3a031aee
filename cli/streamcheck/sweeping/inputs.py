"""Chooses what to sweep: the user's files, the scenarios that a pattern matches, or all of them."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec.structs import replace

from streamcheck.engines.parser_under_test import EngineParsers, ParserUnderTest
from streamcheck.errors import StreamcheckError
from streamcheck.recording.reader import lacks_reply
from streamcheck.sources.files import read_file_bytes
from streamcheck.sources.folders import list_streams
from streamcheck.sources.samples import SCENARIO_PREFIX
from streamcheck.sources.scenarios import (
    further_random_names,
    generated_replies,
    is_generated,
    scenario_configs,
    scenarios_of,
    slip_names,
)
from streamcheck.sweeping.scenarios import scenario_names
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.names import suggest


class Inputs(NamedTuple):
    names: list[str]
    """Files, samples and fixed scenarios, each of which gets about a thousand schedules."""
    generated: list[str]
    """Generated replies. There are many, and each gets only a few schedules."""
    further: Iterable[str] = ()
    """Random replies without end, for what is left of a budget."""


def list_files(files: Sequence[str]) -> list[str]:
    """Replace each folder with the streams in it. Its HTTP errors give a parser nothing to do."""
    listed = [name for file in files for name in list_streams(file).streams]
    if files and not listed:
        raise StreamcheckError(
            f"{files[0]}: its recordings are all still in progress: try again later"
        )
    names = [name for name in listed if name in files or not _lacks_reply(name)]
    if files and not names:
        raise StreamcheckError(f"{files[0]}: no request in it got a reply: run check on it")
    return names


def _lacks_reply(name: str) -> bool:
    try:
        return lacks_reply(read_file_bytes(name))
    except StreamcheckError:  # It is reported when its turn comes.
        return False


def inputs_for(
    parser: ParserUnderTest,
    names: Sequence[str],
    families: FamilyTable,
    seed: int = 0,
    tokenizer: str | None = None,
) -> Inputs:
    """Expand the patterns among `names`. With no names, return all the parser's scenarios."""
    needs_own = not names or any(map(_is_pattern, names))
    has_own = needs_own and _has_scenarios(parser)
    own = scenario_names(parser, families, seed, tokenizer) if has_own else []
    if not (names or own):
        raise StreamcheckError(
            f"there are no built-in scenarios in the format of {parser.name}: give a FILE"
        )
    chosen = [] if names else own
    for name in names:
        matching = _matching(name, own, families, seed) if _is_pattern(name) else [name]
        chosen += [each for each in matching if each not in chosen]
    return Inputs(
        [each for each in chosen if not is_generated(each) or each in names],
        [each for each in chosen if is_generated(each) and each not in names],
        () if names else further_random_names(parser.declared_config, families, seed),
    )


def _is_pattern(name: str) -> bool:
    """A scenario's name may be a whole reply as JSON, whose brackets are no wildcards."""
    is_full_name = "/{" in name or ("/" in name and not set(name) & set("*?["))
    return name.startswith(SCENARIO_PREFIX) and not is_full_name


def _has_scenarios(parser: ParserUnderTest) -> bool:
    origin = parser.origin
    is_named = isinstance(origin, EngineParsers) and origin.engine != "hf" and any(origin.names)
    return bool(parser.declared_config.family) or not is_named


def _matching(name: str, own: Sequence[str], families: FamilyTable, seed: int) -> list[str]:
    """A pattern is for the parser's own scenarios, unless it names a set that is not among them."""
    pattern, configs = name.removeprefix(SCENARIO_PREFIX), scenario_configs(families)
    if "/" not in pattern:
        pattern = f"{pattern}/*" if pattern in configs else f"*/{pattern}"
    set_pattern, pattern = pattern.partition("/")[0], SCENARIO_PREFIX + pattern
    known = list(own)
    if set_pattern != "*" and not any(fnmatchcase(each, pattern) for each in own):
        for config in (each for key, each in configs.items() if fnmatchcase(key, set_pattern)):
            known += [*scenarios_of(config, families), *generated_replies(config, families, seed)]
    if found := [each for each in known if fnmatchcase(each, pattern)]:
        return found
    short_names = [each.partition("/")[2] for each in known]
    hint = "name a set too, as in 'scenario:qwen3/*'"
    if short_names:
        hint = suggest(pattern.partition("/")[2].strip("*"), short_names)
    raise StreamcheckError(f"no scenario matches {name}: {hint}")


def in_one_format(parsers: Sequence[ParserUnderTest]) -> list[ParserUnderTest]:
    """A copy of an engine's parser has a name of its own, so it gets the format of the other."""
    known = next((p.declared_config for p in parsers if p.declared_config.family), None)
    return [
        replace(each, declared_config=known) if known and not _has_scenarios(each) else each
        for each in parsers
    ]


def inputs_for_both(
    old: ParserUnderTest,
    new: ParserUnderTest,
    names: Sequence[str],
    families: FamilyTable,
    seed: int = 0,
    tokenizer: str | None = None,
    *,
    with_slips: bool = True,
) -> Inputs:
    """The scenarios are in the old parser's format, since the new one must still read those."""
    first, other = (old, new) if old.declared_config.family else (new, old)
    inputs = inputs_for(first, names, families, seed, tokenizer)
    if not inputs.generated:
        return inputs
    # One engine may force a call in a form that the other's server never produces.
    other = replace(other, declared_config=first.declared_config)
    own, possible = (set(scenario_names(p, families, seed, tokenizer)) for p in (first, other))
    generated = [each for each in inputs.generated if each not in own - possible]
    config = first.declared_config
    if with_slips and not names and (config.calls or not config.family):
        generated += slip_names(config, families)
    return inputs._replace(generated=generated)
