"""World models trained on a log, where no true state exists to score them against."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

import jaxsweep
from jaxsweep.errors import require
from jaxsweep.nn import State
from jaxsweep.studies.logged_data.actions import Actions
from jaxsweep.studies.logged_data.auditing import audit_log
from jaxsweep.studies.logged_data.reading.columns import Names
from jaxsweep.studies.logged_data.reading.log import read_transitions
from jaxsweep.studies.logged_data.regression import stretches
from jaxsweep.studies.world_models.learner import Learner, Transitions
from jaxsweep.studies.world_models.losses import covariance
from jaxsweep.studies.world_models.metrics import least_squares
from jaxsweep.studies.world_models.model import Architecture, WorldModel
from jaxsweep.studies.world_models.theorems import whitener

_TEST_ROWS, _NEIGHBOUR_ROWS, _KEPT_ROWS = 20_000, 4000, 1000
_DECODER_ROWS, _DECODER_FEATURES, _DECODER_RIDGE = 10_000, 256, 1e-5


def load(
    path: str,
    states: Names | None = None,
    actions: Names | None = None,
    next_states: Names | bool | None = None,
    episode: Names | bool | None = None,
    ends: Names | None = None,
    discrete: bool | None = None,
) -> jaxsweep.Dataset:
    """Reads and audits a log as `audit` does, and holds out every fifth stretch of it."""
    log = read_transitions(path, states, actions, next_states, episode, ends)
    controls = Actions.of(log, discrete)
    audit, a = audit_log(log, controls), controls.encoded(dtype=log.a.dtype)
    scaling = {}
    for name, values in {"x": log.x, "a": a}.items():
        scaling[f"{name}_mean"] = values.mean(0, dtype=float)
        scaling[f"{name}_scale"] = np.where(np.ptp(values, axis=0) > 0, values.std(0, dtype=float), 1)

    def standard(rows: np.ndarray) -> Transitions:
        x, next_x = log.pairs(rows)
        parts = ((x, "x"), (a[rows], "a"), (next_x, "x"))
        scaled = ((values - scaling[f"{name}_mean"]) / scaling[f"{name}_scale"] for values, name in parts)
        return Transitions(*(part.astype(np.float32) for part in scaled))  # type: ignore[arg-type]

    held_out = stretches(len(a)) % 5 == 4
    test = np.random.default_rng(0).permutation(np.flatnonzero(held_out))[:_TEST_ROWS]
    arrays = {"train": standard(~held_out), "test": standard(test), "action_scale": scaling["a_scale"].astype("f4")}
    notes = audit.to_dict() | dataclasses.asdict(audit.margins) | log.columns
    notes |= {"answers": audit.paragraphs(), "scaling": {name: values.tolist() for name, values in scaling.items()}}
    del notes["margins"], notes["columns"]
    return jaxsweep.Dataset(arrays, notes, "\n".join(audit.paragraphs().values()))


def decoder(key: Array, y: Float[Array, "n k"], x: Float[Array, "n d"]) -> Callable[[Array], Array]:
    """From whitened codes back to states: a ridge regression on the codes and on random smooth features of them."""
    weights, offsets = jnp.split(jax.random.normal(key, (y.shape[1] + 1, _DECODER_FEATURES)), [y.shape[1]])

    def features(codes: Array) -> Array:
        smooth = jnp.tanh(codes @ weights / np.sqrt(y.shape[1]) + offsets) / np.sqrt(_DECODER_FEATURES)
        return jnp.concatenate([codes, smooth, jnp.ones_like(codes[:, :1])], axis=1)

    seen = features(y)
    penalty = _DECODER_RIDGE * (len(y) + _DECODER_FEATURES) * jnp.eye(seen.shape[1])
    readout = jnp.linalg.solve(seen.T @ seen + penalty, seen.T @ x)
    return lambda codes: features(codes) @ readout


def conditional_excitation(y: Float[Array, "n d"], a: Float[Array, "n m"]) -> Array:
    """ρ_tr given whitened codes, from the differences between nearest neighbours, which suit any policy."""
    left = a - a.mean(0, keepdims=True) - y @ least_squares(y, a)
    distances = jnp.sum((y[:, None] - y[None]) ** 2, axis=-1)
    nearest = jnp.where(jnp.eye(len(y), dtype=bool), jnp.inf, distances).argmin(1)
    return jnp.maximum(jnp.linalg.eigvalsh(covariance(left - left[nearest]) / 2)[0], 0)


@dataclasses.dataclass(frozen=True)
class LoggedData(Learner):
    def check(self) -> None:
        super().check()
        require(self.loss.horizon == 1, f"loss.horizon={self.loss.horizon} must be 1: a log is read as single steps.")

    def _parts(self, data: dict[str, Any]) -> Architecture:
        return self.architecture(data["train"], dimensions=data["train"].x.shape[1])

    def init(self, key: Array, data: dict[str, Any]) -> State:
        return self.first_state(key, self._parts(data))

    def step(self, key: Array, state: State, data: dict[str, Any]) -> tuple[State, dict[str, Array]]:
        return self.update(key, state, data["train"], self._parts(data))

    @jax.default_matmul_precision("highest")
    def evaluate(self, key: Array, state: State, data: dict[str, Any]) -> dict[str, Any]:
        model, (x, a, next_x, _) = WorldModel(state.params, architecture=self._parts(data)), data["test"]
        y, next_y = model.encode(x), model.encode(next_x)
        whiten = whitener(next_y)
        missed = whiten(next_y) - whiten(model.predict(y, a))
        spectrum = (1 - jnp.linalg.eigvalsh(missed.T @ missed / len(missed))).clip(0, 1)
        codes, actions = whitener(y)(y), a * data["action_scale"][None]
        seen = data["train"].x[:: -(-len(data["train"].x) // _DECODER_ROWS)]
        decode = decoder(key, whiten(model.encode(seen)), seen)
        lost = jnp.mean((decode(whiten(y)) - x) ** 2, axis=0)
        return {
            "params": state.params,
            "lost": lost,
            "lost_most": lost.max(),
            "next_error": jnp.mean((decode(whiten(model.predict(y, a))) - next_x) ** 2, axis=0),
            "copy_error": jnp.mean((x - next_x) ** 2, axis=0),
            "codes": codes[:_KEPT_ROWS],
            "held_out_error": jnp.mean(missed**2),
            "gamma_rep": spectrum.min() - spectrum.max() ** 2,
            "rho_tr": conditional_excitation(codes[:_NEIGHBOUR_ROWS], actions[:_NEIGHBOUR_ROWS]),
            "least_variance": jnp.linalg.eigvalsh(covariance(y))[0],
        }
