"""Checks JSON against a schema from the request, within a time limit.

The schema may be wrong in any way, and a short one can take for ever: a `pattern` can backtrack,
and nested `$ref`s can double the work at each level. jsonschema has no time limit and no hook for
one. So `validation.py` gives it a copy of the schema that checks the clock whenever it is read, and
`keywords.py` gives the patterns to the `regex` package, which takes a timeout. The rules call
`checker.py`, which shares one limit among all the values of a stream.
"""
