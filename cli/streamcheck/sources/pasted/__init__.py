"""Finds the events in text that was logged, printed or pasted. Nothing in it is evaluated.

`curl` takes that program's own words out. `scanning` cuts the text into what looks like a value,
whatever stands before or after it on its line. `reprs` reads those that Python printed, and
`gathering` decides which are the stream.
"""
