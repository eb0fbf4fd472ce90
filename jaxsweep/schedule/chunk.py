"""Runs of one program, and how far they have come."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jaxsweep.compile.executables import Layout
from jaxsweep.describe.groups import Inputs


@dataclasses.dataclass(frozen=True)
class Chunk:
    """A value: advancing a chunk gives another. Its arrays have a row for each run, or on the devices for each lane.

    Attributes:
        identities: Of its runs.
        trajectories: The identities of their states, which runs of different lengths share.
        members: Each run's place among the members of its assignment.
        seconds: The time that each run has taken so far.
        own: What each run makes once and then only reads, such as its data.
        carry: Each run's state after `step` steps. It is empty until the runs have started.
        lanes: The run in each lane. An idle lane repeats the last run of its row, or the last row.
    """

    identities: np.ndarray
    trajectories: np.ndarray
    members: np.ndarray
    inputs: Inputs
    seconds: np.ndarray
    step: int = 0
    own: list[Any] = dataclasses.field(default_factory=list)
    carry: list[Any] = dataclasses.field(default_factory=list)
    lanes: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, int))

    @classmethod
    def joined(cls, parts: Sequence["Chunk"]) -> "Chunk":
        return cls(*jax.tree.map(lambda *rows: np.concatenate(rows), *(part._rows() for part in parts)))

    def __len__(self) -> int:
        return len(self.identities)

    def _rows(self) -> tuple[Any, ...]:
        return self.identities, self.trajectories, self.members, self.inputs, self.seconds

    def take(self, rows: np.ndarray | slice) -> "Chunk":
        """Some of its runs, before they have started."""
        return Chunk(*jax.tree.map(lambda leaf: leaf[rows], self._rows()))

    def first(self, layout: Layout) -> "Chunk":
        """As many of its first runs as fit, with their lanes. A row ends where the seed changes."""
        seeds, devices = self.inputs.seed[: layout.width], len(layout.devices)
        places = np.arange(len(seeds))
        in_seed = places - np.maximum.accumulate(np.where(np.append(True, seeds[1:] != seeds[:-1]), places, 0))
        edges = np.append(np.flatnonzero(in_seed % layout.columns == 0), len(seeds))[: layout.rows * devices + 1]
        rows = np.arange(layout.rows * devices)
        rows = np.minimum(rows.reshape(layout.rows, devices).T.ravel() if layout.dealt else rows, len(edges) - 2)
        lanes = np.minimum(edges[rows, None] + np.arange(layout.columns), edges[rows + 1, None] - 1)
        return dataclasses.replace(self.take(slice(edges[-1])), lanes=lanes.ravel())

    def after(self, seconds: float, **changes: Any) -> "Chunk":
        """The same runs, once they have together spent `seconds` more."""
        return dataclasses.replace(self, seconds=self.seconds + seconds / len(self), **changes)

    @property
    def _in_order(self) -> bool:
        return np.array_equal(self.lanes[: len(self)], np.arange(len(self)))

    @property
    def is_idle(self) -> np.ndarray:
        """For each lane, whether it only repeats the run of another."""
        return ~np.isin(np.arange(len(self.lanes)), np.unique(self.lanes, return_index=True)[1])

    def in_lanes(self, tree: Any) -> Any:
        """From a row for each run to one for each lane."""
        return (
            tree
            if len(self.lanes) == len(self) and self._in_order
            else jax.tree.map(lambda leaf: leaf[self.lanes], tree)
        )

    def fetched(self, tree: Any) -> Any:
        """Arrays that the devices hold for this chunk, on the host and with a row for each run."""
        rows = slice(len(self)) if self._in_order else np.unique(self.lanes, return_index=True)[1]
        return jax.tree.map(lambda leaf: leaf[rows], jax.device_get(tree))

    def by_member(self, chosen: np.ndarray | None = None) -> Iterator[tuple[int, np.ndarray | slice]]:
        """Each member that has runs here, and their rows. A mask may choose some of the runs."""
        chosen = np.ones(len(self), bool) if chosen is None else chosen
        for member in np.unique(self.members[chosen]).tolist():
            rows = chosen & (self.members == member)
            yield member, slice(None) if rows.all() else np.flatnonzero(rows)
