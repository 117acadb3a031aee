"""Marks that several test files use."""

from importlib.metadata import version

import pytest
from packaging.version import Version

needs_response_parser = pytest.mark.skipif(
    Version(version("transformers")) < Version("5.25"),
    reason="the spec `hf` needs transformers 5.25 or later",
)
