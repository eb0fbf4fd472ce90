"""What the two experiments' reports share: errors along an axis, and Theorem 2's table."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxsweep import Results
from jaxsweep.report import style
from jaxsweep.studies.world_models.claims import MAP

# The paper's errors exist only for a linear-Gaussian world, and a code as wide as its state.
THEORY = ("e_rep",)
SEEDS = f"Means over seeds, with 95% intervals, or each seed's point under {style.FEW_SEEDS} seeds."
ESTIMATES = (
    "Codes are whitened first. The best predictor is a quadratic regression on the code and the action, and "
    "the least risk is the same estimate for the true state on the same sample. Δ_enc is negative where a "
    "nonlinear feature is more predictable than the state."
)


def by_map(runs: pd.DataFrame, x: str, label: str, metrics: Mapping[str, str], columns: int = 3) -> Any:
    """A panel for each metric, with a line for each observation map."""
    figure, panels = style.panels(len(metrics), columns, size=(3.7, 3.0))
    for axes, (metric, name) in zip(panels, metrics.items(), strict=True):
        for series, (observed, part) in enumerate(runs.groupby(MAP, sort=False)):
            style.over_seeds(axes, part, x, metric, series, style.plain(observed))
        axes.set(xlabel=label, ylabel=name)
        if (runs[metric] > 0).all():
            style.log_scale(axes)
    return figure, panels


def views(results: Results, by: str) -> dict[Any, dict[str, np.ndarray]]:
    """The kept views of the lowest seed, for each value of `by`. Other dimensions than two keep none."""
    first = results.table.sort_values("seed", kind="stable").drop_duplicates(by).sort_index()
    found = {value: results.arrays(row).get("views") for row, value in first[by].items()}
    return {value: kept for value, kept in found.items() if kept is not None}


def theorem_2(by: str) -> Callable[[Results], pd.DataFrame]:
    names = {"gamma_rep": "γ_rep", "delta_enc": "Δ_enc", "delta_pred": "Δ_pred", "eta": "η"}
    names["whitened_distance"] = "E‖h − Qz‖²"
    return lambda results: results.table.groupby(by)[list(names)].median().round(4).rename(columns=names).reset_index()
