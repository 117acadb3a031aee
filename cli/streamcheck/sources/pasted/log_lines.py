"""Recognises the lines of a log, to tell where one record's text ends."""

import re
from collections.abc import Sequence
from itertools import pairwise

_LOG_PREFIX = re.compile(
    r"""[>\ \t]*+(?:\(\w++\ pid=\d++\)\ |\[\d++\]\ |[\w.-]++\ ++\|\ )?(?:  # A process, a container
      (?:DEBUG|INFO|WARN(?:ING)?|ERROR)\b:?(?:\ [\d:. -]++\[[^\]]{1,100}+\]\ ?)?   # vLLM
    | (?:time=|\[)?"?\d{4}[-/]\d\d[-/]\d\d[T\ ]\d\d:\d\d:\d\d\S*+\ ?
    | \d++\.\d\d\.\d{3}\.\d{3}\ [A-Z]\ | (?:srv|slot|que|res)\ ++\w++(?:\(\))?:\    # llama.cpp
    | \[?\w++\.py:\d++\]\                        # vLLM's, if the start of each line was left out
    | \[GIN\]\ | Traceback\ \(most
    )""",
    re.VERBOSE,
)
_FENCE = re.compile(r"[>\s]*+```")


def log_prefix(line: str) -> str:
    found = _LOG_PREFIX.match(line)
    return found[0] if found else ""


def is_fence(line: str) -> bool:
    return bool(_FENCE.match(line))


def fenced_blocks(lines: Sequence[str]) -> list[range]:
    """Return the lines before, between and after the fences. Every second range is a code block."""
    fences = [number for number, line in enumerate(lines) if "```" in line and is_fence(line)]
    return [range(start + 1, stop) for start, stop in pairwise([-1, *fences, len(lines)])]


def record_from(lines: list[str], first: int, stop: int) -> tuple[str, range]:
    """Return the text from a line up to the next record or fence, or else up to the line `stop`.

    vLLM repeats its prefix on each line of a record, so a line with the very same prefix goes on.
    """
    prefix, texts = log_prefix(lines[first]), [lines[first]]
    is_repeated = prefix.rstrip().endswith("]")
    for number in range(first + 1, stop):
        line = lines[number]
        if is_repeated and line.startswith(prefix.rstrip()):
            texts.append(line[len(prefix) :])
        elif log_prefix(line) or is_fence(line):
            break
        else:
            texts.append(line)
    return "\n".join(texts), range(first, first + len(texts))
