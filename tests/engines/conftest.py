import json
from contextlib import ExitStack, nullcontext

import pytest

import streamcheck
from streamcheck.analysis.session import Session
from tests.rig.engines import BOTH_PARSERS, RELEASES, serving


@pytest.fixture(scope="session", params=RELEASES)
def release(request):
    return request.param


@pytest.fixture(scope="session")
def shared_vllm():
    """Gives the URL of a release with these flags. It takes long to start, so each starts once."""
    urls = {}

    def url_for(release, *flags):
        key = release, _settings(flags)
        if key not in urls:
            urls[key] = servers.enter_context(serving(release, *flags))
        return urls[key]

    with ExitStack() as servers:
        yield url_for


def _settings(flags):
    """The order of the flags does not matter, except that the last value of each one counts."""
    options = (each.partition(" ") for each in " ".join(flags).split("--")[1:])
    return frozenset({name: value.strip() for name, _, value in options}.items())


@pytest.fixture(scope="session")
def vllm(release, shared_vllm):
    """A release and the URL of its server, which has both parsers."""
    return release, shared_vllm(release, *BOTH_PARSERS)


@pytest.fixture(scope="session")
def session():
    """Imports each release once for all the tests. A small install must be enough for them."""

    def progress(doing):
        assert "the small install leaves out" not in doing
        return nullcontext()

    with Session(progress=progress) as shared:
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


@pytest.fixture
def diagnose(cli, session, tmp_path):
    """Capture a reply, and return its diagnoses. A field that is None is left out."""

    def run(url, prompt, fields, *parsers, options=()):
        extra = json.dumps({name: value for name, value in fields.items() if value is not None})
        where = ["--url", url, "-o", "out.jsonl", "--force"]
        done = cli("capture", *filter(None, [prompt]), *where, "--extra", extra, *options)
        assert done.returncode == 0, done.stderr
        stream = streamcheck.load(tmp_path / "out.jsonl")
        return session.analyse(stream, None, session.parsers(parsers)).diagnoses

    return run
