"""Gets one of many parsers ready for `sweep` or `diff`, or says once why it cannot be run.

A command that was given one parser fails if that parser cannot be run. One that goes through a
whole engine, or a range of releases, lists the reason and goes on.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from streamcheck.analysis.check import check
from streamcheck.analysis.session import Session
from streamcheck.engines.parser_under_test import ParserUnderTest
from streamcheck.engines.specs import parse_engine_name
from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import LoadedInput
from streamcheck.sources.loading import Loader
from streamcheck.sources.samples import SCENARIO_PREFIX
from streamcheck.sources.scenarios import scenarios_of
from streamcheck.sweeping.inputs import inputs_for
from streamcheck.sweeping.job import prepare_jobs
from streamcheck_parsers.boundary import Unreplayable

_HARMONY = "openai_gptoss"


class CannotRun(Exception):
    """The message is the reason, without the parser's name."""


class ReadyParser(NamedTuple):
    parser: ParserUnderTest
    loader: Loader
    """It has the real tokenizer, if the parser needs one and the engine has it."""
    names: list[str]
    """The inputs as the user gave them, without those that are in another family's format."""
    replay_options: list[str]
    """What `replay` needs beyond the user's own options."""


def get_ready(
    session: Session, spec: str, loader: Loader, names: Sequence[str], *, own_format_only: bool
) -> ReadyParser:
    """Open a parser, and try it on its first input. Raises CannotRun."""
    replay_options = []
    try:
        [parser] = session.parsers([spec])
        family = parser.declared_config.family
        if parser.engine == "vllm" and family and family.name == _HARMONY and not loader.tokenizer:
            engine = parse_engine_name(spec.rpartition(":")[0])
            folder = session.pool.harmony_tokenizer(engine)
            loader = replace(loader, tokenizer=folder)
            replay_options = ["--tokenizer", _without_home(folder)]
        own = [each for each in names if not own_format_only or _is_for(each, parser, loader)]
        if names and not own:
            raise CannotRun("it reads another format")
        for job in prepare_jobs(_first_input(parser, own, loader), parser, loader.families):
            parser.runner.run(job.context, [])
    except (StreamcheckError, Unreplayable) as error:
        raise CannotRun(str(error).removeprefix(f"{spec}: ")) from error
    return ReadyParser(parser, loader, own, replay_options)


def _without_home(path: str) -> str:
    """Reports get shared, so a command in one should not have the user's name."""
    is_at_home = Path(path).is_relative_to(Path.home())
    return f"~/{Path(path).relative_to(Path.home())}" if is_at_home else path


def _is_for(name: str, parser: ParserUnderTest, loader: Loader) -> bool:
    """A pattern of scenarios is for each parser's own. Any other input has one family."""
    if name.startswith(SCENARIO_PREFIX) and "/" not in name:
        return True
    config = check(_first_input(parser, [name], loader), loader.families).config
    own = parser.declared_config
    if config.calls and own.calls:
        return not set(config.calls).isdisjoint(own.calls)
    return bool(own.family and config.family and own.family.name == config.family.name)


def _first_input(parser: ParserUnderTest, names: Sequence[str], loader: Loader) -> LoadedInput:
    if not names and parser.declared_config.family:
        names = list(scenarios_of(parser.declared_config, loader.families))
    inputs = inputs_for(parser, names[:1], loader.families, tokenizer=loader.tokenizer)
    return loader.load_all([*inputs.names, *inputs.generated][0])[0]
