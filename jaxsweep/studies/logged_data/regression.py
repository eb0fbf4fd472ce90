"""What is left of a signal once it is predicted, linearly and otherwise, on rows held out from the fit."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
from scipy import optimize
from scipy.spatial import KDTree

from jaxsweep import nn
from jaxsweep.errors import require
from jaxsweep.studies.logged_data.reading.episodes import row_hashes

LEAST_ROWS, STRETCHES = 200, 100
_MOST_ROWS, _MOST_NUMBERS = 100_000, 2_000_000
_NEIGHBOURS, _TREE_DIMENSIONS = 3, 6
_AT_LIMITS, _REFITTED_ROWS, _SHRINKAGE = 0.05, 5000, 1e-3
_BATCH, _ROUND, _LEAST_ROUNDS, _MOST_ROUNDS, _ROWS_PER_ROUND = 128, 200, 8, 20, 500
_CHECKED_ROWS, PADDED_WIDTH = 2048, 32
# A nonlinear regression replaces the linear one only if it leaves less than this share of its error.
_CLEARLY_BETTER = 0.9


def stretches(rows: int) -> np.ndarray:
    """Numbers stretches of consecutive rows. Steps close in time are not independent, but stretches nearly are."""
    return np.arange(rows) * STRETCHES // rows


def sampled(rows: int, width: int) -> np.ndarray:
    """The rows of a log that the estimates use, in order."""
    require(rows >= LEAST_ROWS, f"The log has {rows} transitions, and the estimates need at least {LEAST_ROWS}.")
    size = min(rows, _MOST_ROWS, max(_MOST_ROWS // 10, _MOST_NUMBERS // width))
    return np.sort(np.random.default_rng(0).choice(rows, size, replace=False))


def covariance(rows: np.ndarray) -> np.ndarray:
    return np.atleast_2d(np.cov(rows.T))


def least_variance(matrix: np.ndarray) -> float:
    return max(0.0, float(np.linalg.eigvalsh(matrix)[0]))


def deviations(sample: np.ndarray) -> np.ndarray:
    """Each column's standard deviation. That of a constant is infinite, so that dividing by it gives zero."""
    return np.where(np.ptp(sample, axis=0) > 0, sample.std(0), np.inf)


def whitener(sample: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """An affine map to mean 0 and covariance I, whatever the units. It drops directions that do not vary."""
    mean, scale = sample.mean(0), deviations(sample)
    standard = (sample - mean) / scale
    values, vectors = np.linalg.eigh(standard.T @ standard / len(sample))
    kept = values > 1e-9
    matrix = vectors[:, kept] / np.sqrt(values[kept])
    if kept.all():  # The symmetric root keeps each coordinate as near as it can be to its column.
        matrix = matrix @ vectors.T
    return lambda rows: (rows - mean) / scale @ matrix


@jax.jit
def _trained(seen: Any, count: jax.Array, checked: Any, used: jax.Array, rounds: jax.Array, queries: Any) -> jax.Array:
    """Fits the first `count` rows and the `used` outputs, and answers with the round that did best on `checked`."""
    network: Any = nn.MLP(64, 4, len(used), jax.nn.silu, "he")
    schedule = nn.warmup_cosine(1e-2, 50, 1000)
    optimizer = optax.adam(lambda step: schedule(1000 * step / (rounds * _ROUND)))

    def loss(params: Any, inputs: jax.Array, targets: jax.Array) -> jax.Array:
        return jnp.mean(used[None] * (network.apply(params, inputs) - targets) ** 2)

    def step(state: nn.State, rows: jax.Array) -> tuple[nn.State, None]:
        return state.updated(optimizer, jax.grad(loss)(state.params, *(part[rows] for part in seen))), None

    def one_round(number: jax.Array, carried: Any) -> Any:
        state, best, least = carried
        batches = jax.random.randint(jax.random.key(1 + number), (_ROUND, _BATCH), 0, count)
        state, _ = jax.lax.scan(step, state, batches)
        error = loss(state.params, *checked)
        return state, optax.tree.where(error < least, state.params, best), jnp.fmin(error, least)

    first = network.init(jax.random.key(0), queries[0])
    _, best, _ = jax.lax.fori_loop(0, rounds, one_round, (nn.State.create(optimizer, first), first, jnp.inf))
    return network.apply(best, queries)


def _network(inputs: np.ndarray, targets: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """A small network's answers. Its arrays are padded, so that most fits share one compiled program."""
    width = math.ceil(max(inputs.shape[1], targets.shape[1]) / PADDED_WIDTH) * PADDED_WIDTH

    def padded(array: np.ndarray, rows: int = min(_MOST_ROWS // 2, _MOST_NUMBERS // width)) -> np.ndarray:
        filled = np.zeros((max(rows, len(array)), width), np.float32)
        filled[: len(array), : array.shape[1]] = array
        return filled

    is_checked = stretches(len(inputs)) % 8 == 0
    checked = np.resize(np.random.default_rng(0).permutation(np.flatnonzero(is_checked)), _CHECKED_ROWS)
    answers = _trained(
        [padded(part[~is_checked]) for part in (inputs, targets)],
        np.sum(~is_checked),
        [padded(part[checked], 0) for part in (inputs, targets)],
        padded(np.ones_like(targets[:1]), 0)[0],
        np.clip(len(inputs) // _ROWS_PER_ROUND, _LEAST_ROUNDS, _MOST_ROUNDS),
        padded(queries),
    )
    return np.asarray(answers)[: len(queries), : targets.shape[1]].astype(float)


def _saturating(inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Refits a linear regression for the targets that are often at a limit, as a controller's actions are.

    Its answers will be clipped, so overshooting a limit costs nothing. That lets it learn a switch from few rows.
    """
    sides = (targets == targets.max(0)).astype(int) - (targets == targets.min(0))
    is_limited = np.mean(sides != 0, axis=0) >= _AT_LIMITS
    if not is_limited.any():
        return weights
    rows, scale = np.random.default_rng(0).permutation(len(inputs))[:_REFITTED_ROWS], targets[:, is_limited].std(0)
    seen, wanted, sides = inputs[rows], targets[rows][:, is_limited] / scale, sides[rows][:, is_limited]

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        errors = seen @ flat.reshape(len(weights), -1) - wanted
        errors = np.where(sides * errors > 0, 0, errors)
        return np.sum(errors**2) + _SHRINKAGE * flat @ flat, 2 * ((seen.T @ errors).ravel() + _SHRINKAGE * flat)

    first = (weights[:, is_limited] / scale).ravel()
    found = optimize.minimize(loss, first, jac=True, method="L-BFGS-B", options={"maxiter": 100})
    refitted = weights.copy()
    refitted[:, is_limited] = found.x.reshape(len(weights), -1) * scale
    return refitted


def _looked_up(inputs: np.ndarray, targets: np.ndarray, is_held_out: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The errors of the mean of the fitted rows that have the same inputs, or `others` where there are none.

    Only such a table suits states that are labels, as a grid's cells are. The noise of k rows adds 1/k to its error.
    """
    groups = row_hashes(inputs.astype(np.float32)).to_numpy()
    table = pd.DataFrame(targets[~is_held_out]).groupby(groups[~is_held_out])
    means, counts = (part.reindex(groups[is_held_out]).to_numpy() for part in (table.mean(), table.size()))
    errors = (targets[is_held_out] - means) / np.sqrt(1 + 1 / counts[:, None])
    return np.where(np.isnan(errors), others, errors)


def residuals(inputs: np.ndarray, targets: np.ndarray, is_held_out: np.ndarray) -> list[np.ndarray]:
    """The errors on held-out rows of a linear regression, of a clipped one, and of nonlinear ones that correct that."""
    fitted, affine = ~is_held_out, np.c_[inputs, np.ones(len(inputs))]
    seen = affine[fitted]
    weights = np.linalg.lstsq(seen, targets[fitted])[0]
    linear = targets[is_held_out] - affine[is_held_out] @ weights
    errors = targets - (affine @ _saturating(seen, targets[fitted], weights)).clip(targets.min(0), targets.max(0))
    left, clipped = errors[fitted], errors[is_held_out]
    scale = left.std(0) + np.finfo(float).tiny
    found = [linear, clipped, clipped - scale * _network(inputs[fitted], left / scale, inputs[is_held_out])]
    if inputs.shape[1] <= _TREE_DIMENSIONS:
        # Neighbours follow a policy that changes too fast for the network. Their own noise adds 1/k to the error.
        _, nearest = KDTree(inputs[fitted]).query(inputs[is_held_out], _NEIGHBOURS, eps=0.2)
        found.append((clipped - left[nearest].mean(1)) / np.sqrt(1 + 1 / _NEIGHBOURS))
    if len(np.unique(inputs[:, 0].astype(np.float32))) < len(inputs) / 2:  # The inputs may repeat.
        found.append(_looked_up(inputs, targets, is_held_out, found[-1]))
    return found


def best(found: list[np.ndarray], measure: Callable[[np.ndarray], float]) -> np.ndarray:
    """Of what `residuals` gave, the errors that are least by `measure`."""
    nonlinear = min(found[1:], key=measure)
    return nonlinear if measure(nonlinear) < _CLEARLY_BETTER * measure(found[0]) else found[0]


def best_columns(found: list[np.ndarray]) -> np.ndarray:
    """The least errors for each column. Those of neighbours hold their noise too, and must be clearly less."""
    sizes = np.stack([np.mean(errors**2, axis=0) for errors in found])
    sizes[3:] /= _CLEARLY_BETTER
    return np.choose(sizes.argmin(0), found)


@dataclasses.dataclass(frozen=True)
class Fits:
    """Transitions in double precision, with every other stretch held out.

    Attributes:
        z, next_z, white_a: The same, whitened.
        policy: The errors of each regression of the action on the state.
        dynamics: Those of the next state on the state and the action.
    """

    x: np.ndarray
    a: np.ndarray
    next_x: np.ndarray
    z: np.ndarray
    white_a: np.ndarray
    next_z: np.ndarray
    is_held_out: np.ndarray
    policy: list[np.ndarray]
    dynamics: list[np.ndarray]

    @classmethod
    def of(cls, *transitions: np.ndarray) -> "Fits":
        x, a, next_x = (np.asarray(part, float) for part in transitions)
        whiten, is_held_out = whitener(x), stretches(len(x)) % 2 == 1
        z, white_a = whiten(x), whitener(a)(a)
        require(z.shape[1], "The states never change, so there is nothing to identify.")
        policy = residuals(z, a - a.mean(0), is_held_out)
        dynamics = residuals(np.c_[z, white_a], next_x - x, is_held_out)
        return cls(x, a, next_x, z, white_a, whiten(next_x), is_held_out, policy, dynamics)
