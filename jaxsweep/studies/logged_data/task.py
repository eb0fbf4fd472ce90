"""World models trained on a log, where no true state exists to score them against."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

import jaxsweep
from jaxsweep.errors import require
from jaxsweep.nn import State
from jaxsweep.studies.logged_data.columns import Names, read_transitions
from jaxsweep.studies.logged_data.margins import blocks, estimate_margins
from jaxsweep.studies.logged_data.verdict import verdict
from jaxsweep.studies.world_models.learner import Learner, Transitions
from jaxsweep.studies.world_models.losses import covariance
from jaxsweep.studies.world_models.metrics import least_squares
from jaxsweep.studies.world_models.model import Architecture, WorldModel
from jaxsweep.studies.world_models.theorems import whitener

_TEST_ROWS, _NEIGHBOUR_ROWS, _KEPT_ROWS = 20_000, 4000, 1000


def load(
    path: str,
    states: Names = "x",
    actions: Names = "a",
    next_states: Names | None = None,
    episode: str | bool = "episode",
) -> jaxsweep.Dataset:
    """Reads a log as `read_transitions` does, estimates its margins, and holds out every fifth stretch of it."""
    x, a, next_x, columns = read_transitions(path, states, actions, next_states, episode)
    margins = estimate_margins(x, a, next_x)
    scaling = {"x_mean": x.mean(0), "x_scale": x.std(0), "a_mean": a.mean(0), "a_scale": a.std(0)}
    scaling |= {name: np.where(scaling[name] > 0, scaling[name], 1) for name in ("x_scale", "a_scale")}
    x, next_x = ((states - scaling["x_mean"]) / scaling["x_scale"] for states in (x, next_x))
    standard = [part.astype(np.float32) for part in (x, (a - scaling["a_mean"]) / scaling["a_scale"], next_x)]
    held_out = blocks(len(x)) % 5 == 4
    test = np.random.default_rng(0).permutation(np.flatnonzero(held_out))[:_TEST_ROWS]
    arrays = {
        "train": Transitions(*(part[~held_out] for part in standard)),
        "test": Transitions(*(part[test] for part in standard)),
        "action_scale": scaling["a_scale"].astype(np.float32),
    }
    notes = dataclasses.asdict(margins) | {"transitions": len(x), **columns}
    notes["scaling"] = {name: values.tolist() for name, values in scaling.items()}
    return jaxsweep.Dataset(arrays, notes, verdict(notes))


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
        return {
            "params": state.params,
            "codes": codes[:_KEPT_ROWS],
            "held_out_error": jnp.mean(missed**2),
            "gamma_rep": spectrum.min() - spectrum.max() ** 2,
            "rho_tr": conditional_excitation(codes[:_NEIGHBOUR_ROWS], actions[:_NEIGHBOUR_ROWS]),
            "least_variance": jnp.linalg.eigvalsh(covariance(y))[0],
        }
