"""Naming the arrays of a tree, and the names that jaxsweep keeps for itself."""

from collections.abc import Iterable
from typing import Any

import numpy as np

TreePath = tuple[str | int, ...]
Arrays = dict[TreePath, np.ndarray]

RESERVED = ("seed", "status", "block", "exception", "run", "sweep", "diverged_step", "best_step", "pruned_step")
"""The columns that no field or metric can be called."""

STATE = "_state"
"""Where a pruned run or a checkpoint keeps the state that it goes on from."""

CURVE_STEPS = "_steps"
"""Where, under `curves`, a metric that has a value only now and then keeps the steps of its points."""


def named(key_path: Iterable[Any]) -> TreePath:
    """One of JAX's paths, as the keys, indices and attribute names along it."""

    def name(entry: Any) -> str | int:
        key = next(getattr(entry, kind) for kind in ("key", "idx", "name") if hasattr(entry, kind))
        return key if isinstance(key, int) else str(key)

    return tuple(map(name, key_path))


def dotted(path: TreePath) -> str:
    return ".".join(map(str, path))
