"""Runs of one program, and how far they have come."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxsweep.describe.groups import Inputs


@dataclasses.dataclass(frozen=True)
class Chunk:
    """A value: advancing a chunk gives another.

    Attributes:
        identities: Of its runs. The arrays have a row for each, and on the devices also one for each idle lane.
        own: What each run makes once and then only reads, such as its data.
        carry: Each run's state after `step` steps. It is empty until the runs have started.
        seconds: The time that each run has taken so far.
    """

    identities: np.ndarray
    inputs: Inputs
    seconds: np.ndarray
    step: int = 0
    own: list[Any] = dataclasses.field(default_factory=list)
    carry: list[Any] = dataclasses.field(default_factory=list)

    def __len__(self) -> int:
        return len(self.identities)

    def take(self, rows: np.ndarray | slice) -> "Chunk":
        inputs, own, carry = jax.tree.map(lambda leaf: leaf[rows], (self.inputs, self.own, self.carry))
        return Chunk(self.identities[rows], inputs, self.seconds[rows], self.step, own, carry)

    def after(self, seconds: float, **changes: Any) -> "Chunk":
        """The same runs, once they have together spent `seconds` more."""
        return dataclasses.replace(self, seconds=self.seconds + seconds / len(self), **changes)

    def fetched(self, tree: Any) -> Any:
        """Arrays that the devices hold for this chunk, on the host and without the idle lanes."""
        return jax.tree.map(lambda leaf: leaf[: len(self)], jax.device_get(tree))
