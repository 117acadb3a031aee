import importlib
import sys

import pytest

from streamcheck_parsers.drivers.fixed_ids import fixed_token_ids


@pytest.mark.parametrize(
    ("line", "ids"),
    [
        ("self.think_start_ids = [14023, 771, 397]", [{14023, 771, 397}]),
        ("END_ID: int = 151668", [{151668}]),
        ("self.tool_id = -1", []),
        ("self.max_width = 4096", []),
        ("self.end_id = self.vocab['</think>']", []),
    ],
)
def test_only_numbers_that_are_assigned_to_ids_count(line, ids, tmp_path, monkeypatch):
    (tmp_path / "fixed.py").write_text(f"class P:\n    def __init__(self):\n        {line}\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "fixed", raising=False)
    assert fixed_token_ids(importlib.import_module("fixed").P) == ids
