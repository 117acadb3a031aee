"""Finds the interpreter that has an engine, installing a release if one is asked for."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple

from streamcheck.engines.specs import PACKAGES, EngineName
from streamcheck.errors import StreamcheckError
from streamcheck.model.wording import shorten
from streamcheck_parsers.drivers.vllm_release import too_old

Progress = Callable[[str], AbstractContextManager[object]]

_VERSION = re.compile(r"v?(\d+)\.(\d+)(\.\d+)*((a|b|rc|\.post|\.dev)\d+)?")
_FIRST_VLLM = (0, 20)
_SIZES = {"vllm": "about 8 GB", "sglang": "about 10 GB", "hf": "about 200 MB"}
_PYTHONS = ">=3.10,<3.14"
_HAS_PACKAGE = (
    "import importlib.util as u, sys; del sys.path[0]; sys.exit(not u.find_spec(sys.argv[1]))"
)


class Environment(NamedTuple):
    python: str
    """A symbolic link is not resolved, since Python finds its virtual environment from it."""
    checkout: str | None = None


def locate(name: EngineName, progress: Progress) -> Environment:
    engine, where = name
    if not where:
        return Environment(_active_python(engine))
    path = Path(os.path.abspath(os.path.expanduser(where)))  # noqa: PTH100, PTH111
    if version := not os.path.exists(path) and _VERSION.fullmatch(where):  # noqa: PTH110
        if engine == "vllm" and (int(version[1]), int(version[2])) < _FIRST_VLLM:
            raise StreamcheckError(too_old(where))
        return Environment(install(engine, where.removeprefix("v"), progress))
    package = PACKAGES[engine]
    for checkout in (path, path / "python", path / "src"):
        if os.path.isfile(checkout / package / "__init__.py"):  # noqa: PTH113
            own = _python_in(path / ".venv")
            return Environment(own or next(_active_pythons(package), sys.executable), str(checkout))
    python = shutil.which(str(path)) or _python_in(path)
    if not python:
        raise StreamcheckError(
            f"{where} is not a virtual environment, interpreter, checkout or version"
        )
    if not _has(python, package):
        raise StreamcheckError(f"{package} is not installed in {where}")
    return Environment(python)


def _python_in(folder: Path) -> str | None:
    # Before Python 3.12, `which` takes only a string on Windows.
    return shutil.which(f"{folder}/bin/python") or shutil.which(f"{folder}/Scripts/python.exe")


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
    pythons = [*map(_python_in, folders), sys.executable, shutil.which("python3")]
    return (python for python in dict.fromkeys(pythons) if python and _has(python, package))


def _active_python(engine: str) -> str:
    package = PACKAGES[engine]
    if python := next(_active_pythons(package), None):
        return python
    raise StreamcheckError(
        f"{package} is not in the active environment: name one with {engine}@VENV, or a release "
        f"to install with {engine}@VERSION"
    )


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get("STREAMCHECK_CACHE") or user_cache_path("streamcheck")).absolute()


def install(engine: str, version: str, progress: Progress) -> str:
    """Return the interpreter of a cached release. An interrupted install is resumed."""
    from uv import find_uv_bin

    package = PACKAGES[engine]
    folder = cache_folder() / f"{package}-{version}"
    ready = folder / "ready"
    if not (ready.exists() and _python_in(folder)):
        with progress(f"installing {package} {version}, {_SIZES[engine]}, once, into {folder}"):
            for arguments in (
                ["venv", "--allow-existing", "--no-project", "--python", _PYTHONS, str(folder)],
                ["pip", "install", "--python", str(folder), f"{package}=={version}"],
            ):
                # Run in the root folder, so that uv ignores the settings of the user's project.
                command = [find_uv_bin(), "--quiet", "--directory", folder.anchor, *arguments]
                done = subprocess.run(
                    command, capture_output=True, encoding="utf-8", errors="replace"
                )
                if done.returncode:
                    reason = shorten(" ".join(done.stderr.split()), 300)
                    raise StreamcheckError(f"cannot install {package} {version}: {reason}")
        ready.touch()
    return _python_in(folder) or ""
