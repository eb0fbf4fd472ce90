"""Does the past predict what the state does not? If so, the log lacks something that the policy or the system has."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxsweep.studies.logged_data.actions import MOST_VALUES, Actions
from jaxsweep.studies.logged_data.reading.log import Log
from jaxsweep.studies.logged_data.regression import (
    LEAST_ROWS,
    PADDED_WIDTH,
    STRETCHES,
    Fits,
    best_columns,
    deviations,
    residuals,
    stretches,
)

# A regression's own error is a function of the state, and so lasts from step to step as a hidden cause does. Two
# floors keep it from passing for one: the past must explain a share of the whole signal, and not just of that error,
# and it may hardly use what the state all but fixes.
NOTABLE, _RIDGE = 0.05, 0.02
_OFTEN, _LEAST_UNCLIPPED = 0.01, 0.1  # Shares of the steps.
_STEPS, _STANDARD_ERRORS, _FOLDS = 3, 3, 5


class Trace(NamedTuple):
    """The past explains a further `share` of the variance of an action, or of a state's change."""

    name: str
    share: float


@dataclasses.dataclass(frozen=True)
class History:
    """Attributes:
    steps: How far back it looked. This is 0 if too few of the log's transitions follow each other.
    action, state: Those of which the past explains most, beyond what chance would.
    clipped: The states that are often at a limit. The next state was not looked at on those steps.
    """

    steps: int = 0
    action: Trace | None = None
    state: Trace | None = None
    clipped: Sequence[str] = ()

    @property
    def is_hidden(self) -> bool:
        return any(trace and trace.share >= NOTABLE for trace in (self.action, self.state))


def _earlier(previous: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """The transitions one, two and more steps before `rows`, or −1, for as many steps as most episodes have."""
    found = [previous[rows]]
    while len(found) < _STEPS:
        found.append(np.where(found[-1] < 0, -1, previous[found[-1]]))
    enough = max(LEAST_ROWS // 2, np.sum(found[0] >= 0) / 2)
    return [earlier for earlier in found if np.sum(earlier >= 0) >= enough]


def _step(log: Log, actions: Actions, transitions: np.ndarray) -> np.ndarray:
    x, next_x = log.pairs(transitions)
    return np.c_[next_x - x, actions.encoded(transitions)]


def _unforeseen(steps: list[np.ndarray], z: np.ndarray, is_held_out: np.ndarray) -> np.ndarray:
    """What the state does not tell of the earlier steps. Wide ones are fitted in turn, which takes less memory."""
    parts = steps if len(steps) * steps[0].shape[1] > PADDED_WIDTH else [np.hstack(steps)]
    standard = ((part - part.mean(0)) / deviations(part) for part in parts)
    return np.hstack([best_columns(residuals(z, part, is_held_out)) for part in standard])


def _at_limits(x: np.ndarray) -> np.ndarray:
    """Where a continuous state is at a limit that it often reaches, unless that would leave too few steps.

    A clipped reading plainly hides the true value, which the past then tells of. That is no sign of an unlogged cause.
    """
    is_extreme = (x == x.min(0)) | (x == x.max(0))
    is_continuous = np.array([len(np.unique(column)) > MOST_VALUES for column in x.T])
    found = is_extreme & is_continuous & (is_extreme.sum(0) > max(2, _OFTEN * len(x)))
    is_enough = np.sum(~found.any(1)) >= max(LEAST_ROWS // 4, _LEAST_UNCLIPPED * len(x))
    return found & is_enough


def _without(signal: np.ndarray, causes: np.ndarray) -> np.ndarray:
    causes = np.c_[causes, np.ones(len(causes))]
    return signal - causes @ np.linalg.lstsq(causes, signal)[0]


def _explained(signal: np.ndarray, past: np.ndarray) -> np.ndarray:
    """For each column, the variance that a ridge regression on `past` removes on other rows. Zero if it may be luck."""
    signal, stretch = signal - signal.mean(0), stretches(len(signal)) // 2
    gains, products, crossed = np.zeros_like(signal), past.T @ past, past.T @ signal
    for fold in range(_FOLDS):
        rows = stretch % _FOLDS == fold
        penalty = (_RIDGE * np.sum(~rows) + past.shape[1]) * np.eye(past.shape[1])
        weights = np.linalg.solve(products - past[rows].T @ past[rows] + penalty, crossed - past[rows].T @ signal[rows])
        gains[rows] = signal[rows] ** 2 - (signal[rows] - past[rows] @ weights) ** 2
    means = np.stack([gains[stretch == number].mean(0) for number in np.unique(stretch)])
    is_sure = means.mean(0) > _STANDARD_ERRORS * means.std(0, ddof=1) / np.sqrt(len(means))
    return np.where(is_sure, gains.mean(0), 0)


def _strongest(names: list[str], shares: np.ndarray) -> Trace | None:
    return Trace(names[shares.argmax()], min(1.0, float(shares.max()))) if shares.any() else None


def history(log: Log, actions: Actions, rows: np.ndarray, fits: Fits) -> History:
    """`fits` are of the log's `rows`."""
    earlier = _earlier(log.previous, rows)
    if not earlier:
        return History()
    has_past = earlier[-1] >= 0
    is_held_out, scored = fits.is_held_out[has_past], has_past[fits.is_held_out]
    if min(is_held_out.sum(), (~is_held_out).sum()) < STRETCHES // 4:
        return History()
    past = _unforeseen([_step(log, actions, each[has_past]) for each in earlier], fits.z[has_past], is_held_out)
    # Against the size of a change, and not its spread, which for a clock is all rounding.
    sizes = np.sqrt(np.mean((fits.next_x - fits.x) ** 2, axis=0))
    surprise = best_columns(fits.dynamics)[scored] / np.where(sizes > 0, sizes, np.inf)
    free = best_columns([errors @ actions.whitening for errors in fits.policy])
    of_actions = _explained(free[scored], past - past.mean(0))
    at_limits, states = _at_limits(fits.x[fits.is_held_out][scored]), log.columns["states"]
    is_read = ~at_limits.any(1)
    known = np.c_[free, fits.z[fits.is_held_out]][scored]
    of_states = _explained(surprise[is_read], _without(past[is_read], known[is_read]))
    clipped = [states[column] for column in np.flatnonzero(at_limits.any(0))]
    controls = [control.name for control in actions.controls for _ in range(control.width)]
    return History(len(earlier), _strongest(controls, of_actions), _strongest(states, of_states), clipped)
