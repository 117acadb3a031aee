"""Decodes the bytes of a streamed HTTP response into numbered `Chunk`s. No I/O.

`Reader` (`reader.py`) takes the body in reads of any size, and works in three stages:

1. `sse.py` splits the bytes into events, which are server-sent events or JSON lines.
2. `dialects.py` works out from the events which API they belong to.
3. That dialect's module turns each event into one `Chunk`: `chat.py`, `completions.py`,
   `responses.py`, `messages.py` or `ollama.py`. A `Chunk` has the same shape in every dialect, so
   the rest of streamcheck is written once, in the terms of chat completions.

A dialect's module also decodes a non-streamed reply, and converts a request to the shape of chat
completions. The modules share `payloads.py` (an event's JSON) and `requests.py`. Responses and
Messages also share `blocks.py`, which checks the order of their events.

A faulty stream is what the user came to inspect, so decoding carries on past a bad event. An event
that cannot be decoded becomes an `unreadable` chunk. A problem that can no longer be seen once the
event is decoded, such as a wrong order, is attached to the chunk as a finding. Only an event past
the limit on size or nesting raises an error.
"""

from streamcheck.wire.dialects import DIALECTS, Dialect
from streamcheck.wire.payloads import error_message
from streamcheck.wire.reader import Reader

__all__ = ["DIALECTS", "Dialect", "Reader", "error_message"]
