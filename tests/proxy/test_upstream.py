import pytest

from streamcheck.proxy.upstream import Upstream


@pytest.mark.parametrize(
    ("url", "asked", "sent"),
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
def test_a_request_stays_under_the_url(url, asked, sent):
    target = Upstream(url).target(*asked.encode().partition(b"?")[::2])
    assert (target.netloc, target.raw_path) == (b"box:1", sent.encode())


@pytest.mark.parametrize(
    "asked", [b"http://elsewhere/", b"elsewhere:2", b"/../a", b"/a/%2e%2E/b", b"/a%5C..%2Fb"]
)
def test_one_that_could_leave_it_has_no_target(asked):
    assert Upstream("box:1/llm").target(asked, b"") is None
