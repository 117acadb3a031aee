"""Removes what curl prints on standard error. Without `-N`, that text lands inside the events."""

import re

# A line that `curl -v` prints during or after the body, such as `{ [5 bytes data]`,
# `* TLSv1.2 (IN), TLS header, Supplemental data (23):` or `* Closing connection 0`.
_VERBOSE_LINE = re.compile(
    rb"(?:[{}] \[\d+ bytes data\]|\* (?:Closing connection|shutting down connection"
    rb"|Connection #\d+ to host|TLSv1\.\d \((?:IN|OUT)\),|Leftovers after chunking"
    rb"|old SSL session ID)[\w #:.,()\[\]-]{0,200})\r?\n"
)
# One update of the progress meter, which is a carriage return and then 78 columns:
# `100  5407    0  5405  100     2   7317      2 --:--:--  0:00:01 --:--:--  7316`
# The match ends at that fixed width, because a digit of the stream may come straight after it.
_PROGRESS_UPDATE = re.compile(
    rb"\r[ \d]{2}\d (?=[ \d.kMGT]{30,60}[- \d][-\d]:[-\d]{2})[ \d.:kMGTdh-]{74}"
)


def remove_curl_output(data: bytes) -> tuple[bytes, int]:
    """Return the data without curl's own output, and the number of lines that were removed."""
    data, removed_lines = _VERBOSE_LINE.subn(b"", data)
    *before_updates, after_last_update = _PROGRESS_UPDATE.split(data)
    if not before_updates:
        return data, removed_lines
    # The updates overwrite each other on one line, so only the last is followed by a newline.
    return b"".join([*before_updates, after_last_update.removeprefix(b"\n")]), removed_lines + 1
