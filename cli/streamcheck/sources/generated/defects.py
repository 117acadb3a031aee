"""Damages a well-formed reply in one of the ways that models really do."""

import json
import re
from typing import get_args

from streamcheck.model.intended import IntendedReply, Slip
from streamcheck.sources.generated.catalogue import opening_marker
from streamcheck_parsers.family import Family
from streamcheck_parsers.formats import CallFormat, Json, JsonWithName, Tagged
from streamcheck_parsers.tags import fill_template
from streamcheck_parsers.writing import plain_json


def with_defect(
    text: str, family: Family, call_format: CallFormat | None, reply: IntendedReply
) -> str | None:
    """Return the reply's text with its defect. None if the format has nothing to damage so."""
    if reply.defect in ("unknown-tool", "wrong-type"):  # The request is what differs.
        return text if reply.calls and reply.calls[-1].arguments else None
    if reply.defect in get_args(Slip):
        return _with_slip(text, family, reply)
    if call_format and reply.calls:
        edit = _call_edit(call_format, reply) or _json_edit(call_format, reply)
    else:
        edit = _text_edit(text, family, call_format, reply)
    old, new = edit or ("", "")
    before, found, after = text.rpartition(old or "\0")
    return before + new + after if found and new != old else None


def _with_slip(text: str, family: Family, reply: IntendedReply) -> str | None:
    markers = sorted(family.marker_tokens, key=len, reverse=True)
    pieces = list(filter(None, re.split(f"({'|'.join(map(re.escape, markers))})", text)))
    at = reply.piece
    if not (markers and 0 <= at < len(pieces) and len(pieces) > 1):
        return None
    piece, following = pieces[at], pieces[at + 1 : at + 2]
    pieces[at : at + 2] = {
        "piece-dropped": following,
        "piece-doubled": [piece, piece, *following],
    }.get(reply.defect or "", [*following, piece])
    slipped = "".join(pieces)
    return slipped if slipped != text else None


_Edit = tuple[str, str] | None
"""The last occurrence of the first string is replaced by the second."""


def _text_edit(
    text: str, family: Family, call_format: CallFormat | None, reply: IntendedReply
) -> _Edit:
    if family.frames:
        return None
    match reply.defect:
        case "unclosed-reasoning" if reply.reasoning and not reply.content:
            return text[text.index(reply.reasoning) :], reply.reasoning
        case "reasoning-closed-twice" if reply.reasoning and reply.content:
            return reply.content, f"{family.reasoning[0].end_marker}\n{reply.content}"
        case "quoted-marker" if marker := opening_marker(family, call_format):
            return reply.content, f"`{marker}` {reply.content}"
    return None


def _call_edit(call_format: CallFormat, reply: IntendedReply) -> _Edit:
    match reply.defect, call_format.syntax:
        case "unclosed-argument" | "argument-closed-twice", Tagged(templates):
            key = next(reversed(reply.calls[-1].arguments), "")
            end = fill_template(templates[0].partition("{value}")[2], key=key).lstrip()
            return end, "" if reply.defect == "unclosed-argument" else end * 2
        case "unclosed-call", Tagged() if call_format.section_end:
            return fill_template(call_format.call_template.partition("{arguments}")[2]).strip(), ""
        case "unclosed-section", _:
            return call_format.section_end, ""
        case "unopened-section", _ if not call_format.allows_bare_calls:
            return call_format.section_start, ""
    return None


def _json_edit(call_format: CallFormat, reply: IntendedReply) -> _Edit:
    arguments = reply.calls[-1].arguments
    if not (arguments and isinstance(call_format.syntax, Json | JsonWithName)):
        return None
    written = plain_json(arguments)
    damaged = {
        "missing-brace": written[:-1],
        "extra-brace": written + "}",
        "trailing-comma": written[:-1] + ",}",
        "python-dict": repr(arguments),
        "arguments-as-string": json.dumps(written),
    }
    if written.endswith('"}'):
        damaged["raw-newline"] = written[:-2] + '\n."}'
        damaged["unescaped-quote"] = written[:-2] + ' "."."}'
    return written, damaged.get(reply.defect or "", written)
