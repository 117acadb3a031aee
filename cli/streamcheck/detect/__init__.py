"""Works out what a stream does not say: the model's family, and which parsers the server had.

The diff needs both to know what the client should have got. Nothing here does I/O.
"""
