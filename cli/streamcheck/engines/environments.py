"""Finds the interpreter that has an engine, installing a release if one is asked for."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from streamcheck.engines.cache import Install, Progress, python_in
from streamcheck.engines.installing import HAVE_SMALL_INSTALLS, ensure_installed
from streamcheck.engines.specs import PACKAGES, EngineName, release_order
from streamcheck.errors import StreamcheckError
from streamcheck_parsers.drivers.vllm_release import too_old

_VERSION = re.compile(r"v?\d+(\.\d+)+((a|b|rc|\.post|\.dev)\d+)?")
_FIRST_VLLM = (0, 20)
_HAS_PACKAGE = (
    "import importlib.util as u, sys; del sys.path[0]; sys.exit(not u.find_spec(sys.argv[1]))"
)


class Environment(NamedTuple):
    python: str
    """A symbolic link is not resolved, since Python finds its virtual environment from it."""
    checkout: str | None = None


def locate(name: EngineName, progress: Progress, *, needs_full: bool = False) -> Environment:
    """`needs_full` is for running the engine itself, and not only its parsers."""
    engine, where = name
    if not where:
        return Environment(_active_python(engine))
    path = Path(os.path.abspath(os.path.expanduser(where)))  # noqa: PTH100, PTH111
    if not os.path.exists(path) and _VERSION.fullmatch(where):  # noqa: PTH110
        refuse_old_release(engine, where)
        install = _choose_install(engine, where.removeprefix("v"), needs_full)
        return Environment(ensure_installed(install, progress))
    package = PACKAGES[engine]
    for checkout in (path, path / "python", path / "src"):
        if os.path.isfile(checkout / package / "__init__.py"):  # noqa: PTH113
            own = python_in(path / ".venv")
            return Environment(own or next(_active_pythons(package), sys.executable), str(checkout))
    python = shutil.which(str(path)) or python_in(path)
    if not python:
        raise StreamcheckError(
            f"{where} is not a virtual environment, interpreter, checkout or version: name one "
            "of those after the @"
        )
    if not _has(python, package):
        raise StreamcheckError(
            f"{package} is not installed in {where}: install it there, or name a release"
        )
    return Environment(python)


def refuse_old_release(engine: str, version: str) -> None:
    """Raise before a release is installed whose parsers could not be replayed."""
    if engine == "vllm" and release_order(version) < _FIRST_VLLM:
        raise StreamcheckError(too_old(version))


def _choose_install(engine: str, version: str, needs_full: bool) -> Install:
    """A small install is quicker to import, but a cached full one saves a download."""
    small, full = Install(engine, version, is_small=True), Install(engine, version)
    if needs_full or engine not in HAVE_SMALL_INSTALLS:
        return full
    return full if full.is_ready and not small.is_ready else small


def _has(python: str, package: str) -> bool:
    try:
        probe = [python, "-c", _HAS_PACKAGE, package]
        done = subprocess.run(probe, stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0


def _active_pythons(package: str) -> Iterator[str]:
    """`uv run` and `pipx` put an environment of their own first, so look further than that."""
    folders = [Path(v) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if (v := os.environ.get(name))]
    if command := shutil.which(package):
        folders.append(Path(command).parent.parent)
    pythons = [*map(python_in, folders), sys.executable, shutil.which("python3")]
    return (python for python in dict.fromkeys(pythons) if python and _has(python, package))


def _active_python(engine: str) -> str:
    package = PACKAGES[engine]
    if python := next(_active_pythons(package), None):
        return python
    raise StreamcheckError(
        f"{package} is not in the active environment: name one with {engine}@VENV, or a release "
        f"to install with {engine}@VERSION"
    )
