"""Writes an analysis as a Markdown or HTML file to attach to a bug report, redacted if asked.

`sections.py` says what a report contains, and `documents.py` formats it. `redaction.py` masks what
a report shows. `masked_recording.py` writes a recording that has the same faults and none of the
user's words.
"""
