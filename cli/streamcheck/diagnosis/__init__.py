"""Turns findings into diagnoses: what happened, whose fault it is, and what to do. No I/O.

`diagnose.py` runs three stages on a `Case`, which holds all that is known of one choice.

1. `causes.py` gives each finding a `Cause`. The rule has named one already, but the steps, the
   twin or the request's history can narrow it down. Findings with one cause make one diagnosis.
2. `symptoms.py` says in a few words what happened to the reply.
3. `advice/` has a function for each cause, which returns the layer, the explanation and the fixes.
   It words them for the server that `detect/server.py` has recognised.

Wrong advice is a false alarm. So where the evidence fits two causes, the layer is "unknown", and
the first fix is the command that tells them apart.
"""
