"""Reads and writes recordings, the JSON-lines files that `capture` and `proxy` make.

A recording holds the raw bytes of a response, or the steps of a local engine, together with the
request and the bytes of each token. `records.py` defines the lines, and docs/formats.md
describes them. The format is frozen: every later version must open these files.
"""
