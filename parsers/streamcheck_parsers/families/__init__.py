"""The families that the reference parser knows, one a file."""

from streamcheck_parsers.families.qwen3 import QWEN3

FAMILIES = (QWEN3,)
MARKERS = tuple(dict.fromkeys(marker for family in FAMILIES for marker in family.markers))
