"""Many recordings at once: their conversations, and what differs between two sets of them.

A folder may hold thousands of recordings whose requests are megabytes long, so only one of them is
in memory at a time. What is kept of each is a `Verdict` (`verdict.py`): its findings, its facts and
a `Turn` (`turns.py`), which has digests in place of the request's and the reply's text.

    Analysis ──verdict_of──▶ Verdict ──link_conversations──▶ Verdict ──Selection──▶ the views

`conversations.py` links each turn to the one whose reply it sends back, and `sent_back.py` says
what the client changed in that reply. `diff OLD NEW` pairs the recordings in `pairing.py`, and
compares each pair in `comparing.py`.
"""
