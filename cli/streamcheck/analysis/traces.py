"""Limits the parsers' traces to some of their source files, for `--trace-in`."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import PurePath

from msgspec.structs import replace

from streamcheck.analysis.result import Analysis, Replay
from streamcheck.errors import StreamcheckError


def with_traces_limited(analysis: Analysis, patterns: Sequence[str]) -> Analysis:
    """Keep the lines of the files whose path contains a pattern. Raises if one matches none."""
    paths = {line.path: None for r in analysis.replays if r.trace for line in r.trace.lines}
    kept: set[str] = set()
    for pattern in patterns:
        ending = pattern.replace("../", "").removeprefix("./")
        # A file's name comes first, since a folder far up its path may contain any word.
        matching = [each for each in paths if fnmatchcase(PurePath(each).name, f"*{ending}*")]
        matching = matching or [each for each in paths if fnmatchcase(each, f"*{ending}*")]
        if paths and not matching:
            names = ", ".join(PurePath(each).name for each in paths)
            raise StreamcheckError(f"no line of {pattern} ran in that step: choose from {names}")
        kept.update(matching)

    def limited(replay: Replay) -> Replay:
        if not replay.trace:
            return replay
        lines = [line for line in replay.trace.lines if line.path in kept]
        return replace(replay, trace=replay.trace._replace(lines=lines))

    return replace(analysis, replays=list(map(limited, analysis.replays)))
