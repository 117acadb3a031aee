"""Turns an `Analysis` or a sweep's reports into text, for the terminal, the debugger and reports.

The table of chunks is built in stages. `layers.py` lines up the tokens, steps and deltas by row,
and `highlights.py` finds what to highlight in them. `cells.py` renders single cells, `grid.py` fits
cells into columns, and `table.py` chooses the rows and columns. `pages.py` prints the table and the
findings. `outline.py`, `detail.py` and `reply.py` serve the debugger, and `live.py` serves
`capture`.

Stream text enters a view only through `wording.visible`, and never as Rich markup, so it cannot
control the terminal.
"""
