"""A small install scans the models of transformers only once."""

import os
import subprocess
import sys

_SCAN = """
def create_import_structure_from_path(path):
    print("scanned")
    return {"bert": {frozenset({"torch"}): {"modeling_bert": {"BertModel"}}}}
"""
_IMPORT = """
import sys
from streamcheck_parsers.worker.transformers_index import IndexCache
sys.prefix = sys.path[0] = sys.argv[1]
sys.meta_path.insert(0, IndexCache())
from transformers.utils.import_utils import create_import_structure_from_path as scan
for path in sys.argv[2:]:
    print(scan(f"{sys.prefix}/transformers/{path}"))
"""


def test_the_index_is_kept_until_transformers_changes(tmp_path):
    for package in ("", "utils", "models"):
        (folder := tmp_path / "transformers" / package).mkdir()
        (folder / "__init__.py").touch()
    (tmp_path / "transformers/utils/import_utils.py").write_text(_SCAN)

    def count_scans(*paths):
        command = [sys.executable, "-c", _IMPORT, tmp_path, *paths]
        lines = subprocess.check_output(command, text=True).splitlines()
        assert lines.count(
            "{'bert': {frozenset({'torch'}): {'modeling_bert': {'BertModel'}}}}"
        ) == len(paths)
        return lines.count("scanned")

    assert count_scans("models", "models/__init__.py") == 1
    assert count_scans("models", "models/__init__.py") == 0
    assert count_scans("models/bert/__init__.py") == 1
    os.utime(tmp_path / "transformers/models/__init__.py", (1, 1))
    assert count_scans("models") == 1
    for saved in tmp_path.glob("*.marshal"):
        saved.write_bytes(saved.read_bytes()[:-3])
    assert count_scans("models") == 1
