"""Generates replies from a family, so that a sweep varies the reply as well as the schedule.

A reply starts as an `IntendedReply`: the message that the client should get. `catalogue.py` has one
for each thing that is known to break parsers, and `random_replies.py` combines those things by
chance. `writing.py` writes a reply in a family's format, with `defects.py` for malformed output,
and `requests.py` makes its request and prompt. `simplifying.py` proposes the smaller replies to
which a failing one may shrink.

Nothing here asks the reference parser whether a reply is valid. That is decided from the format
alone, so that these replies test the reference parser too.
"""
