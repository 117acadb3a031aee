"""The reference parsers, which need no worker."""

from collections.abc import Sequence

from streamcheck.engines.specs import setup_of
from streamcheck.judge.replaying import Candidate
from streamcheck_parsers.reference.parser import ReferenceDriver
from streamcheck_parsers.running import Runner
from streamcheck_parsers.setups import Setup

STEP_SECONDS = 20.0


def reference(setup: Setup) -> Candidate:
    roles = bool(setup.reasoning), bool(setup.calls)
    return Candidate(setup.name, Runner(ReferenceDriver(setup)), roles, setup.family, home=setup)


def references(specs: Sequence[str]) -> list[Candidate]:
    return [reference(setup_of(spec)) for spec in specs]
