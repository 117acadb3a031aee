"""Draws an analysis or a sweep as text, for the terminal, the debugger and reports.

Stream text enters a view only through `wording.visible`, and never as Rich markup, so it cannot
control the terminal.
"""
