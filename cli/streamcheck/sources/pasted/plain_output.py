"""Finds a model's own output in a text, by the markup of the known families.

The output may be the whole text, a fenced block of a bug report, a record of a log or a string.
A marker that stands like a word in a sentence is only a mention of it.
"""

import html
import re
from collections.abc import Iterator
from functools import lru_cache

from streamcheck.detect.markup import without_quoted_markup
from streamcheck.model.inputs import PlainOutput
from streamcheck.sources.pasted.log_lines import fenced_blocks, log_prefix, record_from
from streamcheck.sources.pasted.values import unescape
from streamcheck.sources.prompts import split_off_prompt
from streamcheck_parsers.family_table import FamilyTable
from streamcheck_parsers.tags import pattern_for_any

_BEFORE_WORD, _AFTER_WORD = frozenset(" \"'“‘([*_`/"), frozenset(" \"'”’)]*_,.:;?!`/")
_LITERAL = re.compile(
    r'''(?<![\w\\])(?:"""((?:[^"]++|"(?!""))*+)"""|(["'`])((?:(?!\2)[^\\\n]|\\.)*+)(?:\2|$))''',
    re.MULTILINE,
)
_CODE_SPAN = re.compile(r"`[^`\n]{1,4000}+`")
_TEMPLATE_OR_GRAMMAR = re.compile(
    r"\{%-? *(if|for|set) |\{\{-? *(if|range) |chat.template|::=|Literal\(|EOG token"
)
_SOURCE_CODE = re.compile(r"(?m)^ *+(?:import \w|from [\w.]++ import |(?:const )?\w++ = |def \w)")
_COMMAND = re.compile(r"\s*+(?:\$ |>>> |curl )")
_MARKDOWN_ESCAPE = re.compile(r"\\([<>|_\[\]])")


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
    if outputs := _find_outputs(lines, families):
        return outputs
    # A web page shows `<think>` only as `&lt;think&gt;`, and Markdown only as `\<think\>`.
    restored = [
        _MARKDOWN_ESCAPE.sub(r"\1", html.unescape(line) if "&lt;" in line else line)
        for line in lines
    ]
    is_escaped = restored != lines and has_bare_markup("\n".join(restored), families)
    return _find_outputs(restored, families) if is_escaped else []


def find_plain_outputs_beside(
    lines: list[str], left: list[str], families: FamilyTable
) -> Iterator[PlainOutput]:
    """Find the outputs that have a code block to themselves, in a text with other evidence.

    `left` is `lines` with those of the other evidence emptied.
    """
    for block in fenced_blocks(lines)[1::2]:
        own = lines[block.start : block.stop]
        text = "\n".join(own)
        is_free = own == left[block.start : block.stop] and not _SOURCE_CODE.search(text)
        if is_free and has_bare_markup(text, families):
            outputs = _outputs_in(own, block.start, families)
            yield from (each for each in outputs if not _is_only_prompt(each, families))


def _is_only_prompt(output: PlainOutput, families: FamilyTable) -> bool:
    return not split_off_prompt(output.text.strip(), families)[1].strip()


def _find_outputs(lines: list[str], families: FamilyTable) -> list[PlainOutput]:
    blocks = fenced_blocks(lines)
    prose = "\n".join(lines[number] for block in blocks[::2] for number in block)
    if len(blocks) == 1 or has_bare_markup(prose, families):  # Any fences are the model's own.
        # But a block with a chat template is the reporter's, and so is all that follows it.
        templates = (block.start - 1 for block in blocks[1::2] if _is_template(lines, block))
        return list(_outputs_in(lines[: next(templates, None)], 0, families))
    outputs = [
        output
        for block in blocks[1::2]
        for output in _outputs_in(lines[block.start : block.stop], block.start, families)
    ]
    # A prompt is refused only if there is nothing else to check.
    outputs = [each for each in outputs if not _is_only_prompt(each, families)] or outputs
    return outputs or [
        output
        for block in blocks[::2]
        for output in _outputs_in_strings(
            "\n".join(lines[block.start : block.stop]), block.start, families
        )
    ]


def _is_template(lines: list[str], block: range) -> bool:
    return any(map(_TEMPLATE_OR_GRAMMAR.search, lines[block.start : block.stop]))


def _outputs_in(lines: list[str], first_line: int, families: FamilyTable) -> Iterator[PlainOutput]:
    command_length = _length_of_command(lines)
    lines, first_line = lines[command_length:], first_line + command_length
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
        span = range(first_line, first_line + len(lines))
        yield PlainOutput(unescape(text) if is_escaped else text, span)


def _length_of_command(lines: list[str]) -> int:
    """Count the lines of the shell commands that a terminal shows before their output."""
    is_continued = is_in_body = False
    for number, line in enumerate(lines):
        if not (is_continued or is_in_body or _COMMAND.match(line) or not line.strip()):
            return number
        is_in_body ^= line.count("'") % 2 == 1 and (is_in_body or "'{" in line)
        is_continued = line.rstrip().endswith("\\")
    return 0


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
                in_file = range(first_line + span.start, first_line + span.stop)
                start = len(before) if is_all_label else before.find(": ") + 1
                yield PlainOutput(record[start:].lstrip(" "), in_file)
            else:
                yield from _outputs_in_strings(record, first_line + number, families)
        number = span.stop


def _outputs_in_strings(text: str, first_line: int, families: FamilyTable) -> Iterator[PlainOutput]:
    line, counted = first_line, 0
    for literal in _LITERAL.finditer(text):
        line, counted = line + text.count("\n", counted, literal.start()), literal.start()
        body = literal[1] or literal[3] or ""
        marker = next(markup_in(body, families), None)
        if marker and len(body.strip()) > len(marker[0]) + len("\\n\\n"):
            span = range(line, line + literal[0].count("\n") + 1)
            yield PlainOutput(body if literal[2] == "`" else unescape(body), span)
