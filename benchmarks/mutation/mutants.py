"""Makes every copy of a parser's source that differs from it in one small way."""

import ast
from collections.abc import Iterator
from copy import deepcopy
from typing import NamedTuple

_OTHER_COMPARISON: dict[type[ast.cmpop], type[ast.cmpop]] = {
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
}
_OTHER_METHOD = {"find": "rfind", "index": "rindex", "rindex": "index", "match": "search"}
_STRIPS = ("strip", "lstrip", "rstrip")
_MOST_TURNS = 1000


class Mutant(NamedTuple):
    description: str
    source: str


def mutants_of(source: str) -> list[Mutant]:
    """The first has no mutation. Logging, error messages and annotations are left alone."""
    tree = ast.parse(source)
    mutants = [Mutant("no mutation", _source_of(tree))]
    for index, node in enumerate(_mutable_nodes(tree)):
        for replacement in _replacements(node):
            copy = deepcopy(tree)
            target = list(_mutable_nodes(copy))[index]
            _Replacer(target, replacement).visit(copy)
            old, new = (ast.unparse(each).partition("\n")[0][:60] for each in (node, replacement))
            mutants.append(Mutant(f"line {node.lineno}, {old} → {new}", _source_of(copy)))
    return list({each.source: each for each in reversed(mutants)}.values())[::-1]


def _mutable_nodes(parent: ast.AST, in_class: bool = False) -> Iterator[ast.expr | ast.stmt]:
    for name, value in ast.iter_fields(parent):
        if name in ("annotation", "returns", "decorator_list"):
            continue
        for node in value if isinstance(value, list) else [value]:
            if not isinstance(node, ast.AST) or _has_no_effect_on_result(node):
                continue
            if in_class and isinstance(node, ast.expr | ast.stmt):
                yield node
            yield from _mutable_nodes(node, in_class or isinstance(node, ast.ClassDef))


def _has_no_effect_on_result(node: ast.AST) -> bool:
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant) or ast.unparse(node).startswith("logger.")
    return isinstance(node, ast.Raise)


def _replacements(node: ast.expr | ast.stmt) -> Iterator[ast.expr | ast.stmt]:
    match node:
        case ast.Compare(left, [operator], right):
            yield ast.Compare(left, [_OTHER_COMPARISON[type(operator)]()], right)
        case ast.BoolOp(operator, values):
            yield ast.BoolOp(ast.Or() if isinstance(operator, ast.And) else ast.And(), values)
        case ast.BinOp(left, ast.Add() | ast.Sub() as operator, right):
            yield ast.BinOp(left, ast.Sub() if isinstance(operator, ast.Add) else ast.Add(), right)
        case ast.UnaryOp(ast.Not(), operand):
            yield operand
        case ast.Constant(bool() as value):
            yield ast.Constant(not value)
        case ast.Constant(int() as value):
            yield ast.Constant(value + 1)
        case ast.Constant(str() as value):
            yield from _other_patterns(value)
        case ast.Call(ast.Attribute(owner, method), []) if method in _STRIPS:
            yield owner
        case ast.Call(ast.Attribute(owner, method), arguments) if method in _OTHER_METHOD:
            yield ast.Call(ast.Attribute(owner, _OTHER_METHOD[method]), arguments, [])
        case ast.If(ast.Name() | ast.Call() as test, body, otherwise):
            yield ast.If(ast.UnaryOp(ast.Not(), test), body, otherwise)
        case ast.Assign([ast.Attribute() | ast.Subscript()]) | ast.AugAssign() | ast.Expr():
            yield ast.Pass()
        case ast.Break():
            yield ast.Continue()
        case ast.Return(value) if value and ast.unparse(value) != "None":
            yield ast.Return(None)


def _other_patterns(text: str) -> Iterator[ast.Constant]:
    """In a regular expression, make a match greedy, stop it at a newline, or allow no space."""
    for old, new in (("*?", "*"), (r"[\s\S]", "."), (r"\s*", "")):
        starts = (at for at in range(len(text)) if text.startswith(old, at))
        yield from (ast.Constant(text[:at] + new + text[at + len(old) :]) for at in starts)


class _Replacer(ast.NodeTransformer):
    def __init__(self, target: ast.AST, replacement: ast.AST) -> None:
        self._target, self._replacement = target, replacement

    def visit(self, node: ast.AST) -> ast.AST:
        return self._replacement if node is self._target else self.generic_visit(node)


def _source_of(tree: ast.AST) -> str:
    """An endless loop is cut short, since a hang would cost the time to import the engine again."""
    return ast.unparse(tree).replace("while True:", f"for _ in range({_MOST_TURNS}):")
