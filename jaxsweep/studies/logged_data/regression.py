"""What is left of a signal once it is predicted, linearly and otherwise, on rows held out from the fit."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.spatial import KDTree

from jaxsweep import nn

_FITTED_ROWS, _NEIGHBOURS, _TREE_DIMENSIONS = 100_000, 3, 6
_STEPS, _BATCH = 2500, 256


def whitener(sample: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """An affine map to mean 0 and covariance I, whatever the units. It drops directions that do not vary."""
    mean, scale = sample.mean(0), sample.std(0)
    scale = np.where(np.ptp(sample, axis=0) > 0, scale, np.inf)
    standard = (sample - mean) / scale
    values, vectors = np.linalg.eigh(standard.T @ standard / len(sample))
    kept = values > 1e-9
    matrix = vectors[:, kept] / np.sqrt(values[kept])
    if kept.all():  # The symmetric root keeps each coordinate as near as it can be to its column.
        matrix = matrix @ vectors.T
    return lambda rows: (rows - mean) / scale @ matrix


@jax.jit
def _network(inputs: jax.Array, targets: jax.Array, queries: jax.Array) -> jax.Array:
    network: Any = nn.MLP(64, 4, targets.shape[1], jax.nn.silu, "he")
    optimizer = optax.adam(nn.warmup_cosine(5e-3, _STEPS // 20, _STEPS))

    def step(state: nn.State, key: jax.Array) -> tuple[nn.State, None]:
        rows = jax.random.randint(key, (_BATCH,), 0, len(inputs))
        gradient = jax.grad(lambda p: jnp.mean((network.apply(p, inputs[rows]) - targets[rows]) ** 2))(state.params)
        return state.updated(optimizer, gradient), None

    first = nn.State.create(optimizer, network.init(jax.random.key(0), inputs[0]))
    last, _ = jax.lax.scan(step, first, jax.random.split(jax.random.key(1), _STEPS))
    return network.apply(last.params, queries)


def residuals(inputs: np.ndarray, targets: np.ndarray, fitted: np.ndarray, held_out: np.ndarray) -> list[np.ndarray]:
    """The errors on the rows `held_out` of a linear regression, and of nonlinear ones that correct it."""
    fitted = np.random.default_rng(0).permutation(fitted)[:_FITTED_ROWS]
    seen, queried = (np.c_[inputs[rows], np.ones(len(rows))] for rows in (fitted, held_out))
    weights = np.linalg.lstsq(seen, targets[fitted])[0]
    left, linear = targets[fitted] - seen @ weights, targets[held_out] - queried @ weights
    scale = left.std(0) + np.finfo(float).tiny
    found = [
        linear,
        linear - scale * np.asarray(_network(inputs[fitted], left / scale, inputs[held_out]), float),
    ]
    if inputs.shape[1] <= _TREE_DIMENSIONS:
        # Neighbours follow a policy that changes too fast for the network. Their own noise adds 1/k to the error.
        _, nearest = KDTree(inputs[fitted]).query(inputs[held_out], _NEIGHBOURS, eps=0.2)
        found.append((linear - left[nearest].mean(1)) / np.sqrt(1 + 1 / _NEIGHBOURS))
    return found
