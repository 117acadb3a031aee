"""Opens whatever a user names: a file, standard input, a sample or a scenario.

`loading.py` decides what kind of input it is. A recording is read by the `recording` package, plain
model output by `raw.py` and a scenario by `scenarios.py`. Whatever else someone saved or pasted
goes to `saved.py`, which may find several streams in it (`splitting.py`), or none (`refusals.py`).
Each result is one of the three kinds in `model/inputs.py`.
"""
