"""Finds a model's own output in a text, by the markup of the known families.

The output may be the whole text, a fenced block of a bug report, a record of a log or a string.
A marker that stands like a word in a sentence is only a mention of it.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from streamcheck.detect.markup import without_quoted_markup
from streamcheck.model.inputs import PlainOutput
from streamcheck.sources.pasted.log_lines import is_fence, log_prefix, record_from
from streamcheck.sources.pasted.values import unescape
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.tags import pattern_for_any

_BEFORE_WORD, _AFTER_WORD = frozenset(" \"'“‘([*_`/"), frozenset(" \"'”’)]*_,.:;?!`/")
_LITERAL = re.compile(
    r'''(?<![\w\\])(?:"""((?:[^"]++|"(?!""))*+)"""|(["'`])((?:(?!\2)[^\\\n]|\\.)*+)(?:\2|$))''',
    re.MULTILINE,
)
_CODE_SPAN = re.compile(r"`[^`\n]{1,4000}+`")
_TEMPLATE_OR_GRAMMAR = re.compile(r"\{%-? *(if|for|set) |chat.template|::=|Literal\(|EOG token")


@lru_cache(maxsize=8)
def _markup_pattern(families: FamilyTable) -> re.Pattern[str]:
    starts = (each.start_without_section.prefix for family in families for each in family.calls)
    sections = (each.section_start for family in families for each in family.calls)
    tags = (tag for tag in (*starts, *sections) if tag.startswith("<") and len(tag) > len("<tag>"))
    ambiguous = [marker for family in families for marker in family.ambiguous_markers]
    tags = (tag for tag in tags if not any(marker.startswith(tag) for marker in ambiguous))
    markers = pattern_for_any(tuple(sorted({*families.marker_tokens, *tags})))
    remains = (pattern for family in families for pattern in family.stripped_markup_patterns)
    return re.compile("|".join([markers.pattern, *remains]))


def markup_in(text: str, families: FamilyTable) -> Iterator[re.Match[str]]:
    """Yield the markers in a text, except for those that are only mentioned."""
    for found in _markup_pattern(families).finditer(text):
        before, after = text[found.start() - 1 : found.start()], text[found.end() : found.end() + 1]
        if not (before in _BEFORE_WORD and after in _AFTER_WORD):
            yield found


def has_bare_markup(text: str, families: FamilyTable) -> bool:
    """Say whether the text has markup that is in no string and no code span."""
    return any(markup_in(text, families)) and any(
        markup_in(_CODE_SPAN.sub("``", without_quoted_markup(f" {text}")), families)
    )


def find_plain_outputs(lines: list[str], families: FamilyTable) -> list[PlainOutput]:
    fences = [number for number, line in enumerate(lines) if is_fence(line)]
    edges = [-1, *fences, len(lines)]
    blocks = [range(start + 1, stop) for start, stop in pairwise(edges)]
    prose = "\n".join(lines[number] for block in blocks[::2] for number in block)
    if not fences or has_bare_markup(prose, families):  # Any fences are then the model's own.
        return list(_outputs_in(lines, 0, families))
    outputs = [
        output
        for block in blocks[1::2]
        for output in _outputs_in(lines[block.start : block.stop], block.start, families)
    ]
    return outputs or list(_outputs_in_strings(prose, 0, families))


def _outputs_in(lines: list[str], first_line: int, families: FamilyTable) -> Iterator[PlainOutput]:
    text = "\n".join(lines)
    if not (first_marker := next(markup_in(text, families), None)):
        return
    first_marked = text.count("\n", 0, first_marker.start())
    if any(map(log_prefix, lines[: first_marked + 1])):
        yield from _outputs_in_log(lines, first_line, families)
    elif _TEMPLATE_OR_GRAMMAR.search(text):
        return
    elif not has_bare_markup(text, families):
        yield from _outputs_in_strings(text, first_line, families)
    else:
        is_escaped = "\n" not in text.strip() and ">\\n" in text
        yield PlainOutput(unescape(text) if is_escaped else text, first_line)


def _outputs_in_log(
    lines: list[str], first_line: int, families: FamilyTable
) -> Iterator[PlainOutput]:
    """A log names single markers when it loads a model, so an output needs at least two."""
    number = 0
    while number < len(lines):
        record, span = record_from(lines, number, len(lines))
        record = record[len(log_prefix(record)) :]
        markers = {found[0] for found in markup_in(record, families)}
        if len(markers) > 1 and not _TEMPLATE_OR_GRAMMAR.search(record):
            if has_bare_markup(record, families):
                before = record[: next(markup_in(record, families)).start()]
                is_all_label = before.rstrip().endswith((":", "="))
                start = len(before) if is_all_label else before.find(": ") + 1
                yield PlainOutput(record[start:].lstrip(" "), first_line + number)
            else:
                yield from _outputs_in_strings(record, first_line + number, families)
        number = span.stop


def _outputs_in_strings(text: str, first_line: int, families: FamilyTable) -> Iterator[PlainOutput]:
    for literal in _LITERAL.finditer(text):
        body = literal[1] or literal[3] or ""
        marker = next(markup_in(body, families), None)
        if marker and len(body.strip()) > len(marker[0]) + len("\\n\\n"):
            yield PlainOutput(body if literal[2] == "`" else unescape(body), first_line)
