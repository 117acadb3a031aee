import pytest

from streamcheck.analysis.session import Session
from tests.rig.engines import BOTH_PARSERS, RELEASES, serving


@pytest.fixture(scope="session", params=RELEASES)
def release(request):
    return request.param


@pytest.fixture(scope="session")
def vllm(release):
    """A release and the URL of its server, which has both parsers."""
    with serving(release, *BOTH_PARSERS) as url:
        yield release, url


@pytest.fixture(scope="session")
def session():
    """Imports each release once for all the tests."""
    with Session() as shared:
        yield shared
