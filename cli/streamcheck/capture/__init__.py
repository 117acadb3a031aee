"""Sends a request, and writes the streamed reply to a recording as it arrives.

A capture from a server has these stages, of which `remote.py` runs the last three:

1. `request_file.py` chooses the API and the server's address, `body.py` builds the request from the
   options, and `output_paths.py` chooses the file. So a bad option fails before anything is sent.
2. `negotiate.py` sends the request with the extra fields that make the server report its tokens.
   `server_profiles.py` lists those fields for each kind of server.
3. `receiver.py` writes the response's bytes to the recording, each read with its arrival time.
4. `token_resolver.py` records the bytes of each token ID, so that the recording can be replayed
   without a tokenizer.

`secrets.py` keeps credentials out of the recording and out of messages. `local.py` records from a
vLLM engine with no server.

This package imports httpx, which is slow to load. So a command imports it only when it needs HTTP.
"""
