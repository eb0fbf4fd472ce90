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
    """Each curve by its dotted name, on one `step`, with NaN where it has no value."""
    lines = list(_lines(curves, "" if isinstance(curves, dict) else "curve", None))
    if not lines:
        return {}
    first = lines[0][1]
    if all(np.array_equal(own, first) for _, own, _ in lines):
        return {name: curve.astype(np.result_type(curve, float)) for name, _, curve in lines} | {"step": first}
    steps = np.unique(np.concatenate([own for _, own, _ in lines]))
    spread = {name: np.full(len(steps), np.nan) for name, _, _ in lines}
    for name, own, curve in lines:
        spread[name][np.searchsorted(steps, own)] = curve
    return spread | {"step": steps}


def _lines(tree: Any, name: str, steps: Any) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """A curve has the nearest `step` beside or above it, if that has its length. Otherwise it counts from one."""
    if isinstance(tree, dict):
        for key, child in tree.items():
            if key != "step":
                yield from _lines(child, f"{name}.{key}" if name else str(key), tree.get("step", steps))
    elif isinstance(tree, np.ndarray) and tree.ndim == 1:
        yield name, steps if np.shape(steps) == tree.shape else np.arange(1, len(tree) + 1), tree
