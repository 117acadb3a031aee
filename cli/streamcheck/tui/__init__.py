"""The interactive debugger, built on Textual. It has no analysis logic of its own.

A key press in `app.py` changes the `Settings`. `background.py` then loads and analyses the stream
on another thread, and sends back an `Outline`, which `main_view.py` displays in its panes.

Between those jobs, that thread checks all the other open files (`indexing.py`). Their verdicts, in
a `Traffic`, feed the list of recordings and the keys that go to a faulty file or to another turn.
"""
