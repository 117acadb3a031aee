"""The interactive debugger, built on Textual. It has no analysis logic of its own.

A key press in `app.py` changes the `Settings`. `background.py` then loads and analyses the stream
on another thread, and sends back an `Outline`, which `main_view.py` displays in its panes.
"""
