"""Do the actions vary enough, at a given state, to learn their effect? If not, where, and what would mend it?"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxsweep.studies.logged_data.actions import Actions
from jaxsweep.studies.logged_data.regression import Fits, best, least_variance

# Free shares: under the first there is no coverage, and from the last it is good, if no region is under the second.
NONE, LACKING, GOOD = 0.01, 0.05, 0.2
AIM = 0.3  # What the advised noise reaches, which leaves a margin.
_LEAST_REGION, _LEAST_ROWS, _ROWS_PER_ACTION = 0.05, 100, 20
_DEPTH, _BINS = 3, 20
Bounds = dict[int, tuple[float, float]]


@dataclasses.dataclass(frozen=True)
class Gap:
    """A part of the log that lacks exploration.

    Attributes:
        region: The lower and upper bounds of some states, with None for no bound. It is empty for the whole log.
        size: The share of the log's steps that are in it.
        free_share: That of its least explored direction.
        directions: Those that lack exploration, least explored first, as weights of amounts in their standard
            deviations, and of choices.
        noise: For each amount, the standard deviation of independent noise to add, in its own units.
        random_share: For each choice, the share of the steps on which to draw it uniformly.
    """

    region: dict[str, tuple[float | None, float | None]]
    size: float
    free_share: float
    directions: list[dict[str, float]]
    noise: dict[str, float]
    random_share: dict[str, float]


class _Cut(NamedTuple):
    cost: float
    column: int
    threshold: float


def _moments(free: np.ndarray) -> np.ndarray:
    return free.T @ free / len(free)


def free_share(free: np.ndarray) -> float:
    return least_variance(_moments(free))


def free_actions(fits: Fits, actions: Actions) -> np.ndarray:
    """What the state leaves open of each held-out action, scaled so that full exploration has the covariance I."""
    found = [errors @ actions.whitening for errors in fits.policy]
    return best(found, lambda free: np.exp(_log_volume(_moments(free)) - _log_volume(_moments(found[0]))))


def _log_volume(moments: np.ndarray) -> float:
    """Of the free actions' spread. It is small if any direction's share is."""
    return np.linalg.slogdet(moments + NONE * np.eye(len(moments)))[1]


def _cuts(x: np.ndarray, free: np.ndarray, least: int) -> Iterator[_Cut]:
    """Each way to part the rows at a quantile of one state. Its cost is that of two Gaussians for the free actions."""
    total = free.T @ free
    for column, values in enumerate(x.T):
        order = np.argsort(values)
        ranked = values[order]
        ends = np.unique(np.searchsorted(ranked, ranked[np.arange(1, _BINS) * len(x) // _BINS], side="right"))
        ends = ends[(ends >= least) & (ends <= len(x) - least)]
        below = np.zeros_like(total)
        for end, part in zip(ends, np.split(free[order], ends), strict=False):
            below = below + part.T @ part
            sides = ((end, below), (len(x) - end, total - below))
            cost = sum(count * _log_volume(sums / count) for count, sums in sides)
            yield _Cut(cost, column, float(ranked[end - 1] + ranked[end]) / 2)


def _lacking(x: np.ndarray, free: np.ndarray, limit: float) -> Iterator[tuple[Bounds, np.ndarray]]:
    """The boxes of a small regression tree whose free share is under `limit`, with their rows."""
    least = max(min(_LEAST_ROWS, len(x) // 3), _ROWS_PER_ACTION * free.shape[1], int(_LEAST_REGION * len(x)))

    def search(bounds: Bounds, rows: np.ndarray, depth: int) -> Iterator[tuple[Bounds, np.ndarray]]:
        if free_share(free[rows]) < limit:
            yield bounds, rows
        elif depth and (cut := min(_cuts(x[rows], free[rows], least), default=None)):
            low, high = bounds.get(cut.column, (-np.inf, np.inf))
            is_below = x[rows, cut.column] < cut.threshold
            yield from search(bounds | {cut.column: (low, cut.threshold)}, rows[is_below], depth - 1)
            yield from search(bounds | {cut.column: (cut.threshold, high)}, rows[~is_below], depth - 1)

    return search({}, np.arange(len(x)), _DEPTH)


def _direction(vector: np.ndarray, actions: Actions) -> dict[str, float]:
    weights: dict[str, float] = {}
    parts = zip(actions.split(vector), actions.split(actions.whitening @ vector), strict=True)
    for (control, own), (_, encoded) in parts:
        if control.width == 1:
            weights[control.name] = own[0]
        elif own.any():
            contrast = np.append(0, encoded) - encoded.sum() / len(control.choices)
            scaled = contrast * np.linalg.norm(own) / np.linalg.norm(contrast)
            weights |= dict(zip(control.choices, scaled, strict=True))
    sign = np.sign(max(weights.values(), key=abs))
    return {name: float(sign * weight) for name, weight in weights.items() if abs(weight) >= 0.1} or weights


def _gap(region: Bounds, size: float, free: np.ndarray, actions: Actions, states: Sequence[str]) -> Gap:
    shares, vectors = np.linalg.eigh(_moments(free))
    is_weak = shares < GOOD
    shortfall = vectors[:, is_weak] * (AIM - shares[is_weak]) @ vectors[:, is_weak].T
    # By Gershgorin's theorem, independent noise of these variances makes up the shortfall in every direction.
    noise, random_share = {}, {}
    for control, needed in actions.split(np.abs(shortfall).sum(1)):
        need = float(needed.max())
        if need < NONE:
            continue
        if control.choices:
            random_share[control.name] = min(AIM, need / (1 - AIM + need))
        else:  # The noise also adds to the variance of which the share is taken.
            noise[control.name] = float(np.sqrt(need / (1 - AIM) * control.variance))
    bounds = {
        states[column]: (low if np.isfinite(low) else None, high if np.isfinite(high) else None)
        for column, (low, high) in region.items()
    }
    directions = [_direction(vector, actions) for vector in vectors.T[is_weak]]
    return Gap(bounds, size, free_share(free), directions, noise, random_share)


def gaps(x: np.ndarray, free: np.ndarray, actions: Actions, states: Sequence[str]) -> list[Gap]:
    """The whole log if it lacks exploration, then the regions that are far worse than the whole, largest first."""
    share = free_share(free)
    found: list[tuple[Bounds, np.ndarray]] = [({}, np.arange(len(x)))] if share < GOOD else []
    if share >= NONE:
        found += sorted(_lacking(x, free, min(LACKING, share / 4)), key=lambda box: -len(box[1]))
    return [_gap(bounds, len(rows) / len(x), free[rows], actions, states) for bounds, rows in found]
