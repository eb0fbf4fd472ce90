"""The experiments of "On the Identifiability of Controlled World Models", in any dimension."""

from jaxsweep.studies.world_models.learner import Learner, Loss, Model, Training
from jaxsweep.studies.world_models.model import WorldModel
from jaxsweep.studies.world_models.systems import Matrices, Rotations
from jaxsweep.studies.world_models.task import Identifiability
from jaxsweep.studies.world_models.world import (
    Policy,
    World,
    exploring,
    predictable_covariance,
    representation_margin,
    transition_margin,
)

__all__ = [
    "Identifiability",
    "Learner",
    "Loss",
    "Matrices",
    "Model",
    "Policy",
    "Rotations",
    "Training",
    "World",
    "WorldModel",
    "exploring",
    "predictable_covariance",
    "representation_margin",
    "transition_margin",
]
