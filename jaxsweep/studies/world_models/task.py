"""One world model, trained on a simulated world and scored against its truth."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

import jaxsweep
from jaxsweep.nn import State
from jaxsweep.studies import checks
from jaxsweep.studies.world_models import metrics, planning, theorems, views
from jaxsweep.studies.world_models.learner import Learner, Transitions
from jaxsweep.studies.world_models.model import Architecture, WorldModel
from jaxsweep.studies.world_models.objectives import whitened
from jaxsweep.studies.world_models.systems import ControlledSystem, Rotations
from jaxsweep.studies.world_models.world import World, representation_margin, transition_margin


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
    planner: Callable[..., planning.Plans] = planning.bank

    # η needs a positive margin, the floor holds for whitening alone, and A or B may be zero.
    optional = ("eta", "e_rep_floor", "e_a", "e_b")

    @jax.default_matmul_precision("highest")
    def data(self, key: Array, shared: None) -> Transitions:
        world, key, later = self.system.world(), self.system.own_key(key), []
        z, a, next_z = world.sample(key, self.transitions.train)
        first = world.observe(z), a, world.observe(next_z)
        for step in range(1, self.loss.horizon):
            _, a, next_z = world.sample(jax.random.fold_in(key, 2 + step), len(z), next_z)
            later.append((a, world.observe(next_z)))
        return Transitions(*first, tuple(later))

    def _parts(self, data: Transitions) -> Architecture:
        return self.architecture(data, dimensions=len(self.system.world().factors))

    def world_model(self, params: Any) -> WorldModel:
        """The model that a run of this task trained, from its `params`."""
        shapes = jax.eval_shape(self.data, jax.random.key(0), None)
        return WorldModel(params, architecture=self._parts(shapes))

    def init(self, key: Array, data: Transitions) -> State:
        return self.first_state(self.system.own_key(key), self._parts(data))

    def step(self, key: Array, state: State, data: Transitions) -> tuple[State, dict[str, Array]]:
        return self.update(self.system.own_key(key), state, data, self._parts(data))

    @jax.default_matmul_precision("highest")
    def evaluate(self, key: Array, state: State, data: Transitions) -> dict[str, Any]:
        """What the theory does not define for this world and code is left out."""
        world, model = self.system.world(), WorldModel(state.params, architecture=self._parts(data))
        keys = jax.random.split(self.system.own_key(key), 6)
        found = {"params": state.params, "plan_error": metrics.planning_error(keys[4], world, model, self.planner)}
        found |= metrics.probed(keys[5], world, model, self.transitions.alignment, self.transitions.test)
        if not isinstance(world, World):
            return found
        gamma = representation_margin(world.A, world.B, world.policy)
        found |= {"gamma_rep": gamma, "rho_tr": transition_margin(world.policy)}
        return found | self._against_theory(keys, world, model, gamma) if self.latent in (None, len(world.A)) else found

    @property
    def _only_whitens(self) -> bool:
        weights = (self.loss.gauss, self.loss.ema, self.loss.inverse)
        return self.loss.objective is whitened and self.loss.horizon == 1 and all(map(jaxsweep.is_zero, weights))

    def _against_theory(self, keys: Array, world: World, model: WorldModel, gamma: Array) -> dict[str, Any]:
        count = self.transitions.test
        z = jax.random.normal(keys[0], (self.transitions.alignment, len(world.A)))
        Q = metrics.procrustes(z, model.encode(world.observe(z)))
        excess = theorems.excess_risks(keys[2], world, model, count)
        floor = theorems.whitening_floor(world, self.loss.white)
        return {
            "alignment": Q,
            **metrics.errors(keys[1], world, model, Q, count),
            "e_rep_floor": floor if self._only_whitens else jnp.nan,
            **excess,
            "eta": jnp.where(gamma > theorems.ZERO, excess["delta_enc"] / gamma, jnp.nan),
            **theorems.state_only_errors(keys[2], world, model, Q, count),
            **theorems.perturbed_risks(keys[3], world, count),
            **({"views": views.views(world, model, Q)} if world.B.shape == (2, 2) else {}),
        }
