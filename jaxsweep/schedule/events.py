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


class Tried(NamedTuple):
    """Steps were taken only to time a width."""

    seconds: float


class Tuned(NamedTuple):
    """Lanes to remember under a key, so that a resumed sweep has the same chunks, and rounds as this one does."""

    folder: str
    key: str
    lanes: int


class Advanced(NamedTuple):
    """So many runs' worth, perhaps a fraction, is done. It has no `seconds` if it was restored or given up."""

    runs: float
    work: float
    seconds: float | None = None


class Paused(NamedTuple):
    """The state of unfinished runs. A listener may go on holding `spare` bytes without breaking the budget."""

    folder: str
    identities: np.ndarray
    step: int
    carry: list[np.ndarray]
    spare: int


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


Event = Queued | Compiled | Tried | Tuned | Advanced | Paused | Finished | Failed | Ended
Listener = Callable[[Event], None]


class Share(NamedTuple):
    """What the store knows of one host's part of a group.

    Attributes:
        rows: Those of the group that are missing. The first `paused` of them have a checkpoint together.
        resumed, fastest: The lanes that are remembered under the two keys: for exactly these runs, and for the program.
    """

    rows: np.ndarray
    paused: int
    resumed_key: str
    fastest_key: str
    resumed: int | None
    fastest: int | None


class Opening(NamedTuple):
    """What all hosts hear before a round: a digest of it, and for each group its program's name and their shares."""

    summary: str
    names: list[str]
    shares: list[list[Share]]


class Saved(NamedTuple):
    """Where a chunk goes on from. It is the answer to the one question that the scheduler asks."""

    step: int
    carry: list[np.ndarray]
    seconds: np.ndarray


Restore = Callable[[str, str | None, np.ndarray], Saved | None]
"""From a chunk's folder, the folder in which its runs stopped before if they did, and their identities."""
