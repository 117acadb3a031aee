"""Removes the margin that a text gets when it is quoted, indented or copied from a web page."""

import re

_NO_BREAK_SPACE = "\xa0".encode()
_LINE_END = re.compile(rb"\r{1,2}\n|\r")
_INDENTATION = re.compile(rb"^(?: |\xc2\xa0)++", re.MULTILINE)


def without_margin(data: bytes) -> bytes:
    """Return the text with LF line ends, and without the spaces and `>` that start every line."""
    data = _LINE_END.sub(b"\n", data)
    if _NO_BREAK_SPACE in data:
        data = _INDENTATION.sub(lambda found: found[0].replace(_NO_BREAK_SPACE, b" "), data)
    if not data.lstrip(b"\n").startswith((b" ", b"\t", b">")):
        return data
    lines = data.split(b"\n")
    margins = [
        line[: len(line) - len(line.lstrip(b" \t>"))] for line in lines if line.strip(b" \t>")
    ]
    # What the first and the last in sorted order have in common, all the margins have.
    first, last = min(margins, default=b""), max(margins, default=b"")
    width = next((n for n, byte in enumerate(first) if byte != last[n]), len(first))
    return b"\n".join(line[width:] for line in lines)
