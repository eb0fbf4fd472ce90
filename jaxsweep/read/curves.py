"""A run's stored curves, as arrays of one length beside their steps."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxsweep.values.paths import CURVE_STEPS


def on_common_steps(curves: Any) -> Any:
    """Puts the metrics that a task gave only now and then on one `step` with the others, with NaN between."""
    if not (isinstance(curves, dict) and CURVE_STEPS in curves):
        return curves
    values = {name: curve for name, curve in curves.items() if name not in ("step", CURVE_STEPS)}
    own = {name: curves[CURVE_STEPS].get(name, curves["step"]) for name in values}
    steps = np.setdiff1d(np.concatenate([curves["step"], *own.values()]), [0]).astype(curves["step"].dtype)
    spread = {"step": steps}
    for name, curve in values.items():
        taken = own[name] > 0
        spread[name] = np.full(len(steps), np.nan, curve.dtype)
        spread[name][np.searchsorted(steps, own[name][taken])] = curve[taken]
    return spread


def series(curves: Any) -> dict[str, np.ndarray]:
    """Each curve by its dotted name, padded to the longest, and their `step`."""
    named = dict(_lines(curves, "" if isinstance(curves, dict) else "curve"))
    if not named:
        return {}
    length = max(map(len, named.values()))
    padded = {name: np.append(curve, np.full(length - len(curve), np.nan)) for name, curve in named.items()}
    return padded | {"step": named.get("step", np.arange(1, length + 1))}


def _lines(tree: Any, name: str) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(tree, dict):
        for key, child in tree.items():
            yield from _lines(child, f"{name}.{key}" if name else str(key))
    elif isinstance(tree, np.ndarray) and tree.ndim == 1:
        yield name, tree
