"""Flax models and optimisers that tolerate batched hyperparameters."""

from jaxsweep.nn.gru import GRU
from jaxsweep.nn.mlp import MLP
from jaxsweep.nn.optimizers import State, warmup_cosine
from jaxsweep.nn.shallow import shallow_relu
from jaxsweep.nn.tiles import tiled_map

__all__ = ["GRU", "MLP", "State", "shallow_relu", "tiled_map", "warmup_cosine"]
