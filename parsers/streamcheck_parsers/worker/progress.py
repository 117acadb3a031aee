"""The formats that streamcheck and its worker share."""

import struct

PROGRESS = struct.Struct("qq")
"""The progress file holds the `StepPosition` that is being parsed, or (-1, -1) between calls."""
PICKLE_PROTOCOL = 4
