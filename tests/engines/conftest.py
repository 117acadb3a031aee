import pytest

from tests.rig.engines import BOTH_PARSERS, RELEASES, serving


@pytest.fixture(scope="session", params=RELEASES)
def vllm(request):
    """A release and the URL of its server, which has both parsers."""
    with serving(request.param, *BOTH_PARSERS) as url:
        yield request.param, url
