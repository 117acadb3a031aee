"""Runs the whole pipeline on one input: it is what every command calls.

`check.py` recovers the tokens, detects the family, simulates the steps and runs the rules on what
the server sent. `replay.py` takes that result, and runs parsers on the same steps or on a what-if.
Both return an `Analysis`, which the views draw and `report.py` turns into the JSON.

A `Session` holds what outlives one input: the known families and the engines' workers.
"""
