"""The runs that one call asks for, as the rows of a manifest."""

import numpy as np
import pandas as pd

from jaxsweep.engine.grid import Runs
from jaxsweep.engine.groups import Group
from jaxsweep.store import files


class Plan:
    """Each run's identity and fate. Whole groups share a fate, so its text is held once."""

    def __init__(self, runs: Runs, until: float) -> None:
        self._runs, self._until = runs, float(until)
        self._identities, self._fate_of = np.empty(len(runs), "S32"), np.empty(len(runs), int)
        self._fates: list[dict[str, str]] = []

    def add(self, group: Group, **fate: str) -> None:
        """Gives the folders `_base` and `_program` where a group is stored, or the `exception` that stopped it."""
        self._identities[group.rows], self._fate_of[group.rows] = group.identities, len(self._fates)
        self._fates.append({"exception": "", "_base": "", "_program": ""} | fate)

    def fail(self, part: Group, exception: str) -> None:
        """Marks some runs of a group that was added."""
        self.add(part, **self._fates[self._fate_of[part.rows[0]]] | {"exception": exception})

    def rows(self) -> pd.DataFrame:
        fates = pd.DataFrame(self._fates).take(self._fate_of).reset_index(drop=True)
        columns = self._runs.columns() | {"run": files.text(self._identities), **fates, "_until": self._until}
        return pd.DataFrame(columns).infer_objects()
