"""Plays replies to a client over HTTP, so that an application can be tested with no server.

1. `loading.py` turns each input into a `Playback` (`playback.py`). That holds the response's
   original bytes, if there are any, and the reply as deltas.
2. `choosing.py` picks the playback for a request.
3. `server.py` sends the original bytes if they are what the client asked for. Otherwise `writers/`
   writes the deltas in the client's dialect. That is the case for a replayed parser and a scenario,
   and for a client that uses another API than the recording's.

Everything is loaded, and every parser has run, before the server listens. So a bad input is refused
at the start, and no engine is needed while a test runs.
"""
