"""Turns `ENGINE@FIRST..LAST:PARSERS` into the releases of that range."""

import re
from typing import NamedTuple

from streamcheck.engines.environments import refuse_old_release
from streamcheck.engines.installing import run_uv
from streamcheck.engines.specs import PACKAGES, RELEASE_RANGE, release_order
from streamcheck.errors import StreamcheckError


class ReleaseRange(NamedTuple):
    engine: str
    first: str
    last: str
    parsers: str
    """The end of the spec, with its colon."""

    def spec(self, version: str) -> str:
        return f"{self.engine}@{version}{self.parsers}"


def parse_range(spec: str) -> ReleaseRange | None:
    """Return None if the spec names no range."""
    engine, _, rest = spec.strip().partition("@")
    where, colon, parsers = rest.partition(":")
    ends = RELEASE_RANGE.fullmatch(where)
    if not ends or engine.lower() not in PACKAGES:
        return None
    found = ReleaseRange(engine.lower(), ends[1], ends[2], colon + parsers)
    if found.engine != "hf" and not parsers:
        raise StreamcheckError(f"name the parsers too, as in {engine}@{where}:qwen3+hermes")
    if release_order(found.first) >= release_order(found.last):
        raise StreamcheckError(f"{where} is not a range: give the older release first")
    refuse_old_release(found.engine, found.first)
    return found


def list_releases(wanted: ReleaseRange) -> list[str]:
    """Return the releases from the first to the last, without those that were withdrawn.

    uv has no command that lists versions, but only uv knows which index the user has configured.
    So it is asked for the newest release in the range, then for the newest before that, and so on.
    """
    package, versions = PACKAGES[wanted.engine], list[str]()
    limit = f"<={wanted.last}"
    while not versions or release_order(versions[0]) > release_order(wanted.first):
        command = "pip", "compile", "--no-deps", "--no-header", "--no-annotate", "-"
        try:
            pinned = run_uv(*command, stdin=f"{package}{limit}")
        except StreamcheckError as error:
            raise StreamcheckError(
                f"cannot list the releases of {package}: {error} To compare two that are "
                "installed, give -p OLD -p NEW"
            ) from error
        versions.insert(0, re.findall(r"==(\S+)", pinned)[0])
        limit = f"<{versions[0]}"
    versions = [each for each in versions if release_order(each) >= release_order(wanted.first)]
    if len(versions) < 2:
        raise StreamcheckError(
            f"{package} has fewer than two releases from {wanted.first} to {wanted.last}: give a "
            "wider range"
        )
    return versions
