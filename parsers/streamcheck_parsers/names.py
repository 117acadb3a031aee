"""Helps a user who mistyped a name."""

from collections.abc import Iterable


def suggest(wanted: str, names: Iterable[str]) -> str:
    """Return the end of a message about an unknown name: the nearest name, or else all of them."""
    from difflib import get_close_matches

    names = list(names)
    if nearest := get_close_matches(wanted.strip(), names, n=1, cutoff=0.7):
        return f"did you mean {nearest[0]}?"
    return f"choose from {', '.join(names)}"
