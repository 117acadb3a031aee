"""The reference parser: one streaming parser for every family, driven by the family's definition.

It has two uses. The diff runs it over all the generated text to learn what the client should get,
and `--parser qwen3` replays it step by step like any other parser.

1. `grammar.py` works out which tags count where, from the parser config, request and prompt.
2. `labeller.py` is the state machine. It takes text and returns labelled pieces (`pieces.py`).
   - `piece_buffer.py` holds its output until the labels are certain.
   - `markdown_code.py` tracks whether a marker is inside Markdown code.
   - `calls.py` picks a reader for a call's arguments: `json_call.py`, `tagged_call.py` or
     `pythonic_call.py`. The last two convert to JSON with `arguments.py` and `schemas.py`.
     `nested_tags.py` reads the tagged values that are themselves made of tags.
3. `parser.py` turns the pieces of each step into a delta.
"""
