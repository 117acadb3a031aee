"""Opens a stream a second time, for the commands that first look through all their inputs."""

from streamcheck.errors import StreamcheckError
from streamcheck.model.inputs import LoadedInput
from streamcheck.sources.files import is_pipe
from streamcheck.sources.loading import Loader


class Reopener:
    """It keeps the last file that it opened, and any input that cannot be read twice."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._piped: dict[str, list[LoadedInput]] = {}
        self._last: dict[str, list[LoadedInput]] = {}

    def load_all(self, name: str) -> list[LoadedInput]:
        if found := self._piped.get(name) or self._last.get(name):
            return found
        self._last = {}  # A long stream should not stay in memory while the next one is read.
        found = self._loader.load_all(name)
        (self._piped if is_pipe(name) else self._last)[name] = found
        return found

    def load(self, name: str, number: int) -> LoadedInput:
        """Return the file's stream with this number, which it had when it was first opened."""
        for loaded in self.load_all(name):
            if loaded.position.number == number:
                return loaded
        raise StreamcheckError(f"{name} changed while it was being read: run the command again")
