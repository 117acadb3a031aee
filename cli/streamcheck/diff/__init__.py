"""Compares an `Output` with what the model generated, character by character. No I/O.

1. `expected.py` runs the reference parser over the generated text. That labels each span of it:
   reasoning, content, marker, tool call and so on. The result is the `ExpectedReply`.
2. `align.py` finds where in the generated text each character of the output came from, and
   `calls.py` pairs the tool calls that were sent with those that were generated.
3. `compare.py` puts these together into a `ReplyDiff`: what is missing, what is extra, and what
   arrived in the wrong place. If there are differences, it tries each of the `tolerances.py`, which
   are the other ways in which a correct parser may read the same text.
4. `reliability.py` withdraws a diff that rests on an unknown format or on missing tokens.

The diff gives no severities and no messages. The rules make findings of it. `outputs.py` is the one
other comparison: of two outputs with each other.
"""
