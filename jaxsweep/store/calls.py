"""The long calls of a Hydra application: their outputs, and what they gave to their callbacks on the way."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxsweep.store import arrays, files
from jaxsweep.values.digests import digest
from jaxsweep.values.paths import Arrays

# A call is kept if it has no more bytes than this, or than this for each second that it took.
_KEPT_BYTES, _KEPT_BYTES_PER_SECOND = 2**20, 2**24
_SUFFIX = ".safetensors"
Heard = tuple[int, list[np.ndarray]]  # The slot of a callback, and its values.


class StoredCall(NamedTuple):
    outputs: list[np.ndarray]
    heard: list[Heard]


def folder_of(sweep: str) -> str:
    """Its name under `states`, as deleting it loses only time."""
    return digest(f"calls of {sweep}")


class CallFolder:
    def __init__(self, store: Path, sweep: str) -> None:
        self._path = store / "states" / folder_of(sweep)
        self._names = {name.partition("-")[0]: name for name in files.names(self._path, _SUFFIX)}

    def add(self, identity: str, outputs: Sequence[np.ndarray], heard: Sequence[Heard], seconds: float) -> None:
        stored: Arrays = {("outputs", place): np.asarray(output) for place, output in enumerate(outputs)}
        stored["order",] = np.array([slot for slot, _ in heard], np.int32)
        for slot in {slot for slot, _ in heard}:
            columns = zip(*(values for own, values in heard if own == slot), strict=True)
            stored |= {("heard", slot, place): np.stack(column) for place, column in enumerate(columns)}
        if sum(array.nbytes for array in stored.values()) <= max(_KEPT_BYTES, _KEPT_BYTES_PER_SECOND * seconds):
            pieces = arrays.encoded([{path: array[None] for path, array in stored.items()}])
            self._names[identity] = files.write_checked(self._path, pieces, _SUFFIX, f"{identity}-").name

    def read(self, identity: str) -> StoredCall | None:
        if identity not in self._names or not files.intact(path := self._path / self._names[identity]):
            return None
        stored = {name: array[0] for name, array in arrays.read(path).items()}

        def under(*prefix: str | int) -> list[np.ndarray]:
            return [np.asarray(stored[name]) for name in sorted(name for name in stored if name[:-1] == prefix)]

        order = stored["order",].tolist()
        turns = {slot: zip(*under("heard", slot), strict=True) for slot in set(order)}
        return StoredCall(under("outputs"), [(slot, list(map(np.asarray, next(turns[slot], ())))) for slot in order])
