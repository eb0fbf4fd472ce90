"""What the scheduler reports, and what it is told.

A listener is any function of one event, and gets them all on the first host.
Events hold only numbers, text and NumPy arrays, so that they can come from another host. `folder` names a program
and the step at which its runs end.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from jaxsweep.values.paths import Arrays


class Queued(NamedTuple):
    """Opens a round of computing. `work` is in the units of `Advanced`, and `programs` counts each host's apart."""

    runs: int
    work: float
    programs: int
    hosts: int


class Compiled(NamedTuple):
    """A host waited for the compiler. `first` is true once for each of its programs."""

    seconds: float
    first: bool


class Advanced(NamedTuple):
    """So many runs' worth, perhaps a fraction, is done. It has no `seconds` if it was restored or given up."""

    runs: float
    work: float
    seconds: float | None = None


class Measured(NamedTuple):
    """The curves so far of runs that have not ended, as they will be stored."""

    folder: str
    identities: np.ndarray
    curves: Arrays


class Paused(NamedTuple):
    """The states of runs, which they can go on from. A listener may hold `spare` bytes without breaking the budget.

    Attributes:
        stride: That of the curves in the states.
        is_last: The runs end or wait here, so there is no hurry.
        measured: Their curves, for whoever looks at the store meanwhile.
    """

    trajectory: str
    runs: np.ndarray
    step: int
    stride: int
    carry: list[np.ndarray]
    seconds: np.ndarray
    is_last: bool
    spare: int
    measured: Measured


class Released(NamedTuple):
    """Runs have ended at a step, and no longer need their earlier states."""

    trajectory: str
    runs: np.ndarray
    step: int


class Finished(NamedTuple):
    """The results of runs that have ended, or that a search has pruned."""

    folder: str
    identities: np.ndarray
    columns: dict[str, np.ndarray]
    diverged: np.ndarray
    pruned: bool
    arrays: Arrays
    provenance: dict[str, Any]
    spare: int


class Failed(NamedTuple):
    """Runs that have no result. `title` names their static values."""

    title: str
    identities: np.ndarray
    cause: str
    too_large: bool = False


class Ended(NamedTuple):
    """Closes a round, also one that was stopped."""


Event = Queued | Compiled | Advanced | Measured | Paused | Released | Finished | Failed | Ended
Listener = Callable[[Event], None]


class Missing(NamedTuple):
    """The rows of a group that are not stored, and for each the step and the stride of a state to start from."""

    rows: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray) -> "Missing":
        """Rows that have no state."""
        return cls(rows, np.zeros((len(rows), 2), int))


class Opening(NamedTuple):
    """What all hosts hear before a round: a digest of it, and what is missing of each group."""

    summary: str
    missing: list[Missing]


class Line(NamedTuple):
    """The scheduler's only contact with the rest of a sweep.

    Attributes:
        restore: From a trajectory, some runs, a step and a stride to those runs' states and seconds, or None.
    """

    emit: Listener
    restore: Callable[[str, np.ndarray, int, int], tuple[list[np.ndarray], np.ndarray] | None]
