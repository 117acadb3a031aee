"""Pickles values for a forked job, without copying the objects that it already has.

A family is large and is compared by identity, and a pool of workers cannot be copied at all. Each
process has its own copy of those since the fork, so only an index is sent.
"""

import copyreg
import io
import pickle
from collections.abc import Sequence
from typing import Any


def _inherited_object(index: int) -> object:
    """Only its name is used: `Inherited.loads` puts the real look-up in its place."""
    raise pickle.UnpicklingError("only a process of the same command can read this")


class Inherited:
    """The objects that existed before the fork, and that tasks and results may refer to."""

    def __init__(self, objects: Sequence[object]) -> None:
        self._objects = objects
        self._indexes = {id(each): index for index, each in enumerate(objects)}
        # `persistent_id` would do too, but it costs a Python call for every string and number.
        self._reducers = dict.fromkeys(map(type, objects), self._reduce)

    def dumps(self, value: object) -> bytes:
        data = io.BytesIO()
        pickler = pickle.Pickler(data, pickle.HIGHEST_PROTOCOL)
        pickler.dispatch_table = copyreg.dispatch_table | self._reducers
        pickler.dump(value)
        return data.getvalue()

    def loads(self, data: bytes) -> Any:
        return _Unpickler(data, self._objects).load()

    def _reduce(self, value: object) -> Any:
        if id(value) in self._indexes:
            return _inherited_object, (self._indexes[id(value)],)
        return value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, objects: Sequence[object]) -> None:
        super().__init__(io.BytesIO(data))
        self._objects = objects

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _inherited_object.__name__):
            return self._objects.__getitem__
        return super().find_class(module, name)
