"""The constants in which a merged program's members differ. Those that exceed their share of memory wait on disk."""

import gc
import shutil
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path

import numpy as np

from jaxsweep.errors import writing_to

Held = Callable[[], np.ndarray]
_SMALL_BYTES = 2**16


class Shelf:
    def __init__(self, budget: int) -> None:
        self._budget, self._held, self._uncollected = budget, 0, 0
        self._folder: Path | None = None

    def put(self, constant: np.ndarray) -> Held:
        self._held += constant.nbytes
        self._uncollected += constant.nbytes
        if self._uncollected > self._budget:  # Traces that have ended hold theirs until they are collected.
            gc.collect()
            self._uncollected = 0
        if self._held <= self._budget or constant.nbytes <= _SMALL_BYTES:
            return lambda: constant
        if self._folder is None:
            self._folder = Path(tempfile.mkdtemp(prefix="jaxsweep-"))
            weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        path, dtype, shape = self._folder / str(self._held), constant.dtype, constant.shape
        with writing_to(self._folder):
            path.write_bytes(np.ascontiguousarray(constant).reshape(-1).view(np.uint8).data)
        return lambda: np.fromfile(path, np.uint8).view(dtype).reshape(shape)
