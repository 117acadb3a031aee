"""What turns steps into deltas. Internal to streamcheck: its names may change in any release.

This package also runs inside an engine's own interpreter, so it imports only the standard library.
"""
