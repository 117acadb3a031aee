"""The folder for the probes' recordings."""

import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

from streamcheck.errors import StreamcheckError
from streamcheck.model.checkup import Checkup

_SUFFIX = ".jsonl"


class RecordingFolder:
    """The user's folder keeps every recording. A temporary one keeps only those of failures."""

    def __init__(self, path: Path | None, probe_names: Iterable[str], *, force: bool) -> None:
        self.keeps_all = path is not None
        self._failures: set[str | None] = set()
        if str(path) == "-":
            raise StreamcheckError("cannot record to standard output: give -o a folder")
        try:
            # The name is short so that the commands that open a recording fit in 80 columns.
            self.path = path or Path(tempfile.mkdtemp(prefix="doctor-"))
            self.path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path).close()
        except OSError as error:
            why = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise StreamcheckError(f"cannot record in {path or 'a new folder'}: {why}") from error
        names = set(probe_names)
        old = sorted(p for p in self.path.glob(f"*{_SUFFIX}") if p.name.split(".")[0] in names)
        if old and not force:
            raise StreamcheckError(f"{old[0]} exists: pass --force to overwrite it")

    def path_for(self, *parts: str) -> Path:
        """Return, for example, `call.jsonl`, `call.2.jsonl` or `call.fix-1.jsonl`."""
        return self.path / (".".join(filter(None, parts)) + _SUFFIX)

    def keep_failures_of(self, checkup: Checkup) -> None:
        trials = [trial for each in checkup.diagnoses for fix in each.trials for trial in fix]
        runs = [*checkup.runs, *(trial.run for trial in trials)]
        self._failures = {run.recording for run in runs if run.status == "fail"}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.keeps_all:
            return
        for path in self.path.iterdir():
            if str(path) not in self._failures:
                with suppress(OSError):  # After Ctrl-C, Windows may find it still open.
                    path.unlink()
        if not self._failures:
            shutil.rmtree(self.path, ignore_errors=True)
