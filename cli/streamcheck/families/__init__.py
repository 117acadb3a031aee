"""Family files: the TOML in which a family is written down. docs/learning.md is the reference.

A family has three forms. Its *file* is TOML text. Its *definition* is what that text parses to, and
is what a recording stores. A `Family` is the value that the rest of streamcheck works with.

- `files.py` goes between the text and the definition, and gives each mistake its line.
- `validation.py` checks a definition that came from outside.
- `definition.py` goes between the definition and the `Family`.
- `storing.py` goes between the `Family` and what a recording stores of it.
- `builtin/` has a file for each built-in family, and `catalogue.py` reads those.
"""

from streamcheck.families.catalogue import builtin_families

__all__ = ["builtin_families"]
