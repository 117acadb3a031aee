import pytest

from streamcheck.engines.pool import Pool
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
def pool():
    """Imports each release once for all the tests."""
    with Pool() as shared:
        yield shared
