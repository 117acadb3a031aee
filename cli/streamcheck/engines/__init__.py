"""Runs other people's parsers in workers: finding an interpreter, installing, and talking to it."""
