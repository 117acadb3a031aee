"""The formats that streamcheck and its worker share."""

import struct

PROGRESS = struct.Struct("qq")
"""The progress file holds the indexes of the current step list and step, or -1 between calls."""
PICKLE_PROTOCOL = 4
