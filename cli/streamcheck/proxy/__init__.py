"""A reverse proxy that records the streams between a real client and its server, and checks them.

1. `serving.py` listens, and `admission.py` lets in as many clients as there are open files for.
   `relay.py` forwards each request to the server (the upstream) and its response back.
   `upstream.py` decides the URL and the headers. For `--token-ids`, `token_ids.py` adds fields to
   the request, and `added_ids.py` keeps the longest answers to them from the client.
2. `recorder.py` gets a copy of each streamed response, and `recording_file.py` writes it. They use
   `identity.py` for the server's name, `decoding.py` for the bodies and `folder.py` for the names.
3. `checker.py` hands each finished recording to a subprocess, `checker_process.py`, which looks up
   its tokens and runs `check` on it.
4. `log.py` prints one line about each recording.

The event loop only forwards bytes, and never waits for the later stages. One thread writes all the
recordings, and opens a file only while it appends to it. A recording that waits for its check is
only that file and a short entry in a queue. So a slow disk, a long analysis or a failure in either
never affects a client, and a backlog costs no threads, open files or requests in memory.
"""
