"""Finds the HTTP proxy that the environment names for a URL, so that a failure can name it.

httpx sends a request through such a proxy even to localhost, and its errors do not say so.
"""

import os
import re
from base64 import b64encode
from typing import NamedTuple
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import httpx

_SCHEMES = ("http", "https", "all")


class HttpProxy(NamedTuple):
    variable: str
    """The name of the setting, such as `HTTP_PROXY`."""
    url: str
    """It may hold a password, so messages show `description`."""

    @property
    def description(self) -> str:
        host = re.split("[/?#]", self._without_scheme.rpartition("@")[2])[0]
        return f"the proxy {host} from {self.variable}"

    @property
    def secrets(self) -> list[str]:
        """Its credentials as a header carries them, and its password."""
        user, _, password = map(unquote, self._without_scheme.rpartition("@")[0].partition(":"))
        if not (user or password):
            return []
        basic = b64encode(f"{user}:{password}".encode(errors="replace")).decode()
        return [basic, password or user]

    @property
    def _without_scheme(self) -> str:
        return self.url.split("://", 1)[-1]


def configured_proxies() -> dict[str, HttpProxy]:
    """Return the proxies that httpx reads, by the scheme that each is for, or under "all"."""
    urls = getproxies()
    return {s: HttpProxy(_variable(s), urls[s]) for s in _SCHEMES if urls.get(s)}


def proxy_for(url: httpx.URL) -> HttpProxy | None:
    """Return the proxy that a request to this URL goes through, if there is one."""
    proxies = configured_proxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    # Unlike urllib, httpx also takes "*" among other entries, and entries with a scheme.
    exempt = {entry.strip().rstrip("/") for entry in getproxies().get("no", "").split(",")}
    hosts = url.host, url.netloc.decode()
    is_exempt = not exempt.isdisjoint(["*", *(f"{url.scheme}://{host}" for host in hosts)])
    return None if not proxy or is_exempt or any(map(proxy_bypass, hosts)) else proxy


def _variable(scheme: str) -> str:
    """The name in lower case wins. On macOS and Windows the system may name a proxy instead."""
    names = (f"{scheme}_proxy", f"{scheme.upper()}_PROXY")
    return next(filter(os.environ.get, names), "the system's settings")
