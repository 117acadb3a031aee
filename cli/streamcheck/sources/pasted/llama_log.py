"""Reads the tokens in the verbose log of llama.cpp's server (`llama-server --verbose`).

    slot process_toke: id 3 | task 24 | n_decoded = 1, n_remaining = 59, next token: 2 '<think>'

The log's chunks, requests and replies are JSON, and are found like any others. Its tokens say what
the model generated for them. No line links a task to a reply, so they are paired by their order,
which is certain only for a task that did not run at the same time as another.
"""

import re
from bisect import bisect_right
from dataclasses import dataclass, field

from msgspec.structs import replace

from streamcheck.model.inputs import PlainOutput
from streamcheck.model.stream import LoggedOutput
from streamcheck.sources.pasted.grouping import Found
from streamcheck.sources.pasted.log_lines import log_prefix
from streamcheck.sources.pasted.values import to_bytes

_TASK_LINE = re.compile(
    r"\| task (?P<task>\d{1,12}) \| (?:(?P<end>stopped by EOS)|(?P<release>stop processing)"
    r"|n_decoded = (?P<count>\d{1,12}), n_remaining = -?\d++, next token: ++\d++ '(?P<text>.*))"
)
_PARSED_MESSAGE = "Parsed message: {"
_TASK_START = "| processing task"
_MOST_LINES_IN_TOKEN = 40


@dataclass
class Task:
    lines: range
    tokens: list[str] = field(default_factory=list)
    is_complete: bool = True
    """No token is missing so far."""
    was_released: bool = False
    stopped_by_end_token: bool = False

    @property
    def text(self) -> str:
        # A token may be half a character, so the bytes are joined before they are decoded.
        return to_bytes("".join(self.tokens)).decode(errors="replace")


def read_tasks(lines: list[str]) -> list[Task]:
    """Return the tasks in order. Their lines are emptied, and so are the partial messages.

    Some builds log the message after every token. Only the last of each task is the reply.
    """
    tasks: list[Task] = []
    by_id: dict[str, Task] = {}
    last_message = None
    for number, line in enumerate(lines):
        if _TASK_START in line:
            last_message = None
        elif _PARSED_MESSAGE in line:
            if last_message is not None and _extends(line, lines[last_message]):
                lines[last_message] = ""
            last_message = number
        elif "| task " in line and (found := _TASK_LINE.search(line)):
            task = by_id.get(found["task"])
            if not task or (found["count"] == "1" and task.tokens):
                tasks.append(task := Task(range(number, number)))
                by_id[found["task"]] = task
            task.lines = range(task.lines.start, number + 1)
            task.was_released |= bool(found["release"])
            task.stopped_by_end_token |= bool(found["end"])
            if found["count"]:
                task.tokens.append(_take_token(lines, number, found["text"]))
                task.is_complete &= len(task.tokens) == int(found["count"])
    return [task for task in tasks if task.tokens]


def _extends(line: str, earlier: str) -> bool:
    """Say whether a message has all the texts of an earlier one, or their continuations."""
    texts = re.findall(r'":"((?:[^"\\]|\\.)*+)', earlier.partition(_PARSED_MESSAGE)[2])
    return all(text in line for text in texts[:8])


def _take_token(lines: list[str], number: int, start: str) -> str:
    """A token is logged as it is, between quotes, so one with a line break takes several lines."""
    pieces, lines[number] = [start], ""
    for following in range(number + 1, min(number + _MOST_LINES_IN_TOKEN, len(lines))):
        line = lines[following]
        may_go_on = line.rstrip().endswith("'") and not pieces[-1].rstrip()[:-1].strip()
        if (
            log_prefix(line)
            or "| task " in line
            or (pieces[-1].rstrip().endswith("'") and not may_go_on)
        ):
            break
        pieces.append(line)
        lines[following] = ""
    return "\n".join(pieces).rstrip().removesuffix("'")


def attach_tasks(
    everything: list[Found], tasks: list[Task]
) -> tuple[list[Found], list[PlainOutput]]:
    """Give each stream or reply its task's text. A task that has neither is plain output."""
    starts = [task.lines.start for task in tasks]
    owners: dict[int, list[int]] = {}
    for n, found in enumerate(everything):
        owners.setdefault(bisect_right(starts, found.lines.start) - 1, []).append(n)
    result, outputs, busy_until = list(everything), [], 0
    for position, task in enumerate(tasks):
        next_start = starts[position + 1] if position + 1 < len(starts) else task.lines.stop
        ran_alone = busy_until <= task.lines.start and task.lines.stop <= next_start
        busy_until = max(busy_until, task.lines.stop)
        is_whole = task.is_complete and (task.was_released or task.stopped_by_end_token)
        own = owners.get(position, [])
        if is_whole and ran_alone and len(own) == 1:
            stream, pieces = result[own[0]]
            # The tokens include a stop string, which only the request can explain.
            is_explained = task.stopped_by_end_token or stream.request.known
            # Half a character does not survive a text editor.
            if is_explained and "\ufffd" not in task.text:
                result[own[0]] = Found(replace(stream, logged=LoggedOutput(task.text)), pieces)
        elif not everything and task.is_complete and task.text.strip():
            outputs.append(PlainOutput(task.text, task.lines))
    return result, outputs
