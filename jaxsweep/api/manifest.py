"""The runs that one round asks for, as the rows that the store records."""

import functools

import numpy as np
import pandas as pd

from jaxsweep.describe.grid import Runs
from jaxsweep.describe.groups import Group
from jaxsweep.store import files


class Manifest:
    """Each run's identity and fate. Whole groups share a fate, so its text is held once."""

    def __init__(self, runs: Runs, until: float) -> None:
        self._runs, self._until = runs, float(until)
        self._identities, self._fate_of = np.empty(len(runs), "S32"), np.empty(len(runs), int)
        self._fates: list[dict[str, str]] = []

    def add(self, group: Group, identities: np.ndarray, **fate: str) -> None:
        """Gives the folders `_base` and `_program` where a group is stored, if it has a program."""
        self._identities[group.rows], self._fate_of[group.rows] = identities, len(self._fates)
        self._fates.append({"exception": "", "_base": "", "_program": ""} | fate)

    def fail(self, identities: np.ndarray, cause: str) -> None:
        rows = np.flatnonzero(np.isin(self._identities, identities))
        before, index = np.unique(self._fate_of[rows], return_inverse=True)
        self._fate_of[rows] = len(self._fates) + index
        self._fates += [self._fates[fate] | {"exception": cause} for fate in before]

    @functools.cached_property
    def _named(self) -> pd.DataFrame:
        return pd.DataFrame(self._runs.columns() | {"run": files.text(self._identities)}).infer_objects()

    def rows(self) -> pd.DataFrame:
        fates = pd.DataFrame(self._fates).take(self._fate_of).reset_index(drop=True)
        return self._named.assign(**fates, _until=self._until)
