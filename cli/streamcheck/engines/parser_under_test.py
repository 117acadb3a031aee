"""A parser that is ready to be replayed, with what is known about it."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from streamcheck.engines.specs import OF_ANY_REPLY, SERVERS, UserSpec
from streamcheck_parsers.boundary import Parser, ParserContext, ParserNames, Unreplayable
from streamcheck_parsers.family import Family
from streamcheck_parsers.in_process import InProcessParser
from streamcheck_parsers.parser_config import REFERENCE, ParserConfig
from streamcheck_parsers.reference.parser import ReferenceDriver

STEP_SECONDS = 20.0
"""By default, a parser that spends longer than this on one step is taken to hang."""


class WorkerFailed(Unreplayable):
    """The parser's process hung or died."""

    def __init__(self, what: str, detail: str, step_list: int, step: int) -> None:
        """`step_list` and `step` are indexes into the batch, or -1 if it was not in any step."""
        super().__init__(f"{what}: {detail}")
        self.what, self.detail, self.step_list, self.step = what, detail, step_list, step


class EngineParsers(NamedTuple):
    """The parsers of an engine, under the names that it registers them by."""

    engine: str
    names: ParserNames
    plugins: Sequence[str]


class ParserUnderTest(Struct, frozen=True):
    name: str
    runner: Parser
    """Runs it, in this process or in a worker."""
    declared_config: ParserConfig
    """The formats that it is written for. It has no family if they are not known."""
    origin: EngineParsers | UserSpec | None = None
    """Where its code is. None for the reference parser."""
    infers_config: bool = False
    """It is a user's class with no `setup`, so its config must be inferred from its output."""
    follows_reply: bool = False
    """It is `--parser reference`, which parses whichever family a reply is in."""
    untested_role: str | None = None
    """For a class with no `setup` under `--family`: what it does not parse, if anything."""

    @property
    def engine(self) -> str | None:
        return self.origin.engine if isinstance(self.origin, EngineParsers) else None

    def tokenizer_kind(self, context: ParserContext) -> str | None:
        """Say which tokenizer an engine's parser gets. Other parsers get none."""
        if self.engine in SERVERS:
            return None
        return self.engine and ("real" if context.tokenizer else "stand-in")

    def family_for(self, family: Family | None) -> Family | None:
        """Return the family by which its output is checked, given the family of the tokens.

        An engine's parser is often used with models of several families, so the tokens decide.
        """
        return family if self.engine else self.declared_config.family or family

    def config_for(self, family: Family | None) -> ParserConfig:
        """Return what it is expected to parse, unless `infers_config` is set."""
        if self.declared_config.has_no_parser:
            return ParserConfig.without_parsers(family)
        if self.follows_reply:
            return ParserConfig.for_family(family)
        if isinstance(self.origin, EngineParsers):
            reasoning, tool = map(bool, self.origin.names)
            return ParserConfig.for_family(family, reasoning=reasoning, calls=tool)
        return self.declared_config if self.declared_config.family else ParserConfig(family)


def reference_parser(config: ParserConfig) -> ParserUnderTest:
    if config is OF_ANY_REPLY:
        runner = InProcessParser(ReferenceDriver(None))
        return ParserUnderTest(REFERENCE, runner, config, follows_reply=True)
    return ParserUnderTest(config.name, InProcessParser(ReferenceDriver(config)), config)
