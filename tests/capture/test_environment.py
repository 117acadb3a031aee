"""Addresses and HTTP proxies from the environment, compared with the official clients."""

import socket
from contextlib import suppress

import httpx
import pytest

from streamcheck.capture import apis
from streamcheck.capture.http_proxies import proxy_for
from streamcheck.capture.request_file import RequestFile, choose_address
from tests.sdks import anthropic, ollama, openai

PROMPT = {"model": "m", "messages": [{"role": "user", "content": "Hi"}]}
CLIENTS = {
    "chat": lambda: openai.OpenAI(api_key="k").chat.completions.create(**PROMPT),
    "messages": lambda: anthropic.Anthropic(api_key="k").messages.create(**PROMPT, max_tokens=1),
    "ollama": lambda: ollama.Client().chat(**PROMPT),
}
APIS = {"chat": apis.CHAT, "messages": apis.MESSAGES, "ollama": apis.OLLAMA}
PASSWORD = "hunter2hunter2"


@pytest.fixture(autouse=True)
def _no_proxies(monkeypatch):
    for scheme in ("http", "https", "all", "no"):
        monkeypatch.delenv(f"{scheme}_proxy", raising=False)
        monkeypatch.delenv(f"{scheme.upper()}_PROXY", raising=False)


@pytest.fixture
def closed_port():
    """A port that refuses connections, and that nothing else can take meanwhile."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


def our_url(api):
    return choose_address(None, api, RequestFile()).url_for(api.path)


@pytest.mark.parametrize("name", CLIENTS)
@pytest.mark.parametrize("path", ["", "/", "/v1/", "/llm", "/api", "/v2/a%2Fb", "/x/models"])
def test_a_request_goes_where_the_official_client_sends_it(name, path, server, monkeypatch):
    server.routes["/v1/chat/completions"] = 404, {}
    monkeypatch.setenv(APIS[name].url_variable, server.url + path)
    with suppress(openai.NotFoundError, anthropic.NotFoundError, ollama.ResponseError):
        CLIENTS[name]()
    assert str(our_url(APIS[name])) == server.url + server.requests[-1].path


@pytest.mark.parametrize(
    "host",
    [
        *("box", "box:1", ":1", "0.0.0.0", "[::1]", "[::1]:1", "box/path/", "me:pw@box"),
        *("example.com", "example.com:443", "http://example.com", "https://example.com/api"),
    ],
)
def test_ollama_host_is_read_as_its_client_reads_it(host, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", host)
    urls = []

    def answer(request):
        urls.append(request.url)
        return httpx.Response(200, json={"message": {"role": "assistant"}})

    ollama.Client(transport=httpx.MockTransport(answer)).chat(**PROMPT)
    assert urls == [our_url(apis.OLLAMA)]


def test_a_wrong_variable_is_named(cli, refused, server):
    assert "OPENAI_BASE_URL usually ends in /v1" in refused(
        "capture", "Hi", OPENAI_BASE_URL=server.url
    )
    assert cli("capture", "Hi", OPENAI_BASE_URL=f"{server.url}/v1").returncode == 0
    messages = "capture", "Hi", "--api", "messages"
    assert "must not end in /v1" in refused(*messages, ANTHROPIC_BASE_URL=f"{server.url}/v1")
    assert "ANTHROPIC_BASE_URL: the URL is not" in refused(*messages, ANTHROPIC_BASE_URL="ftp://a")


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "http_proxy", "ALL_PROXY"])
def test_a_proxy_that_is_down_is_named(variable, refused, server, closed_port):
    proxy = {variable: f"http://me:{PASSWORD}@127.0.0.1:{closed_port}"}
    line = refused("capture", "Hi", "--url", server.url, **proxy)
    assert f"cannot connect to the proxy 127.0.0.1:{closed_port} from {variable}" in line
    assert ("add 127.0.0.1 to NO_PROXY" in line, PASSWORD in line) == (True, False)


def test_a_proxy_that_answers_for_the_server_is_named(refused, server, closed_port):
    url = f"http://127.0.0.1:{closed_port}"
    server.routes[f"{url}/v1/models"] = 502, {"error": f"no route for me:{PASSWORD}"}
    line = refused(
        "capture", "Hi", "--url", url, HTTP_PROXY=server.url.replace("//", f"//me:{PASSWORD}@")
    )
    assert ("HTTP 502" in line, "from HTTP_PROXY" in line, PASSWORD in line) == (True, True, False)


def test_a_proxy_that_was_not_used_is_not_blamed(refused, server, closed_port):
    arguments = "capture", "Hi", "--url", f"127.0.0.1:{closed_port}"
    assert "proxy" not in refused(*arguments, HTTP_PROXY=server.url, NO_PROXY="127.0.0.1")
    assert "proxy" not in refused(*arguments, HTTPS_PROXY=server.url)


def test_an_unusable_proxy_setting_is_named(refused, server):
    line = refused("capture", "Hi", "--url", server.url, ALL_PROXY=f"gopher://me:{PASSWORD}@box")
    assert ("ALL_PROXY" in line, PASSWORD in line) == (True, False)


@pytest.mark.parametrize("no_proxy", ["", "*", "a,*", "127.0.0.1", "localhost", "http://127.0.0.1"])
def test_the_proxy_that_we_name_is_the_one_that_httpx_uses(no_proxy, server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", server.url)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    httpx.get(f"{server.url}/version")
    # A request to a proxy has the whole URL in place of the path.
    was_proxied = server.requests[-1].path.startswith("http://")
    assert bool(proxy_for(httpx.URL(server.url))) == was_proxied
