"""World models: the experiments of "On the Identifiability of Controlled World Models", and parts to vary them."""

from jaxsweep.studies.world_models.learner import Learner, Model, Training
from jaxsweep.studies.world_models.maps import pixels
from jaxsweep.studies.world_models.model import WorldModel
from jaxsweep.studies.world_models.networks import MLP, ConvNet
from jaxsweep.studies.world_models.objectives import Codes, Loss, infonce, unregularised, vicreg, whitened
from jaxsweep.studies.world_models.planning import bank, cross_entropy
from jaxsweep.studies.world_models.systems import Matrices, Nonlinear, Rotations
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
    "MLP",
    "Codes",
    "ConvNet",
    "Identifiability",
    "Learner",
    "Loss",
    "Matrices",
    "Model",
    "Nonlinear",
    "Policy",
    "Rotations",
    "Training",
    "World",
    "WorldModel",
    "bank",
    "cross_entropy",
    "exploring",
    "infonce",
    "pixels",
    "predictable_covariance",
    "representation_margin",
    "transition_margin",
    "unregularised",
    "vicreg",
    "whitened",
]
