"""Turns a `--parser` spec into a parser that can be run.

The reference parser runs in this process. An engine's parser, or a user's class, runs in a worker:
a separate process, in the engine's own Python environment. That keeps the engine's dependencies
out of streamcheck, and lets streamcheck survive a parser that hangs or crashes its process.

`specs.py` reads the spec, `environments.py` finds or installs the engine, `worker.py` talks to one
worker, and `pool.py` keeps the workers. The other end is `streamcheck_parsers.worker`.

`cache.py` and `installing.py` manage the installed releases. `registered.py` expands a `*` to an
engine's parsers, and `releases.py` a range to its releases. llama.cpp and Ollama are programs, so
`servers/` runs their parsers in private servers instead of workers.
"""
