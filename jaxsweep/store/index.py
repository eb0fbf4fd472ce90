"""Which files of a folder hold which runs, so that a small call need not open them all.

The index is only a short cut. What it points to is read and checked, and files that it lacks are read in full.
"""

import contextlib
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from jaxsweep.errors import StoreError
from jaxsweep.store import files
from jaxsweep.values import digests

NAME = "index.npy"
_KEY_DIGITS = 16


def keys(identities: np.ndarray | pd.Series) -> np.ndarray:
    """Each identity folded into one number. Two runs that share it only cost a look into one more file."""
    if isinstance(identities, pd.Series):
        fixed = pa.table({"run": identities})["run"].combine_chunks().cast(pa.binary(digests.LENGTH))
        identities = np.frombuffer(fixed.buffers()[1], f"S{digests.LENGTH}")[fixed.offset :][: len(fixed)]
    words = np.ascontiguousarray(identities).view("<u8").reshape(-1, digests.LENGTH // 8)
    return words[:, 0] ^ (words[:, 1] << np.uint64(4))  # A hexadecimal digit varies in about half of its byte.


def _number(digest: str) -> int:
    return int(digest[:_KEY_DIGITS], 16)


class Index:
    """One array: the number of files, their digests, the sorted keys of their runs, and the file of each key."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / NAME
        self._keys = self._holders = np.zeros(0, np.uint64)
        self._files: set[int] = set()
        with contextlib.suppress(OSError, ValueError, EOFError, IndexError):
            # Mapped, so that a search reads only the pages that it lands on.
            stored = np.load(self._path, mmap_mode="r")
            count = int(stored[0])
            self._keys, self._holders = stored[1 + count :].reshape(2, -1)
            self._files = set(stored[1 : 1 + count].tolist())

    def covers(self, digest: str) -> bool:
        return _number(digest) in self._files

    def holders(self, wanted: np.ndarray, among: Collection[str]) -> set[str]:
        """The digests of the files that hold any of the `wanted` keys."""
        first, last = (np.searchsorted(self._keys, wanted, side) for side in ("left", "right"))
        found: set[int] = set()
        for offset in range(int((last - first).max(initial=0))):
            found.update(np.unique(self._holders[(first + offset)[first + offset < last]]).tolist())
        return {digest for digest in among if _number(digest) in found}

    def extend(self, added: Mapping[str, np.ndarray]) -> None:
        """Adds files, by digest with their keys. A store that cannot be written is merely slower."""
        holders = [np.full(len(held), _number(digest), np.uint64) for digest, held in added.items()]
        all_keys, all_holders = np.concatenate([self._keys, *added.values()]), np.concatenate([self._holders, *holders])
        order = np.argsort(all_keys, kind="stable")
        self._keys, self._holders = all_keys[order], all_holders[order]
        self._files.update(map(_number, added))
        heading = np.array([len(self._files), *self._files], np.uint64)
        with contextlib.suppress(StoreError), files.creating(self._path) as file:
            np.save(file, np.concatenate([heading, self._keys, self._holders]))
