"""Installs a release into the cache with uv, either in full or with only what its parsers import.

A small install has the release's own Python files, without its GPU binaries. Of its dependencies it
has those in `_PARSERS_IMPORT`, each at the version that a full install would get. What it leaves
out is listed in a file, from which the worker can tell when a parser needs the full install after
all (`streamcheck_parsers.worker.left_out`).
"""

import json
import re
import shutil
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from streamcheck.engines.cache import Install, Progress, python_in
from streamcheck.engines.specs import PACKAGES
from streamcheck.errors import StreamcheckError
from streamcheck.model.wording import shorten
from streamcheck_parsers.worker.left_out import MANIFEST

_FULL_SIZES = {"vllm": "about 8 GB", "sglang": "about 10 GB", "hf": "about 200 MB"}
_SMALL_SIZE = "about 500 MB"
_PYTHONS = ">=3.10,<3.14"

_PARSERS_IMPORT = {
    "vllm": """
        aiohttp blake3 cachetools cbor2 cloudpickle fastapi filelock gguf ijson jinja2 jsonschema
        lark llguidance mistral-common msgspec numpy openai openai-harmony orjson oss-harmony
        partial-json-parser pillow prometheus-client protobuf psutil py-cpuinfo pybase64 pydantic
        python-json-logger pyzmq regex requests sentencepiece tiktoken tqdm transformers uvicorn
        uvloop xgrammar
    """,
    "sglang": """
        aiohttp fastapi ipython meteorjson mistral-common msgspec numpy openai
        openai-harmony partial-json-parser pillow protobuf psutil pybase64 pydantic pyzmq
        regex requests sentencepiece setproctitle tiktoken tqdm transformers xgrammar
    """,
}
"""The packages that the parsers of any release import, themselves or through the engine.

A release gets those of them that it depends on, and whatever they depend on in turn.
"""
HAVE_SMALL_INSTALLS = tuple(_PARSERS_IMPORT)
_COHERE_PARSERS_IMPORT = "cohere-melody"
"""vLLM does not depend on it, and asks those who serve Cohere's models to install it."""
_NEVER_INSTALLED = ("torch", "triton")
"""xgrammar depends on these, but only to mask logits."""
_KERNEL_SOURCES = (".cu", ".cuh", ".h", ".hpp", ".inl")
_LARGE_FILE_BYTES = 1 << 20


def is_installed(install: Install) -> bool:
    """A small install is out of date if it was made from a shorter list of packages."""
    if not install.is_ready:
        return False
    wanted = _PARSERS_IMPORT[install.engine].split() if install.is_small else []
    return set(wanted) <= set(install.ready_file.read_text().split())


def ensure_installed(install: Install, progress: Progress) -> str:
    """Return the install's interpreter. An interrupted install is resumed."""
    if not is_installed(install):
        with install.locked(progress):
            if not is_installed(install):  # Another process may have held the lock to install it.
                _install(install, progress)
    return python_in(install.folder) or ""


def _install(install: Install, progress: Progress) -> None:
    folder, requirement = install.folder, f"{PACKAGES[install.engine]}=={install.version}"
    what = (
        f"the parsers of {install}, {_SMALL_SIZE}"
        if install.is_small
        else f"{install}, {_FULL_SIZES[install.engine]}"
    )
    with progress(f"installing {what}, once, into {folder}"):
        is_new = not folder.exists()
        try:
            _uv(install, "venv", "--allow-existing", "--no-project", "--python", _PYTHONS, folder)
            if install.is_small:
                _install_small(install, requirement)
            else:
                _uv(install, "pip", "install", "--python", folder, requirement)
        except StreamcheckError:
            if is_new:  # A mistyped version should not stay in the cache.
                shutil.rmtree(folder, ignore_errors=True)
            raise
    install.ready_file.write_text(_PARSERS_IMPORT[install.engine] if install.is_small else "")


def _install_small(install: Install, requirement: str) -> None:
    folder, package = install.folder, PACKAGES[install.engine]
    python = "--python", folder
    wanted, pins, excluded = (folder / f"{name}.txt" for name in ("wanted", "pins", "excluded"))
    # uv's cache would keep the binaries that are deleted here.
    _uv(install, "pip", "install", *python, "--no-deps", "--no-cache", requirement)
    site_packages = next(folder.glob("**/site-packages"))
    _delete_binaries(site_packages / package)
    [release] = metadata.distributions(name=package, path=[str(site_packages)])
    pins.write_text("\n".join(line for line in release.requires or () if "extra ==" not in line))
    # This fails where the GPU packages have no build, and the release's own ranges then stand.
    with suppress(StreamcheckError):
        pins.write_text(_uv(install, "pip", "compile", *python, "--no-annotate", pins))
    versions = _versions(pins.read_text())
    wanted.write_text("\n".join(versions.keys() & _PARSERS_IMPORT[install.engine].split()))
    excluded.write_text("\n".join(_NEVER_INSTALLED))
    _uv(install, "pip", "install", *python, "-r", wanted, "-c", pins, "--excludes", excluded)
    if install.engine == "vllm":
        with suppress(StreamcheckError):  # Only these two parsers fail without it, and say so.
            _uv(install, "pip", "install", *python, "--no-deps", _COHERE_PARSERS_IMPORT)
    installed = _versions(_uv(install, "pip", "freeze", *python))
    left_out = {name: version for name, version in versions.items() if name not in installed}
    manifest = {"engine": install.engine, "version": install.version, "left_out": left_out}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1))


def _versions(requirements: str) -> dict[str, str]:
    """Return each package's name with the version that it is pinned to, or an empty one."""
    found = re.findall(r"^(\w[\w.-]*)(?:\[.*\])?(?:==([\w.+]+))?", requirements, re.MULTILINE)
    return {re.sub(r"[_.]", "-", name).lower(): version for name, version in found}


def _delete_binaries(package: Path) -> None:
    """Some releases have tool parsers that are written in Rust, and that extension stays."""
    for file in list(package.rglob("*")):
        if not file.is_file() or "parser" in file.name:
            continue
        is_program = not file.suffix and file.stat().st_size > _LARGE_FILE_BYTES
        if is_program or file.suffix in (".so", *_KERNEL_SOURCES):
            file.unlink()


def _uv(install: Install, *arguments: str | Path) -> str:
    try:
        return run_uv(*arguments)
    except StreamcheckError as error:
        raise StreamcheckError(
            f"cannot install {install}: {error} Check the version, or install it yourself and "
            f"use {install.engine}@VENV"
        ) from error


def run_uv(*arguments: str | Path, stdin: str = "") -> str:
    """Return what uv prints. If it fails, raise StreamcheckError with its reason."""
    from uv import find_uv_bin

    # Run in the root folder, so that uv ignores the settings of the user's project.
    options = ["--no-progress", "--color", "never", "--directory", Path.cwd().anchor]
    done = subprocess.run(
        [find_uv_bin(), *options, *arguments],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        lines = (line for line in done.stderr.splitlines() if not line.startswith("Using "))
        reason = " ".join(" ".join(lines).split()).removeprefix("error: ")
        raise StreamcheckError(shorten(reason, 300).removesuffix(".") + ".")
    return done.stdout
