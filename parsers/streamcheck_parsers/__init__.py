"""Everything that turns steps into deltas. Its names are internal, and may change in any release.

This package also runs inside an engine's own interpreter. So it imports only the standard library,
and must run on Python 3.10.

- `boundary.py` is the interface that every parser is run through. Start there.
- `family.py`, `formats.py` and `tags.py` describe one kind of model's markup as data.
  `parser_config.py` says which of those formats a server parses.
- `reference/` reads that markup, and `writing.py` writes it.
- `drivers/` builds and calls the parsers of vLLM, SGLang, transformers and the user.
- `in_process.py` runs a driver's parser on steps, and `tracing.py` records one step in detail.
- `worker/` is the separate process in which other people's code runs.
"""
