"""A driver builds an engine's parser, or a user's, and calls it as that engine's server would.

Drivers run in the worker. They import their engine inside functions, so this package can be
imported without one. They must run on Python 3.10, the oldest that the engines support.

An engine's module has a `Driver` class and an `import_engine` function. Both are listed in
`worker/service.py`.
"""
