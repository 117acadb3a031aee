"""Stands between a client and its server, and records the streams that pass.

The event loop only moves bytes. Each recording has a thread, and the judge a process, so that a
slow disk, a long analysis or a failure in either never reaches a client.
"""
