"""The values that every other package passes around. They are immutable, and do no I/O.

    Stream ──recover──▶ Generation ──simulate(Schedule)──▶ Steps ──parser──▶ Output
       └───────────────────── what the server sent ────────────────────────▶ Output

A `Stream` is what came over the wire. A `Generation` is what the model generated. `Steps` are what
the engine handed its parser, under some `Schedule`. An `Output` is what a server or a parser sent
to the client. A `Finding` is one thing that is wrong with an output.

docs/concepts.md follows one reply through all of them.

Values are frozen `msgspec` structs, and `msgspec.structs.replace` makes a changed copy. They are
much quicker to define and to build than dataclasses, which shows in every command's start-up.
`dict=True` on a struct is what lets it have cached properties.
"""
