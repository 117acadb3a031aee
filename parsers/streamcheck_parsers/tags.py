"""Markup as a template, which both writes it and reads it, whole or cut short.

A template is spelled as the chat template spells it, with `{field}` for what varies and
`{field:example}` for what to write where nothing is given. `{maybe:text}` may be left out. In
reading, whitespace and the quotes around a field are optional.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from string import Formatter

# All is bounded, so that reading a tag again at every step stays linear.
_SPACE = r"\s{0,200}"
_WORD = r"[\w-]{1,64}"
_FIELDS = {
    "name": r"""[^\s<>\[\]{}()"'`=,;]{1,256}""",
    "key": r"""[^<>"\n]{1,256}?""",
    "rest": ".{0,200}?",
}
_MARKER = re.compile(r"<[^<>{}]+>|<[^<>{}]+?(?=\"?\{)|\[/?[A-Z_]+\]")
_PARTS = re.compile(rf"({_MARKER.pattern})|\s+|.", re.DOTALL)


class Tag:
    def __init__(self, template: str, follows: Sequence[str] = ()) -> None:
        """`follows` has the templates of which one must come next, though it is not read."""
        self.template = template.strip()
        self._follows = follows

    def __repr__(self) -> str:
        return f"Tag({self.template!r})"

    @cached_property
    def lead(self) -> str:
        """The text that it always starts with."""
        return re.split(r'[\s{]|"\{', self.template, maxsplit=1)[0]

    @cached_property
    def whole(self) -> re.Pattern[str]:
        ahead = "|".join("".join(_atoms(each, named=False)) for each in self._follows)
        return re.compile("".join(_atoms(self.template)) + (ahead and f"(?={_SPACE}(?:{ahead}))"))

    @cached_property
    def cut(self) -> re.Pattern[str]:
        """Matches where the text ends before the tag does."""
        ahead = "|".join(map(_or_end, self._follows))
        return re.compile(_or_end(self.template) + (ahead and f"{_SPACE}(?:{ahead})") + r"\Z")


def _or_end(template: str) -> str:
    return "".join(rf"(?:{atom}|\Z)" for atom in _atoms(template, named=False, cut=True))


def _atoms(template: str, *, named: bool = True, cut: bool = False) -> list[str]:
    atoms: list[str] = []
    for literal, field, example, _ in Formatter().parse(template):
        for atom in _literal_atoms(literal):
            if atom != _SPACE or atoms[-1:] not in ([], [_SPACE]):
                atoms.append(atom)
        if field == "maybe":
            atoms.append(f"(?:{_or_end(example or '') if cut else re.escape(example or '')})?")
        elif field:
            pattern = _FIELDS.get(field, _WORD)
            atoms.append(f"(?P<{field}>{pattern})" if named else pattern)
    return atoms[:-1] if atoms[-1:] == [_SPACE] else atoms


def _literal_atoms(literal: str) -> Iterator[str]:
    for found in _PARTS.finditer(literal):
        if found[1]:
            yield from (_SPACE, *(_SPACE if c == " " else re.escape(c) for c in found[1]), _SPACE)
        elif found[0].isspace():
            yield _SPACE
        elif found[0] in "[,":
            yield from (re.escape(found[0]), _SPACE)
        else:
            yield "[\"']?" if found[0] == '"' else re.escape(found[0])


def write(template: str, **values: object) -> str:
    return "".join(
        literal + (str(values.get(field, example)) if field else "")
        for literal, field, example, _ in Formatter().parse(template)
    )


def markers_in(templates: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(m for template in templates for m in _MARKER.findall(template)))


@cache
def finder(markers: tuple[str, ...], *, cut: bool = False) -> re.Pattern[str]:
    """Match the longest marker and, under `cut`, the start of one at the end of the text."""
    options = [re.escape(marker) for marker in sorted(markers, key=len, reverse=True) if marker]
    starts = {marker[:n] for marker in markers for n in range(1, len(marker)) if cut}
    options += [rf"{re.escape(start)}\Z" for start in sorted(starts)]
    return re.compile("|".join(options) or "(?!)")
