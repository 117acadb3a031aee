"""Writes the list of built-in families in families.md. `docs.generate` calls it."""

import re
from pathlib import Path

from streamcheck.families import builtin_families
from streamcheck_parsers.formats import CallFormat, ReasoningFormat

HEADER = "| Family | Models | Reasoning parsers | Tool parsers |\n|---|---|---|---|\n"


def _names(formats: tuple[ReasoningFormat, ...] | tuple[CallFormat, ...]) -> str:
    names = dict.fromkeys(name for each in formats for name in each.names)
    return ", ".join(f"`{name}`" for name in names) or "–"


def families_page() -> str:
    rows = "".join(
        f"| `{each.name}` | {each.title} | {_names(each.reasoning)} | {_names(each.calls)} |\n"
        for each in builtin_families()
    )
    page = Path(__file__).with_name("families.md").read_text(encoding="utf-8")
    return re.sub(r"(?m)^\| Family \|.*\n(\|.*\n)*", lambda _: HEADER + rows, page)
