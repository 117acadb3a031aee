"""The rule for a client that sends back something other than the reply that it was sent.

It takes two turns to see that, so its findings are made in `traffic/sent_back.py`.
"""

from streamcheck.model.cause import Cause
from streamcheck.rules.rule import Rule

RULE = Rule(
    "altered-history",
    "The client sent the previous turn's reply back with a call or some text changed.",
    """\
It is a warning on the later turn, at chunk 0, which stands for the request. It is found only when
both turns are checked together, as in a folder. The model reads the history as its own words, so a
dropped call or changed arguments mislead it, and a server may refuse a result whose call is gone.

It is only a note if the client left out the text beside a call, or added to the end of the text,
since many clients do so by design. It is also a note if the two replies have nothing in common, as
the one that was sent back may never have been recorded.

These do not count: whitespace, another way of writing the same JSON, new call IDs, reasoning that
is left out or moved, and a repair of something that the server had damaged.""",
    check=lambda _: iter(()),
    symptom="the client changed an earlier reply",
    cause=Cause.CLIENT,
    senders=(),
)
