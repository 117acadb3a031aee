"""Reads the built-in families, which every command needs before it can start."""

import marshal
import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from streamcheck.families.definition import Definition, inherit, to_family
from streamcheck_parsers.family_table import FamilyTable

FOLDER = Path(__file__).with_name("builtin")
_CACHE = Path(__file__).with_name("__pycache__") / f"builtin.{marshal.version}.marshal"
MOST_USED = (
    *("qwen3", "deepseek_r1", "deepseek_v3", "deepseek_v31", "deepseek_v32", "deepseek_v4"),
    *("deepseek_v41", "glm45", "glm47", "kimi_k2", "kimi_k3", "minimax_m2", "gemma4"),
    *("openai_gptoss", "mistral_list", "mistral", "llama3_json", "llama4_pythonic"),
)
"""These come first, and so win if several families fit a reply. The rest follow by name."""


@cache
def builtin_families() -> FamilyTable:
    members = tuple(to_family(each) for each in builtin_definitions().values())
    return FamilyTable(members, fallback=members[0])


@cache
def builtin_definitions() -> dict[str, Definition]:
    """Return each family's definition by its name, with what it inherits filled in."""
    written = _parsed_files()

    def complete(name: str) -> Definition:
        own = {"name": name, **written[name]}
        return inherit(own, complete(own["based_on"])) if "based_on" in own else own

    return {name: complete(name) for name in dict.fromkeys([*MOST_USED, *sorted(written)])}


def _parsed_files() -> dict[str, Definition]:
    """Parsing the TOML would add a tenth to the start-up time, so it is cached like bytecode."""
    files = [entry for entry in os.scandir(FOLDER) if entry.name.endswith(".toml")]
    stamp = {entry.name: (entry.stat().st_mtime_ns, entry.stat().st_size) for entry in files}
    with suppress(OSError, EOFError, ValueError):
        cached_stamp, cached = marshal.loads(_CACHE.read_bytes())
        if cached_stamp == stamp:
            return dict(cached)
    import tomllib

    parsed = {path.stem: tomllib.loads(path.read_text("utf-8")) for path in map(Path, files)}
    with suppress(OSError):  # The package may be installed read-only.
        unfinished = _CACHE.with_suffix(f".{os.getpid()}")
        unfinished.write_bytes(marshal.dumps((stamp, parsed)))
        unfinished.replace(_CACHE)
    return parsed
