"""Opens whatever a user names: a file, standard input, a sample or a scenario.

`loading.py` decides what kind of input it is. A recording is read by the `recording` package, a
saved or pasted stream by `saved.py`, plain model output by `raw.py` and a scenario by
`scenarios.py`. The result is one of the three kinds in `model/inputs.py`.
"""
