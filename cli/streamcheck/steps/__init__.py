"""Simulates an engine: a `Generation` and a `Schedule` go in, and `Steps` come out. No I/O.

No server shows the steps that its parser got, so they are simulated. `check`, `replay`, the
debugger and `sweep` all call the one function `simulate`, so they cannot disagree about them.

`simulate.py` applies a schedule. `vllm.py` is the step model of that engine: how it detokenizes,
stops and holds text back. `editing.py` changes a schedule one step at a time.
"""
