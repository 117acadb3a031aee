"""A reverse proxy that records the streams between a real client and its server, and checks them.

1. `serving.py` listens, and `relay.py` forwards each request to the server (the upstream) and its
   response back. `upstream.py` decides the URL and the headers, and `token_ids.py` can add the
   fields that ask for token IDs.
2. `recorder.py` gets a copy of each streamed response, and writes it to a recording.
3. `checker.py` hands each finished recording to a subprocess, `checker_process.py`, which looks up
   its tokens and runs `check` on it.
4. `log.py` prints one line about each recording.

The event loop only forwards bytes. Each recording is written on its own thread and checked in the
subprocess, so that a slow disk, a long analysis or a failure in either never affects a client.
"""
