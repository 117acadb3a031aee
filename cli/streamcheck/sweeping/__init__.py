"""Finds the schedules that break a parser, shrinks them, and writes them as tests.

A sweep keeps the generated tokens fixed and varies only the schedule. `job.py` prepares one choice
of an input, and `schedules.py` lists the schedules to try. `runner.py` runs the parser under them
and checks each output. `search.py` drives that, `faults.py` groups the errors into faults, and
`shrinking.py` finds the simplest schedule for each.
`report.py`, `baseline.py` and `export.py` use the result.

`inputs.py` chooses what to sweep. With no input, `scenarios.py` also chooses generated replies. For
those, `reply_search.py` and `reply_shrinking.py` first find the simplest reply for each fault.

`origins.py` finds where each fault first goes wrong, and `causes.py` groups the faults by that.
`damage.py` measures a fault for the baseline. `comparing.py` runs two parsers in step, for `diff`,
and `classifying.py` says whether each of their differences is new, fixed or merely changed.
`readiness.py` and `matrix.py` are for the commands that go through many parsers, and
`rechecking.py` tries the faults again after the parser has been edited.

Jobs and results are plain data, with no parser or worker in them, so that they can be pickled.

The package is not called `sweep`, because importing it would then replace the public function
`streamcheck.sweep`.
"""
