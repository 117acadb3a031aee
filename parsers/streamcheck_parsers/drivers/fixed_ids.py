"""Finds the token IDs that a parser has written into its source, as Hunyuan's has.

Such a parser never asks its tokenizer for its markers. Given other IDs than its model's, it would
run without an error, find no marker, and seem to be broken.
"""

import ast
import inspect
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_NAME_OF_IDS = re.compile(r"(^|_)ids?(_|$)", re.IGNORECASE)
_SMALLEST_MARKER_ID = 256
"""A smaller number is more likely to be a counter or a placeholder."""


@cache
def fixed_token_ids(parser_class: type) -> list[frozenset[int]]:
    """Return each number, or list of numbers, that the class's file assigns to a name of IDs."""
    file = inspect.getsourcefile(parser_class)
    return list(_assigned_ids(ast.parse(Path(file).read_bytes()))) if file else []


def _assigned_ids(tree: ast.AST) -> Iterator[frozenset[int]]:
    for node in ast.walk(tree):
        match node:
            case ast.Assign(targets=[target], value=value) | ast.AnnAssign(target, _, value):
                items = value.elts if isinstance(value, ast.List | ast.Tuple) else [value]
                constants = (each.value for each in items if isinstance(each, ast.Constant))
                ids = frozenset(each for each in constants if isinstance(each, int))
                is_marker = max(ids, default=0) >= _SMALLEST_MARKER_ID
                if is_marker and _NAME_OF_IDS.search(ast.unparse(target).rpartition(".")[2]):
                    yield ids
