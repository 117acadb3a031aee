import json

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


@pytest.fixture
def capture_all(cli, tmp_path):
    """Send each of these prompts, with its request fields, and return the recordings' paths."""

    def run(url, requests, *arguments):
        bodies = ({"messages": [{"role": "user", "content": p}], **more} for p, more in requests)
        (tmp_path / "prompts").write_text("\n".join(map(json.dumps, bodies)))
        done = cli("capture", "--url", url, "--prompts", "prompts", "-o", "out", *arguments)
        assert (done.returncode, done.stderr) == (0, "")
        paths = sorted((tmp_path / "out").iterdir())
        assert len(paths) == len(requests)
        return paths

    return run
