"""Decides how many jobs a command's inputs are worth, and starts them."""

import os
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from streamcheck.analysis.session import Session
from streamcheck.engines.specs import SERVERS, EngineSpec, UserSpec, is_pattern, parse_spec
from streamcheck.jobs.cores import free_cores
from streamcheck.jobs.spreading import Jobs
from streamcheck.sources.files import is_pipe
from streamcheck.sources.samples import SCENARIO_PREFIX
from streamcheck.steps.models import STEP_MODELS
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.parser_config import ParserConfig

if TYPE_CHECKING:
    from streamcheck.engines.pool import WorkerPool

_BYTES_WORTH_A_JOB = 4 << 20
"""Checking this much takes about a tenth of a second, and a job costs a third of that."""
_BYTES_LIKE_A_FILE = 64 << 10
"""Opening and judging a file costs as much as checking this many more bytes."""
_MOST_DEFAULT_ENGINE_JOBS = 8
"""Each job has its own copy of the engine in memory."""


def jobs_for_files(
    most: int | None, names: Sequence[str], families: FamilyTable, *inherited: object
) -> Jobs:
    """Start jobs for checking these files. `most` is the value of `--jobs`."""
    if len(names) < 2 or any(map(is_pipe, names)):
        return Jobs()
    sizes = (os.path.getsize(name) for name in names if os.path.isfile(name))  # noqa: PTH113, PTH202
    worth = (sum(sizes) + len(names) * _BYTES_LIKE_A_FILE) // _BYTES_WORTH_A_JOB
    count = max(min(most or free_cores(), len(names), worth), 1)
    return Jobs(count, [*inherited, *_compared_by_identity(families)])


def jobs_for_parsers(
    most: int | None, session: Session, specs: Sequence[str], names: Sequence[str]
) -> Jobs:
    """Start jobs for sweeping or comparing these parsers, before the session has opened any.

    The jobs begin to import the engines at once, so that they are ready when this process is.
    """
    families, has_pattern = session.families, any(map(is_pattern, specs))
    # Of a pattern, only the engine matters here.
    parsed = [parse_spec(s.replace("*", "") if is_pattern(s) else s, families) for s in specs]
    remote = [spec for spec in parsed if not isinstance(spec, ParserConfig)]
    engines = {spec.name.engine for spec in remote if isinstance(spec, EngineSpec)}
    count = most or min(free_cores(), _MOST_DEFAULT_ENGINE_JOBS)
    if names and not (has_pattern or any(map(_may_be_several, names))):
        count = min(count, len(names))
    # A private server has one scripted model, which can give only one reply at a time.
    if engines & SERVERS.keys() or any(map(is_pipe, names)):
        count = 1
    pool = session.pool
    pool.find_engines(remote)  # Any install is done here, where the user sees its progress.
    inherited = [session, pool, *_compared_by_identity(families)]
    jobs = Jobs(count, inherited, pool.close, pool.check_source_unchanged)
    jobs.call_in_others(partial(_prepare_pool, pool, remote))
    return jobs


def _may_be_several(name: str) -> bool:
    return name.startswith(SCENARIO_PREFIX) and ("/" not in name or bool(set(name) & set("*?[")))


def _prepare_pool(pool: "WorkerPool", specs: Sequence[EngineSpec | UserSpec]) -> None:
    pool.may_use_full_install = False
    pool.start_importing(specs)


def _compared_by_identity(families: FamilyTable) -> list[object]:
    return [families, *families, *STEP_MODELS.values()]
