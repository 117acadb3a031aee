"""Simulates an engine: a `Generation` and a `Schedule` go in, and `Steps` come out. No I/O.

No server shows the steps that its parser got, so they are simulated. `check`, `replay`, the
debugger and `sweep` all call the one function `simulate`, so they cannot disagree about them.

`simulate.py` applies a schedule, and `text.py` gives each step its text. What differs between
engines is in a `StepModel`: `vllm.py` and `sglang.py` have one each, and `models.py` lists them.
`inferring.py` works out the step sizes of a stream that sent all its token IDs at the end.
`editing.py` changes a schedule one step at a time.
"""
