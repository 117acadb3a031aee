"""What both ends of a worker must agree on."""

import struct

PROGRESS = struct.Struct("qq")
"""The shared file: the schedule and the step being parsed, or -1 twice outside any step."""
PICKLE_PROTOCOL = 4
