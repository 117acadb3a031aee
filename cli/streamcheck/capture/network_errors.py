"""Describes a failure to reach a server in one line, with no secret in it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import httpx

from streamcheck.capture.http_proxies import configured_proxies, proxy_for
from streamcheck.capture.secrets import Secrets
from streamcheck.errors import StreamcheckError
from streamcheck.model.credentials import MASK

_IS_IT_RUNNING = ". Is the server running there?"


@contextmanager
def reporting_bad_http_settings() -> Iterator[None]:
    """Wrap the creation of an httpx client, which reads proxy and certificate variables."""
    try:
        yield
    except (ValueError, OSError, ImportError, httpx.InvalidURL) as error:
        why = type(error).__name__  # The error's message may hold a proxy's password.
        if isinstance(error, ImportError):
            why = "a SOCKS proxy needs the package socksio"
        if isinstance(error, OSError):
            names = [name for name in ("SSL_CERT_FILE", "SSL_CERT_DIR") if os.environ.get(name)]
        else:
            names = [proxy.variable for proxy in configured_proxies().values()]
        where = f" in {' or '.join(names)}" if names else ""
        raise StreamcheckError(
            f"the proxy or certificate settings{where} are unusable: {why}"
        ) from None


def describe_network_error(error: httpx.HTTPError, secrets: Secrets) -> str:
    """Say in one line why a request failed, and name the HTTP proxy if it went through one."""
    why = _describe_failure(error, secrets)
    url = None
    with suppress(RuntimeError):  # httpx raises this if the error has no request.
        url = error.request.url
    if not (url and (proxy := proxy_for(url))):
        return why
    why = without_proxy_password(why.removesuffix(_IS_IT_RUNNING), url)
    # A TLS error comes from beyond the proxy. Any other failure to connect is the proxy's own.
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout) and "SSL" not in str(error):
        why = f"cannot connect to {proxy.description}: {why.removeprefix('cannot connect: ')}"
    elif isinstance(error, httpx.ProxyError):
        why = f"{proxy.description} refused the connection: {why}"
    else:
        why = f"{why}, through {proxy.description}"
    return f"{why} ({how_to_bypass(url)})"


def how_to_bypass(url: httpx.URL) -> str:
    return f"to go without it, add {url.host} to NO_PROXY"


def without_proxy_password(text: str, url: httpx.URL) -> str:
    proxy = proxy_for(url)
    for secret in proxy.secrets if proxy else ():
        text = text.replace(secret, MASK)
    return text


def _describe_failure(error: httpx.HTTPError, secrets: Secrets) -> str:
    if isinstance(error, httpx.ConnectTimeout):
        return "timed out while connecting"
    if isinstance(error, httpx.TimeoutException):
        return "timed out waiting for the server (see --timeout)"
    reason = re.sub(r"\[Errno -?\d+\] ", "", secrets.mask_message(_root_cause_message(error)))
    if "WRONG_VERSION_NUMBER" in reason or "RECORD_LAYER" in reason:
        return "the server does not speak TLS: try http://"
    if "CERTIFICATE_VERIFY_FAILED" in reason:
        return f"the certificate is not trusted: {reason}. Set SSL_CERT_FILE to its issuer's file"
    if isinstance(error, httpx.ConnectError):
        return f"cannot connect: {reason}{_IS_IT_RUNNING}"
    return reason or type(error).__name__


def _root_cause_message(error: BaseException) -> str:
    """Return the operating system's message for a connection error, or else the error's own.

    Under asyncio the OS error is several causes deep, and sometimes inside an exception group.
    """
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ConnectionError) and cause.errno:
            return os.strerror(cause.errno)
        first_in_group = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else None
        cause = first_in_group or cause.__cause__ or cause.__context__
    return str(error)
