"""Checks a whole server: it sends a set of short requests, the probes, and diagnoses the replies.

`examination.py` runs these stages, and returns a `Checkup`:

1. `probes.py` lists the probes, each with its request and a test of whether the model did as asked.
2. `bodies.py` completes a probe's request for this server, and `translation.py` writes it for the
   chosen API.
3. `sending.py` records each reply with `capture`'s code, in a file that `folder.py` names.
   `pacing.py` sends a few at a time, and waits when the server answers 429.
4. `judging.py` checks each recording as `check` would, and decides whether its probe passed.
   Before that, `comparing.py` narrows down its causes with an earlier probe's reply.
5. `merging.py` makes one diagnosis of those that have the same cause.
6. `trials.py` sends a failed request again with each fix that only changes the request.

`report.py` gives the result as JSON. Nothing here judges a stream by rules of its own, so `replay`
shows the same findings for a probe's recording.
"""
