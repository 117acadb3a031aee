import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamcheck import StreamcheckError
from streamcheck.capture.address import display_url, parse_address
from streamcheck.capture.secrets import Secrets


@pytest.mark.parametrize(
    ("typed", "base"),
    [
        ("localhost:8000", "http://localhost:8000/v1"),
        (" http://localhost:8000/ ", "http://localhost:8000/v1"),
        ("localhost:8000/v1/", "http://localhost:8000/v1"),
        ("localhost:8000/v1/chat/completions", "http://localhost:8000/v1"),
        ("localhost:8000/v1/models", "http://localhost:8000/v1"),
        ("[::1]:8000", "http://[::1]:8000/v1"),
        ("gpu-box", "http://gpu-box/v1"),
        ("example.com:80", "http://example.com/v1"),
        ("example.com/llm", "https://example.com/llm/v1"),
        ("https://example.com/v1beta/openai", "https://example.com/v1beta/openai"),
        ("https://me:pw@example.com/x/chat/completions?key=1", "https://example.com/x"),
    ],
)
def test_a_typed_url_is_completed_to_the_endpoint(typed, base):
    assert (
        display_url(parse_address(typed).url_for("chat/completions")) == f"{base}/chat/completions"
    )


@pytest.mark.parametrize(
    "typed", ["ftp://example.com", "http://", "localhost:port", "localhost:99999"]
)
def test_an_invalid_url_is_refused(typed):
    with pytest.raises(StreamcheckError, match="the URL is not valid"):
        parse_address(typed)


@given(st.integers(1, 40))
def test_a_key_that_is_split_across_reads_is_masked(size):
    secrets = Secrets({"authorization": "Bearer sk-0123456789"}, httpx.URL(), {})
    data = b"one sk-0123456789 two sk-01"
    masked = [secrets.mask_read(data[at : at + size]) for at in range(0, len(data), size)]
    assert b"".join(masked) + secrets.flush() == b"one [redacted] two sk-01"


def test_a_placeholder_key_does_not_alter_the_stream():
    secrets = Secrets({"authorization": "Bearer EMPTY"}, httpx.URL(), {})
    assert secrets.mask_read(b"EMPTY\n") == b"EMPTY\n"


def test_a_secret_with_a_space_in_it_is_masked_whole():
    cookie = "session=0123456789abcdef; theme=solarized"
    secrets = Secrets({"cookie": cookie}, httpx.URL(), {})
    assert secrets.mask_message(f"bad cookie {cookie}") == "bad cookie [redacted]"
    assert secrets.mask_bytes(cookie.encode()) == b"[redacted]"
