"""Templates for markup. One template serves both to write the markup and to recognise it.

A template is the markup as the chat template writes it, with fields in the style of `str.format`:

- `{name}` matches a tool's name, `{id}` a call's ID, and `{key}` the key of an argument.
- `{anything}` matches any short run of text on one line.
- `{optional:text}` matches `text` or nothing.
- Any other field, such as `{index}` or `{word}`, matches one word.
- `{field:default}` is written as `default` when the field has no value.
- `{{` is a literal brace.

Models do not copy their templates exactly, so matching is lenient. Whitespace is optional and may
stand around any marker, and a double quote may be single or missing.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from string import Formatter

# A partly generated tag is matched again at every step. Each repetition has an upper bound, so that
# the total time stays linear in the length of the reply.
_SPACE = r"\s{0,200}"
_WORD = r"[\w-]{1,64}"
_FIELD_PATTERNS = {
    "id": r"[\w.:-]{1,128}",
    "key": r"""[^<>"\n]{1,256}?""",
    "anything": ".{0,200}?",
}
_KEY_WITHOUT_SPACE = r"""[^<>"\s]{1,256}"""
_NOT_IN_NAME = r"""\s<>\[\]{}()"'`=,;"""
_PUNCTUATION_OF_NAMES = (".", ":", "-", "/")
MARKER_SHAPES = (
    r"\]<\]\w+\[>\[|<<[/\w]+>>|<[^<>{}]+>|\[\[[/\w]+\]\]"
    r"|\[/?[A-Z_]+\]|\[/?[a-z_]+\]|\[\|[/\w]+\|\]"
    r"|@@[/\w]+@@|##[/\w]+##|%%[/\w]+%%|\$\$[/\w]+\$\$"
    r"|◁[^▷{}]+▷|⟦[^⟧{}]+⟧|«[^»{}]+»|【[^】{}]+】|⟨[^⟩{}]+⟩"
)
"""A regular expression for a whole marker, such as `<think>`, `[ARGS]` or `◁think▷`."""
_MARKER = re.compile(MARKER_SHAPES + r"|<(?!/\{)[^<>{}]+?(?=\"?\{)")
"""A marker in a template. That includes the `<function=` of `<function={name}>`."""
_MARKER_OR_CHARACTER = re.compile(rf"(?P<marker>{_MARKER.pattern})|\s+|.", re.DOTALL)
_WORD_THEN_SPACE = re.compile(r"\s*\w+\s+")


class Tag:
    """A stretch of markup to recognise, such as `</think>` or `<tool_call> <function={name}>`.

    A streaming parser needs three answers at a position in its text. If `pattern` matches, the tag
    is there. If only `partial_pattern` does, more text is needed. Otherwise the tag is not there.
    """

    def __init__(self, template: str, followed_by: Sequence[str] = ()) -> None:
        """If `followed_by` has templates, one of them must come next. It is not consumed."""
        self.template = template.strip()
        self._followed_by = followed_by
        self._is_word = bool(_WORD_THEN_SPACE.fullmatch(template))
        """It is only a word, which must not match the beginning of a longer one."""

    def __repr__(self) -> str:
        return f"Tag({self.template!r})"

    @cached_property
    def prefix(self) -> str:
        """The fixed text that the tag starts with, up to the first whitespace, quote or field."""
        return _prefix_of(self.template)

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """Matches the complete tag, with a named group for each field."""
        next_text = "|".join("".join(_atoms(each, capture=False)) for each in self._followed_by)
        lookahead = f"(?={_SPACE}(?:{next_text}))" if next_text else r"(?=\s)" * self._is_word
        return re.compile("".join(_atoms(self.template, self._next_characters)) + lookahead)

    @cached_property
    def partial_pattern(self) -> re.Pattern[str]:
        """Matches if all the remaining text could be the beginning of the tag, as `</thi` could."""
        next_text = "|".join(map(_partial_regex, self._followed_by))
        after = f"{_SPACE}(?:{next_text})" if next_text else ""
        return re.compile(_partial_regex(self.template, self._next_characters) + after + r"\Z")

    @property
    def _next_characters(self) -> str:
        return "".join(_prefix_of(each.lstrip())[:1] for each in self._followed_by)


def _prefix_of(template: str) -> str:
    literal = next(_parts(template), ("",))[0]
    return re.split(r'\s|"|(?<=\{)', literal, maxsplit=1)[0]


def _parts(template: str) -> Iterator[tuple[str, str | None, str]]:
    """Yield each stretch of fixed text, with the field that follows it and that field's default."""
    text = ""
    for literal, field, default, _ in Formatter().parse(template):
        text += literal  # `parse` also ends a stretch at each escaped brace.
        if field is not None:
            yield text, field, default or ""
            text = ""
    if text:
        yield text, None, ""


def _partial_regex(template: str, next_characters: str = "") -> str:
    """Return a regular expression for the template in which the text may end before any atom."""
    atoms = _atoms(template, next_characters, capture=False, partial=True)
    return "".join(rf"(?:{atom}|\Z)" for atom in atoms)


def _atoms(
    template: str, next_characters: str = "", *, capture: bool = True, partial: bool = False
) -> list[str]:
    """Translate a template into atoms: a regular expression for each character, space or field.

    One of the `next_characters` follows the template.
    """
    atoms: list[str] = []
    parts = list(_parts(template))
    for n, (literal, field, default) in enumerate(parts, 1):
        for atom in _literal_atoms(literal):
            is_redundant_space = atom == _SPACE and (not atoms or atoms[-1] == _SPACE)
            if not is_redundant_space:
                atoms.append(atom)
        if field == "optional":
            atoms.append(f"(?:{_partial_regex(default) if partial else re.escape(default)})?")
        elif field:
            pattern = _FIELD_PATTERNS.get(field, _WORD)
            if field == "name":
                pattern = _name_pattern(parts[n][0][:1] if parts[n:] else next_characters)
            ends_at_space = field == "key" and not parts[n:]  # As in `--{key} {value}`.
            if ends_at_space:
                pattern = _KEY_WITHOUT_SPACE
            # Some formats write a call's name twice. The last one counts.
            is_last = all(later != field for _, later, _ in parts[n:])
            atoms.append(f"(?P<{field}>{pattern})" if capture and is_last else pattern)
            atoms += [r"(?=\s)"] * ends_at_space
    return atoms[:-1] if atoms and atoms[-1] == _SPACE else atoms


def _name_pattern(next_characters: str) -> str:
    """Match a name up to the first place where what follows it fits, however much text has come."""
    ends = [c for c in next_characters if not (c.isalnum() or c in _PUNCTUATION_OF_NAMES)]
    is_lazy = any(c in _PUNCTUATION_OF_NAMES for c in next_characters)
    return f"[^{_NOT_IN_NAME}{re.escape(''.join(sorted(set(ends))))}]{{1,256}}" + "?" * is_lazy


def _literal_atoms(literal: str) -> Iterator[str]:
    for found in _MARKER_OR_CHARACTER.finditer(literal):
        if marker := found["marker"]:
            yield from (_SPACE, *(_SPACE if c == " " else re.escape(c) for c in marker), _SPACE)
        elif found[0].isspace():
            yield _SPACE
        elif found[0] in "[,{":
            yield from (re.escape(found[0]), _SPACE)
        else:
            yield "[\"']?" if found[0] == '"' else re.escape(found[0])


def fill_template(template: str, **values: object) -> str:
    """Write the markup. A field with no value gets its default, or else is left empty."""
    return "".join(
        literal + (str(values.get(field, default)) if field else "")
        for literal, field, default, _ in Formatter().parse(template)
    )


def fields_in(template: str) -> list[str]:
    """Return the name of each field. Raises ValueError if the braces do not match."""
    return [field for _, field, _ in _parts(template) if field is not None]


def as_template(text: str) -> str:
    """Return the template for exactly this text."""
    return text.replace("{", "{{").replace("}", "}}")


def markers_in(templates: Iterable[str]) -> tuple[str, ...]:
    """Return the distinct markers that the templates contain, in order."""
    return tuple(dict.fromkeys(m for template in templates for m in _MARKER.findall(template)))


def is_only_words(template: str) -> bool:
    """Markup such as `Answer:` could be text anywhere, so it counts only where it is expected."""
    return template[:1].isalnum() and not _MARKER.search(template)


def whole_markers_in(templates: Iterable[str]) -> tuple[str, ...]:
    """Return only the markers that could each be one token: `<think>`, but not `<function=`."""
    return tuple(marker for marker in markers_in(templates) if _MARKER.fullmatch(marker))


@cache
def pattern_for_any(strings: tuple[str, ...], *, partial: bool = False) -> re.Pattern[str]:
    """Return a pattern that matches any of the strings exactly, preferring the longest.

    With `partial`, it also matches the beginning of one of them at the very end of the text.
    """
    choices = [re.escape(string) for string in sorted(strings, key=len, reverse=True) if string]
    if partial:
        beginnings = {string[:n] for string in strings for n in range(1, len(string))}
        choices += [rf"{re.escape(beginning)}\Z" for beginning in sorted(beginnings)]
    return re.compile("|".join(choices) or "(?!)")  # `(?!)` never matches.
