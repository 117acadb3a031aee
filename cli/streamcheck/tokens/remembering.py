"""Keeps what was worked out from a tokenizer's files, since importing transformers takes seconds.

A result is used again for as long as the files, and the code that made it, are unchanged. A model
on the Hub may change without any file here doing so, so its results last only for a day.
"""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from streamcheck.user_cache import CacheEntry, describe_files

_TOKENIZER_FILE = re.compile(r"token|vocab|merges|tekken|template|config\.json|\.(model|gguf)$")
_HUB_SECONDS = 24 * 60 * 60
_Value = TypeVar("_Value")


def remembered(
    what: str,
    location: str,
    code: Iterable[Path],
    value_type: type[_Value],
    make: Callable[[], _Value | None],
) -> _Value | None:
    """Return what `make` gave for the tokenizer in this folder or of this Hub name.

    None is not kept. `code` has the source files on which the result depends.
    """
    entry = CacheEntry("tokenizers", f"{what} {location}", value_type)
    is_local, version = os.path.isdir(location), describe_files(code)  # noqa: PTH112
    before = _state_of_folder(location) if is_local else _revision_on_hub(location)
    if before and (
        value := entry.read(version + before, float("inf") if is_local else _HUB_SECONDS)
    ):
        return value
    value = make()
    state = before if is_local else _revision_on_hub(location)  # It may just have been downloaded.
    if value and state:
        entry.write(version + state, value)
    return value


def _state_of_folder(folder: str) -> str | None:
    with suppress(OSError):
        return describe_files(p for p in Path(folder).iterdir() if _TOKENIZER_FILE.search(p.name))
    return None


def _revision_on_hub(name: str) -> str | None:
    """Return the commit that was last downloaded, without asking the Hub."""
    # The library reads these once, when it is first imported.
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    from huggingface_hub.constants import HF_HUB_CACHE

    with suppress(OSError, ValueError):
        return Path(HF_HUB_CACHE, f"models--{name.replace('/', '--')}", "refs", "main").read_text()
    return None
