"""Reads and writes the text of a family file."""

import json
import re
import tomllib
from collections.abc import Iterator, Sequence

from streamcheck.errors import StreamcheckError
from streamcheck.families.definition import to_definition
from streamcheck.families.validation import DefinitionError, KeyPath, checked_family
from streamcheck.model.wording import visible
from streamcheck_parsers.family import Family

_LINE_LENGTH = 100
_TABLE_HEADER = re.compile(r"\s*\[\[?\s*([\w.]+)\s*\]\]?\s*(?:#.*)?")
_POSITION = re.compile(r" \(at (?:line (\d+), column \d+|end of document)\)")


def read_family_file(text: str, source: str, default_name: str) -> Family:
    """Raises StreamcheckError with the line of the first mistake, and the reason."""
    lines = text.replace("\r\n", "\n").replace("\r", "\n").rstrip().split("\n")
    try:
        definition = tomllib.loads("\n".join(lines))
    except tomllib.TOMLDecodeError as error:
        found = _POSITION.search(str(error))
        line = found[1] if found and found[1] else len(lines)
        reason = _POSITION.sub("", str(error))
        raise StreamcheckError(f"{source}, line {line}: not valid TOML: {reason}") from error
    except (RecursionError, ValueError) as error:
        raise StreamcheckError(f"{source}: a value is too long or nested too deeply") from error
    if not definition:
        raise StreamcheckError(
            f"{source}: it is empty: `streamcheck learn -o` writes a family file"
        )
    try:
        return checked_family({"name": default_name, **definition})
    except DefinitionError as error:
        raise StreamcheckError(f"{source}, line {_line_of(error.path, lines)}: {error}") from error


def _line_of(path: KeyPath, lines: Sequence[str]) -> int:
    """Return the line of the value, or else that of the nearest table around it."""
    best_depth, best_line = 0, 1
    table: KeyPath = ()
    counts: dict[str, int] = {}
    for number, line in enumerate(lines, 1):
        if header := _TABLE_HEADER.fullmatch(line):
            first, *rest = header[1].split(".")
            counts[first] = counts.get(first, 0) + (not rest)
            index = [counts[first] - 1] if first in ("reasoning", "calls") else []
            here = table = (first, *index, *rest)
        elif "=" in line:
            here = (*table, *(key.strip(" \t\"'") for key in line.partition("=")[0].split(".")))
        else:
            continue
        depth = min(len(here), len(path))
        if here[:depth] == path[:depth] and depth > best_depth:
            best_depth, best_line = depth, number
    return best_line


def write_family_file(family: Family, comment: str = "") -> str:
    lines = [f"# {visible(line)}".rstrip() for line in comment.splitlines()]
    lines += [""] if comment else []
    for key, value in to_definition(family).items():
        if isinstance(value, dict):
            lines += ["", f"[{key}]", *_assignments(value)]
        elif key in ("reasoning", "calls"):
            for table in value:
                lines += ["", f"[[{key}]]", *_assignments(table)]
        else:
            lines += _assignments({key: value})
    return "\n".join(lines) + "\n"


def _assignments(table: dict[str, object]) -> Iterator[str]:
    for key, value in table.items():
        line = f"{key} = {_toml(value)}"
        if len(line) > _LINE_LENGTH and isinstance(value, list):
            yield from (f"{key} = [", *(f"    {_toml(item)}," for item in value), "]")
        else:
            yield line


def _toml(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if isinstance(value, dict):
        keys = (key if re.fullmatch(r"[\w-]+", key, re.ASCII) else _toml(key) for key in value)
        pairs = (f"{key} = {_toml(item)}" for key, item in zip(keys, value.values(), strict=True))
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, str) and {*'"\\'} & {*value} and value.isprintable() and "'" not in value:
        return f"'{value}'"
    # JSON's strings, integers and booleans are valid TOML, except for an unescaped DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
