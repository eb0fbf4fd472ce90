"""The states that runs can go on from: checkpoints, the ends of a search's rungs, and the ends of finished runs."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxsweep.store import arrays, files, index
from jaxsweep.store.runs import ProgramFolder, stack
from jaxsweep.values.paths import STATE, Arrays

_READS = 3


class StateFolder:
    """The states along one trajectory. A file goes once each of its runs has come further, or has ended."""

    def __init__(self, store: Path, trajectory: str) -> None:
        self._folder = ProgramFolder(store / "states" / Path(trajectory).name)

    def _rows(self, runs: np.ndarray, may_write: bool = False) -> pd.DataFrame:
        """All the rows of the files that hold any of the runs, oldest first."""
        if self._folder.path.is_dir():
            with contextlib.suppress(FileNotFoundError):  # Another process has taken the same runs further.
                if frames := list(self._folder.frames(self._folder.holding(index.keys(runs), may_write))):
                    return pd.concat([frame.assign(_file=path) for path, frame in frames], ignore_index=True)
        return pd.DataFrame(columns=["run", "step", "stride", "_seconds", "_file", "_arrays"])

    def latest(self, runs: np.ndarray, until: int, stride: int) -> np.ndarray:
        """For each run, the last step up to `until` that has a state, and the stride of its curves, or zeros."""
        rows = self._rows(runs, may_write=True)
        usable = rows[(rows["step"] <= until) & (rows["stride"] <= stride)]
        if usable.empty:
            return np.zeros((len(runs), 2), int)
        last = usable.sort_values(["step", "stride"]).drop_duplicates("run", keep="last").set_index("run")
        return last[["step", "stride"]].reindex(files.text(runs), fill_value=0).to_numpy(int)

    def read(self, runs: np.ndarray, step: int, stride: int) -> tuple[list[np.ndarray], np.ndarray] | None:
        """The runs' states at a step, and the seconds that they took. None if one is lost."""
        rows = self._rows(runs)
        rows = rows[(rows["step"] == step) & (rows["stride"] == stride)].drop_duplicates("run")
        rows = rows.set_index("run").reindex(files.text(runs))
        with contextlib.suppress(FileNotFoundError):
            if rows["step"].notna().all():
                leaves = stack(rows, STATE)
                return [leaves[path] for path in sorted(leaves)], rows["_seconds"].to_numpy(float)
        return None

    def add(
        self,
        runs: np.ndarray,
        step: int,
        stride: int,
        carries: Sequence[Sequence[np.ndarray]],
        seconds: np.ndarray,
        measured: Sequence[tuple[str, np.ndarray, Arrays]],
    ) -> None:
        """`carries` are the states of the runs in parts. `measured` has each part's folder, identities and curves."""
        rows = pd.DataFrame({"run": files.text(runs), "step": step, "stride": stride, "_seconds": seconds})
        rows["base"] = np.concatenate([[folder] * len(identities) for folder, identities, _ in measured])
        rows["identity"] = files.text(np.concatenate([identities for _, identities, _ in measured]))
        ends = np.cumsum([len(carry[0]) for carry in carries])
        # With these, no two files have the same arrays, and each can go without the other.
        marks = [np.c_[index.keys(part), np.full(len(part), step, np.uint64)] for part in np.split(runs, ends[:-1])]
        parts: list[Any] = [
            {("_runs",): mark} | {(STATE, place): leaf for place, leaf in enumerate(carry)} | curves
            for mark, carry, (_, _, curves) in zip(marks, carries, measured, strict=True)
        ]
        self._folder.add(rows, parts, {})
        self.drop(runs, step)

    def drop(self, runs: np.ndarray, step: int, ended: np.ndarray | None = None) -> None:
        """Deletes the files before `step` that hold some of these runs, unless another of theirs still needs them."""
        earlier = self._rows(runs).query("step < @step")
        if earlier.empty:
            return
        known = self._rows(earlier["run"].to_numpy("S32"))
        passed = set(files.text(runs if ended is None else ended))
        for path, rows in earlier.groupby("_file"):
            later = known[(known["step"] > rows["step"].max()) & (known["_file"] > path)]
            if set(rows["run"]) <= passed.union(later["run"]):
                path.unlink(missing_ok=True)
                Path(rows["_arrays"].iloc[0]).unlink(missing_ok=True)


def curves_so_far(store: Path, trajectories: Sequence[str], pending: pd.DataFrame) -> dict[int, Any]:
    """For each of some planned rows that has a checkpoint, the curves in its latest."""
    row_of = dict(zip(zip(pending["_base"], pending["run"], strict=True), pending.index, strict=True))
    found: dict[int, Any] = {}
    for trajectory in trajectories if row_of else ():
        folder = ProgramFolder(store / "states" / Path(trajectory).name)
        for _ in range(_READS):
            with contextlib.suppress(FileNotFoundError):  # A running sweep has replaced it meanwhile.
                for _, frame in folder.frames(None):
                    found |= _curves_in(frame, row_of)
                break
    return dict(sorted(found.items()))


def _curves_in(frame: pd.DataFrame, row_of: dict[tuple[str, str], int]) -> dict[int, Any]:
    runs = zip(frame.get("base", ()), frame.get("identity", ()), strict=True)
    rows = {place: row_of[run] for place, run in enumerate(runs) if run in row_of}
    stacked = arrays.read(Path(frame["_arrays"].iloc[0]), None, "curves") if rows else {}
    own = {row: arrays.nest({path: array[place] for path, array in stacked.items()}) for place, row in rows.items()}
    return {row: tree["curves"] for row, tree in own.items() if tree}
