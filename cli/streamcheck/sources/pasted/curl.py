"""Takes out what curl says on standard error. Without `-N`, that lands inside the events."""

import re

_NOTE = re.compile(
    rb"(?:[{}] \[\d+ bytes data\]|\* (?:Closing connection|shutting down connection"
    rb"|Connection #\d+ to host|TLSv1\.\d \((?:IN|OUT)\),|Leftovers after chunking"
    rb"|old SSL session ID)[\w #:.,()\[\]-]{0,200})\r?\n"
)
# Only its width ends the meter, since a digit of the stream's may follow it.
_METER = re.compile(rb"\r[ \d]{2}\d (?=[ \d.kMGT]{30,60}[- \d][-\d]:[-\d]{2})[ \d.:kMGTdh-]{74}")


def without_curl(data: bytes) -> tuple[bytes, int]:
    """Also return how many lines that took."""
    data, notes = _NOTE.subn(b"", data)
    *before, last = _METER.split(data)
    # Only the last state of the meter ends its line.
    return b"".join([*before, last.removeprefix(b"\n") if before else last]), notes + bool(before)
