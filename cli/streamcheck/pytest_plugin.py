"""The pytest plugin, which docs/python.md describes.

pytest imports this module in every run, wherever streamcheck is installed. So it imports the rest
of streamcheck only inside the fixtures, and in the hook for a test that asks for scenarios.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from streamcheck.api import Session

_SESSION: pytest.StashKey[Session] = pytest.StashKey()
_SCENARIO = "streamcheck_scenario"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini(
        "streamcheck_plugins", "Files that register more parsers with the engine.", type="paths"
    )
    parser.addini("streamcheck_family", "The model's format, as streamcheck's --family takes it.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "streamcheck_scenarios(parser, *patterns): run the test for each built-in scenario in the "
        f"parser's format, which it gets as `{_SCENARIO}`",
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    marker = metafunc.definition.get_closest_marker("streamcheck_scenarios")
    if not (marker and _SCENARIO in metafunc.fixturenames):
        return
    from streamcheck.errors import StreamcheckError

    if not marker.args:
        pytest.fail('name the parser, as in streamcheck_scenarios("qwen3+hermes")', pytrace=False)
    parser, *patterns = marker.args
    try:
        names = _session_of(metafunc.config).scenarios(parser, patterns, **marker.kwargs)
    except StreamcheckError as error:
        raise pytest.Collector.CollectError(f"streamcheck: {error}") from None
    metafunc.parametrize(_SCENARIO, names, ids=[name.partition(":")[2] for name in names])


@pytest.fixture(scope="session")
def streamcheck_session(pytestconfig: pytest.Config) -> Session:
    """A `streamcheck.Session`, which imports each engine once for the whole test run."""
    return _session_of(pytestconfig)


@pytest.fixture
def streamcheck_serve(streamcheck_session: Session) -> Iterator[Callable[..., str]]:
    """A function that serves recordings until the test ends, and returns the base URL.

    It takes the arguments of `streamcheck.Session.serve`.
    """
    with ExitStack() as servers:
        yield lambda *sources, **options: servers.enter_context(
            streamcheck_session.serve(*sources, **options)
        )


@pytest.fixture
def streamcheck_scenario() -> str:
    """The name of a built-in scenario. The marker `streamcheck_scenarios` says which."""
    pytest.fail("mark the test with @pytest.mark.streamcheck_scenarios(PARSER)", pytrace=False)


def _session_of(config: pytest.Config) -> Session:
    """Collection and the tests share one session, as both may need the engine."""
    if _SESSION not in config.stash:
        from streamcheck.api import Session

        family = config.getini("streamcheck_family") or None
        if family and (config.rootpath / family).exists():
            family = config.rootpath / family
        session = Session(plugins=config.getini("streamcheck_plugins"), family=family)
        config.add_cleanup(session.close)
        config.stash[_SESSION] = session
    return config.stash[_SESSION]
