import pytest

from streamcheck.proxy.upstream import Upstream


@pytest.mark.parametrize(
    ("url", "requested", "forwarded"),
    [
        ("box:1", "/v1/chat/completions", "/v1/chat/completions"),
        ("box:1", "/chat/completions", "/chat/completions"),
        ("box:1/v1/", "/v1/chat/completions", "/v1/chat/completions"),
        ("box:1/v1", "/chat/completions", "/v1/chat/completions"),
        ("box:1/v1", "/api/chat", "/api/chat"),
        ("box:1/v1/messages", "/v1/models", "/v1/models"),
        ("box:1/llm/v1", "/llm/v1/models", "/llm/v1/models"),
        ("box:1/llm/v1", "/v1/models", "/llm/v1/models"),
        ("box:1/llm/v1", "/tokenize", "/llm/tokenize"),
        ("box:1/llm", "/llms", "/llm/llms"),
        ("box:1/?version=2", "/a%2Fb/?x=%20+1&x", "/a%2Fb/?x=%20+1&x&version=2"),
        ("box:1", "//elsewhere:2/a", "//elsewhere:2/a"),
    ],
)
def test_a_request_stays_under_the_url(url, requested, forwarded):
    path, _, query = requested.encode().partition(b"?")
    target = Upstream(url).target_url(path, query)
    assert (target.netloc, target.raw_path) == (b"box:1", forwarded.encode())


@pytest.mark.parametrize(
    "requested", [b"http://elsewhere/", b"elsewhere:2", b"/../a", b"/a/%2e%2E/b", b"/a%5C..%2Fb"]
)
def test_a_path_that_could_escape_from_the_url_is_refused(requested):
    assert Upstream("box:1/llm").target_url(requested, b"") is None
