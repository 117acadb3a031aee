"""Runs the parsers of servers that are not Python packages, by starting the user's own binary.

A private instance listens on loopback, with a home folder of its own and a model that streamcheck
scripts. `server_parser.py` has what all such engines share. Adding one takes a file with a subclass
of `ServerParser`, and a line in `SERVERS` in `engines/specs.py`.
"""
