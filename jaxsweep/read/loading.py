"""Results from a store or an output folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxsweep.errors import require, unknown
from jaxsweep.read.results import Results
from jaxsweep.store import snapshot, states, sweeps, versions
from jaxsweep.store.runs import Folders
from jaxsweep.values.aims import Aims


def load(store: str | Path, name: str | None = None, version: int | Sequence[int] | None = None) -> Results:
    """Reads a store, or the output folder of a report. It runs none of their code and starts no device.

    Without `name`, it gives the latest version of every sweep, with a `sweep` column if there are several. A list of
    versions gives a `version` column, which `compare` can take as its axis.
    """
    folder = Path(store).expanduser()
    if snapshot.exists(folder) and not (folder / sweeps.MARKER).exists():
        rows, about = snapshot.read(folder)
        if name not in (None, about["name"]):
            raise unknown("sweep", name, [about["name"]])
        require(version is None, f"{folder} is an output folder, which holds one version. Load its store.")
        return Results(about["name"], rows, about["sweep"], about["computed"], about["seconds"], _in_store=False)
    root = sweeps.open_store(folder)
    names = versions.names(root)
    if name is not None and name not in names:
        raise unknown("sweep", name, names)
    names = names if name is None else [name]
    require(names, f"{root} holds no sweeps.")
    require(version is None or len(names) == 1, f"Name the sweep whose version you want: {', '.join(names)}.")
    if np.iterable(version):
        numbers = np.asarray(version).tolist()
        require(numbers, "Give at least one version.")
        return _together(root, names[0], "version", {each: _version(root, names[0], each) for each in numbers})
    if len(names) > 1:
        return _together(root, ", ".join(names), "sweep", {each: _version(root, each, None) for each in names})
    return _results(root, names[0], *_version(root, names[0], version))  # type: ignore[arg-type]


def _version(root: Path, name: str, number: int | None) -> tuple[pd.DataFrame, dict[str, Any]]:
    ledger = versions.Ledger(root, name)
    plan, about = sweeps.read(ledger, ledger.find(number))
    return sweeps.join(Folders(root), plan, thorough=True), about


def _results(root: Path, name: str, rows: pd.DataFrame, about: dict[str, Any]) -> Results:
    # They are read now, as a running sweep deletes a checkpoint once it has the next.
    so_far = states.curves_so_far(root, about.get("trajectories", ()), rows[rows["status"].isna()])
    unfinished = (
        rows.loc[list(so_far), [*about["fields"], "seed"]].infer_objects().assign(_curves=list(so_far.values()))
    )
    return Results(name, rows, about, _so_far=unfinished)


def _together(root: Path, name: str, column: str, parts: dict[Any, tuple[pd.DataFrame, dict[str, Any]]]) -> Results:
    abouts = [about for _, about in parts.values()]

    def all_of(key: str) -> list[str]:
        return list(dict.fromkeys(item for about in abouts for item in about.get(key, ())))

    require(column not in all_of("fields"), f"The task has a field called '{column}'. Load one version at a time.")
    fields = [column, *all_of("fields")]
    rows = sweeps.concatenate([frame.assign(**{column: label}) for label, (frame, _) in parts.items()], fields)
    aims = Aims()
    for about in abouts if column == "version" else ():
        aims = Aims.read(about).after(aims)
    task = abouts[-1]["task"] if column == "version" else ""
    searched = {metric: way for about in abouts for metric, way in about.get("searched", {}).items()}
    lists = {key: all_of(key) for key in ("maximized", "minimized", "trajectories")}
    return _results(
        root, name, rows, {"task": task, "fields": fields, "notes": {}, "searched": searched, **lists, **aims.about()}
    )
