"""The named blocks that a run belongs to, as the columns `block` and `_blocks`.

`block` is for people, and joins the names with "+". `_blocks` lists them as JSON where a name has a "+" of its own.
"""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

Names = frozenset[str]


def columns(sets: Sequence[Names], codes: np.ndarray) -> dict[str, np.ndarray]:
    """For runs of which run `i` is in the blocks `sets[codes[i]]`."""
    found = {}
    if any(sets):
        found["block"] = np.array(["+".join(sorted(names)) for names in sets], object)[codes]
    if any("+" in name for names in sets for name in names):
        found["_blocks"] = np.array([json.dumps(sorted(names)) for names in sets], object)[codes]
    return found


def read(rows: "pd.DataFrame") -> tuple[list[Names], np.ndarray]:
    """The inverse of `columns`."""
    texts = rows.reindex(columns=["block", "_blocks"]).astype(object).fillna("")
    codes = texts.groupby(["block", "_blocks"], sort=False).ngroup().to_numpy()
    distinct = texts.drop_duplicates().to_numpy()
    return [frozenset(json.loads(listed) if listed else shown.split("+")) - {""} for shown, listed in distinct], codes


def within(rows: "pd.DataFrame", names: Sequence[str]) -> np.ndarray:
    """Which rows are in any of the named blocks."""
    sets, codes = read(rows)
    return np.array([not own.isdisjoint(names) for own in sets], bool)[codes]


def united(sets: Sequence[Names], codes: np.ndarray, run: np.ndarray) -> tuple[list[Names], np.ndarray]:
    """The blocks of runs 0, 1, …, where row `i` puts the run `run[i]` into the blocks `sets[codes[i]]`."""
    found: list[Names] = [frozenset()]
    of_run = np.zeros(run.max(initial=-1) + 1, int)
    by_code = np.split(run[np.argsort(codes, kind="stable")], np.bincount(codes).cumsum()[:-1])
    for code, members in enumerate(by_code):
        earlier, index = np.unique(of_run[members], return_inverse=True)
        of_run[members] = len(found) + index
        found += [found[each] | sets[code] for each in earlier]
    used, of_run = np.unique(of_run, return_inverse=True)
    return [found[each] for each in used], of_run
