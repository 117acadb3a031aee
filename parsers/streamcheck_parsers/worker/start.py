"""Run by path in an engine's interpreter, as `python start.py PROGRESS_FILE [CHECKOUT]`.

It makes this package importable, but not the other packages in its folder: streamcheck's own
dependencies must not hide the engine's.
"""

import importlib.util
import sys
from pathlib import Path

if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    sys.path[:] = [*sys.argv[2:], *(entry for entry in sys.path if Path(entry).resolve() != here)]
    spec = importlib.util.spec_from_file_location(here.parent.name, here.parent / "__init__.py")
    assert spec
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)

    from streamcheck_parsers.worker.loop import serve

    serve(sys.argv[1])
