"""Finds out what a user's class is meant to parse, when `--family` says what there is to parse.

Without `--family`, that is inferred from each reply, so a class that parses nothing passes. With
it, the class is tried once on reasoning and once on a call. It is held to each that it parses, and
to both if it parses neither.
"""

from msgspec.structs import replace

from streamcheck.analysis.check import check
from streamcheck.analysis.replay import replay
from streamcheck.engines.parser_under_test import ParserUnderTest
from streamcheck.sources.scenarios import load_scenario, scenarios_of
from streamcheck_parsers.family import Family
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.parser_config import ParserConfig


def with_roles_tried(
    parser: ParserUnderTest, family: Family, families: FamilyTable
) -> ParserUnderTest:
    if not parser.infers_config:
        return parser
    names = scenarios_of(ParserConfig.for_family(family), families)
    reasoning = calls = False
    for name in (name for name in names if name.endswith(("/reasoning", "/call"))):
        [run] = replay(check(load_scenario(name, None, families), families), [parser]).replays
        outputs = run.result.outputs.values()
        has_failed = run.failed or any(output.crash for output in outputs)
        reasoning = reasoning or has_failed or any(output.reasoning for output in outputs)
        calls = calls or has_failed or any(output.calls for output in outputs)
    if not (reasoning or calls):
        reasoning = calls = True
    untested = None
    if family.reasoning and not reasoning:
        untested = "reasoning"
    elif family.calls and not calls:
        untested = "tool calls"
    config = ParserConfig.for_family(family, reasoning=reasoning, calls=calls)
    return replace(parser, declared_config=config, infers_config=False, untested_role=untested)
