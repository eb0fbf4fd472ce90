"""One world model, trained on a simulated world and scored against its truth."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxsweep.nn import State
from jaxsweep.studies import checks
from jaxsweep.studies.world_models import metrics, theorems, views
from jaxsweep.studies.world_models.learner import Learner, Transitions
from jaxsweep.studies.world_models.model import WorldModel
from jaxsweep.studies.world_models.systems import ControlledSystem, Rotations
from jaxsweep.studies.world_models.world import representation_margin, transition_margin


@dataclasses.dataclass(frozen=True)
class Sizes:
    """How many transitions train and test a model, and how many states fit its alignment."""

    train: int = 100_000
    test: int = 10_000
    alignment: int = 5000

    def check(self) -> None:
        checks.positive("transitions", self, "train", "test", "alignment")


@dataclasses.dataclass(frozen=True)
class Identifiability(Learner):
    system: ControlledSystem = dataclasses.field(default_factory=Rotations)
    transitions: Sizes = dataclasses.field(default_factory=Sizes)

    # η needs a positive margin, the floor holds for whitening alone, and A or B may be zero.
    optional = ("eta", "e_rep_floor", "e_a", "e_b")

    def data(self, key: Array, shared: None) -> Transitions:
        with jax.default_matmul_precision("highest"):
            world = self.system.world()
            z, a, next_z = world.sample(self.system.own_key(key), self.transitions.train)
            return Transitions(world.observe(z), a, world.observe(next_z))

    def init(self, key: Array, data: Transitions) -> State:
        return self.first_state(self.system.own_key(key), data, latent=len(self.system.world().A))

    def step(self, key: Array, state: State, data: Transitions) -> tuple[State, dict[str, Array]]:
        return self.update(self.system.own_key(key), state, data)

    @jax.default_matmul_precision("highest")
    def evaluate(self, key: Array, state: State, data: Transitions) -> dict[str, Any]:
        world, model, count = self.system.world(), WorldModel(state.params), self.transitions.test
        keys = jax.random.split(self.system.own_key(key), 4)
        z = jax.random.normal(keys[0], (self.transitions.alignment, len(world.A)))
        Q = metrics.procrustes(z, model.encode(world.observe(z)))
        gamma = representation_margin(world.A, world.B, world.policy)
        excess = theorems.excess_risks(keys[2], world, model, count)
        floor = theorems.whitening_floor(world, self.loss.white)
        return {
            "params": state.params,
            "alignment": Q,
            "gamma_rep": gamma,
            "rho_tr": transition_margin(world.policy),
            **metrics.errors(keys[1], world, model, Q, count),
            "e_rep_floor": jnp.where(self.loss.gauss == 0, floor, jnp.nan),
            "plan_error": metrics.planning_error(world, model),
            **excess,
            "eta": jnp.where(gamma > theorems.ZERO, excess["delta_enc"] / gamma, jnp.nan),
            **theorems.state_only_errors(keys[2], world, model, Q, count),
            **theorems.perturbed_risks(keys[3], world, count),
            **({"views": views.views(world, model, Q)} if world.B.shape == (2, 2) else {}),
        }
