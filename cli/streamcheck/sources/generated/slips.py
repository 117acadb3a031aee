"""Replies in which one marker, or the text between two, is dropped, doubled or out of place.

No result is right for these, so `sweep` leaves them out. But two parsers can still be compared on
them, and they reach the code with which a parser recovers from what it does not expect.
"""

import re
from typing import get_args

from msgspec.structs import replace

from streamcheck.model.intended import IntendedReply, Slip
from streamcheck.sources.generated.catalogue import PLAIN_CALL, PLAIN_TEXT, SECOND_CALL
from streamcheck.sources.generated.writing import write
from streamcheck_parsers.family import Family
from streamcheck_parsers.formats import CallFormat

SLIP_NAME = re.compile(rf"(?:{'|'.join(get_args(Slip))})-\d+")
_MOST_PIECES = 16


def slipped_replies(family: Family, call_format: CallFormat | None) -> dict[str, IntendedReply]:
    """Return, by name, every slip in the fullest plain reply that the format can express."""
    plain = (
        IntendedReply(content=content, calls=calls)
        for calls in ((PLAIN_CALL, SECOND_CALL), (PLAIN_CALL,))
        for content in (PLAIN_TEXT, "")
    )
    if not (whole := next((each for each in plain if write(family, call_format, each)), None)):
        return {}
    replies = {
        f"{slip}-{piece}": replace(whole, defect=slip, piece=piece)
        for slip in get_args(Slip)
        for piece in range(_MOST_PIECES)
    }
    return {name: each for name, each in replies.items() if write(family, call_format, each)}
