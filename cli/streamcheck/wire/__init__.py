"""From the bytes of a response to chunks: event framing, and one dialect a file. No I/O."""

from streamcheck.wire.dialects import DIALECTS, Dialect
from streamcheck.wire.payloads import error_message
from streamcheck.wire.reader import Reader

__all__ = ["DIALECTS", "Dialect", "Reader", "error_message"]
