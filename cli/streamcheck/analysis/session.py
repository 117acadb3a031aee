"""The state that lasts for a whole command: the known families, and the engines' workers."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import PurePath
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from streamcheck.analysis.check import check
from streamcheck.analysis.result import Analysis
from streamcheck.engines.parser_under_test import STEP_SECONDS, ParserUnderTest, reference_parser
from streamcheck.engines.specs import EngineSpec, UserSpec, parse_config_spec, parse_spec
from streamcheck.errors import StreamcheckError
from streamcheck.families import builtin_families
from streamcheck.model.inputs import LoadedInput
from streamcheck.model.schedule import UNCHANGED, Schedule
from streamcheck_parsers.boundary import Unreplayable
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.parser_config import ParserConfig, config_in_family

if TYPE_CHECKING:
    from streamcheck.engines.pool import WorkerPool


class Session:
    """Use it as a context manager, so that its workers are ended."""

    def __init__(
        self,
        plugins: Sequence[str] = (),
        step_seconds: float = STEP_SECONDS,
        progress: Callable[[str], AbstractContextManager[object]] = nullcontext,
        families: FamilyTable | None = None,
    ) -> None:
        """`progress` is entered around slow work, such as importing an engine, with its name."""
        self.families = families or builtin_families()
        self.progress = progress
        self._step_seconds = step_seconds
        self._pool = self._new_pool(plugins) if plugins else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.close()

    @property
    def pool(self) -> "WorkerPool":
        """The workers. A command that needs none does not pay for importing their code."""
        self._pool = self._pool or self._new_pool(())
        return self._pool

    def server_config(self, spec: str | None) -> ParserConfig | None:
        """Read `--server-parser`, if it was given."""
        if spec is not None and self.families.given:
            return config_in_family(spec.rpartition(":")[2], self.families.given)
        return None if spec is None else parse_config_spec(spec, self.families)

    def needs_worker(self, spec: str) -> bool:
        """Say whether a `--parser` spec is for an engine or a file. Raises if it is not valid."""
        return not isinstance(parse_spec(spec, self.families), ParserConfig)

    def parsers(self, specs: Sequence[str]) -> list[ParserUnderTest]:
        """Load the parser for each `--parser` spec."""
        parsed = [parse_spec(spec, self.families) for spec in specs]
        if remote := [spec for spec in parsed if not isinstance(spec, ParserConfig)]:
            self.pool.start_importing(remote)
        parsers = []
        for typed, spec in zip(specs, parsed, strict=True):
            try:
                if isinstance(spec, ParserConfig):
                    parsers.append(reference_parser(spec))
                else:
                    parsers.append(self.pool.open_parser(spec, self.families))
            except Unreplayable as error:
                raise StreamcheckError(f"{typed}: {error}") from error
        if given := self.families.given:
            from streamcheck.analysis.roles import with_roles_tried

            parsers = [with_roles_tried(each, given, self.families) for each in parsers]
        return _with_distinct_names(parsers, parsed)

    def take_printed(self) -> str:
        """Return what the user's own parsers have printed since the last call."""
        return self._pool.take_printed() if self._pool else ""

    def analyse(
        self,
        loaded: LoadedInput,
        server_config: ParserConfig | None = None,
        parsers: Sequence[ParserUnderTest] = (),
        what_if: Schedule = UNCHANGED,
        trace_chunk: int | None = None,
    ) -> Analysis:
        """Check an input, and replay these parsers on it."""
        from streamcheck.analysis.replay import replay  # `check` starts sooner without it.

        return replay(check(loaded, self.families, server_config), parsers, what_if, trace_chunk)

    def _new_pool(self, plugins: Sequence[str]) -> "WorkerPool":
        from streamcheck.engines.pool import WorkerPool

        # The debugger replaces `progress` after the session is made, so it is looked up each time.
        return WorkerPool(plugins, self._step_seconds, lambda doing: self.progress(doing))


def _with_distinct_names(
    parsers: Sequence[ParserUnderTest], specs: Sequence[ParserConfig | EngineSpec | UserSpec]
) -> list[ParserUnderTest]:
    """Tell apart parsers of one name, such as two checkouts of one version, by where they are.

    Only as much of the path's end is used as that takes, since the names go into bug reports.
    """
    paths = [_location(spec).parts for spec in specs]
    named = []
    for parser, path in zip(parsers, paths, strict=True):
        others = {p for each, p in zip(parsers, paths, strict=True) if each.name == parser.name}
        if path and (others := others - {path}):
            endings = (path[-length:] for length in range(1, len(path)))
            unique = (end for end in endings if all(p[-len(end) :] != end for p in others))
            parser = replace(parser, name=f"{parser.name} ({PurePath(*next(unique, path))})")
        named.append(parser)
    return named


def _location(spec: ParserConfig | EngineSpec | UserSpec) -> PurePath:
    if isinstance(spec, UserSpec):
        return spec.path.parent
    return PurePath(spec.name.where if isinstance(spec, EngineSpec) else "")
