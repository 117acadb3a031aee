"""Saves a fifth of the time that an engine takes to import from a small install.

To learn which names it exports, transformers reads the source of all its models, and it does so
twice in every process. Nobody edits a small install, so the result is kept in a file there. If a
release of transformers works differently, nothing is kept and it is imported as usual.
"""

import marshal
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

_MODULE, _SCAN = "transformers.utils.import_utils", "create_import_structure_from_path"


class IndexCache:
    """An import hook. It replaces the scan as soon as transformers has defined it."""

    def find_spec(self, name: str, path: Sequence[str] | None, *_: object) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _MODULE else None
        if spec and spec.loader:
            run = partial(_run_and_replace_scan, spec.loader.exec_module)
            spec.loader.exec_module = run  # type: ignore[method-assign]
        return spec


def _run_and_replace_scan(run: Callable[[ModuleType], None], module: ModuleType) -> None:
    run(module)
    models = Path(module.__file__ or "").parents[1] / "models"
    if hasattr(module, _SCAN) and models.is_relative_to(sys.prefix):
        setattr(module, _SCAN, partial(_scan_with_cache, getattr(module, _SCAN), models))


def _scan_with_cache(scan: Callable[[Any], object], models: Path, path: Any) -> object:
    if Path(path) not in (models, models / "__init__.py"):
        return scan(path)
    # Installing another release of transformers changes this time.
    installed = Path(models, "__init__.py").stat().st_mtime_ns
    saved = Path(sys.prefix, f"transformers-index.{installed}.marshal")
    with suppress(OSError, EOFError, ValueError):
        return marshal.loads(saved.read_bytes())
    index: Any = scan(path)
    with suppress(OSError, ValueError):
        unfinished = saved.with_suffix(f".{os.getpid()}")
        unfinished.write_bytes(marshal.dumps(index))
        unfinished.replace(saved)
    return index
