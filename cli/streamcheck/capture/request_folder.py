"""`capture --request FOLDER`: finds the requests in recorded traffic, and names their new files."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from streamcheck.capture.output_paths import new_folder, require_writable
from streamcheck.capture.request_file import RequestFile, read_request_file
from streamcheck.errors import StreamcheckError
from streamcheck.recording.reader import is_recording
from streamcheck.sources.files import REQUEST_SUFFIX, read_file_bytes
from streamcheck.sources.folders import list_streams, name_in_folder

_HEADER_BYTES = 4096


class RecordedRequest(NamedTuple):
    """The request is read only when it is sent, since all of them may not fit in memory."""

    source: str
    """A recording, or a saved stream that has its request beside it."""
    path: Path
    """Where the new reply is recorded."""

    def read(self) -> RequestFile:
        if is_recording(read_file_bytes(self.source, _HEADER_BYTES)):
            return read_request_file(self.source)
        beside = Path(self.source.removesuffix(".gz")).with_suffix(REQUEST_SUFFIX)
        if not beside.is_file():
            raise StreamcheckError(f"it is not a recording: save its request as {beside}")
        return read_request_file(str(beside))


def requests_in(
    folder: str, output: Path | None, force: bool
) -> tuple[Path, list[RecordedRequest]]:
    """Return the output folder, and the requests in order of their names."""
    sources = list_streams(folder).streams
    output = output or new_folder()
    if Path(folder).resolve() in (output.resolve(), *output.resolve().parents):
        raise StreamcheckError(f"{output} is within {folder}: give -o a folder outside it")
    try:
        paths = [require_writable(output / name, force) for name in _names(sources, folder)]
        for parent in dict.fromkeys(path.parent for path in paths):
            parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise StreamcheckError(f"cannot make the folder {output}: {error.strerror}") from error
    return output, list(map(RecordedRequest, sources, paths))


def _names(sources: list[str], folder: str) -> Iterator[str]:
    """`a.sse` becomes `a.jsonl`, or `a.sse.jsonl` if the folder has an `a.jsonl` too."""
    taken = {os.path.relpath(source, folder) for source in sources}
    for source in sources:
        own, name = os.path.relpath(source, folder), f"{name_in_folder(source, folder)}.jsonl"
        name = name if name == own or name not in taken else f"{own}.jsonl"
        taken.add(name)
        yield name
