"""Listing, merging and removing what a store holds."""

import contextlib
from pathlib import Path

import pandas as pd

from jaxsweep.errors import StoreError
from jaxsweep.store import files, sweeps
from jaxsweep.store.runs import ProgramFolder


def stored(store: str | Path) -> pd.DataFrame:
    """A row for each version of each sweep, with its finished and unfinished runs."""
    root = sweeps.open_store(store)
    rows = []
    for name in sweeps.names(root):
        for version in sweeps.versions(root, name):
            finished = sweeps.join(root, version.plan())["status"].isin(["ok", "diverged", "pruned"])
            started = pd.Timestamp(int(version.manifests[-1].name.split("-")[0]), tz="UTC").floor("s")
            rows.append((name, version.number, finished.sum(), (~finished).sum(), started))
    return pd.DataFrame(rows, columns=["name", "version", "finished", "unfinished", "started"])


def merge(store: str | Path, source: str | Path) -> int:
    """Copies into `store` the intact results of `source` that it lacks. Returns the number of files."""
    origin = sweeps.open_store(source)
    root = sweeps.open_store(store, create=True)
    copied = 0
    # In this order, a file is never visible before the ones that it refers to.
    for pattern in ("runs/*/*.safetensors", "runs/*/*.parquet", "sweeps/*/*.parquet"):
        for path in files.listed(origin, pattern):
            target = root / path.relative_to(origin)
            if not (target.exists() and files.intact(target)) and files.intact(path):
                files.write(target, path.read_bytes())
                copied += 1
    return copied


def remove(store: str | Path, name: str, version: int | None = None) -> int:
    """Deletes a sweep, or one version of it, except results that another one uses. Returns the bytes freed."""
    root = sweeps.open_store(store)
    chosen = sweeps.find(root, name, version)
    removed = chosen.manifests if version else files.listed(chosen.manifests[0].parent, "*.parquet")
    others = [path for path in files.listed(root, "sweeps/*/*.parquet") if path not in removed]
    for path in others:
        if not files.intact(path):
            raise StoreError(f"Nothing was removed: {path} is damaged, so the runs that it needs are unknown.")
    needed = _runs_by_program(others)
    doomed = list(removed)
    for program, runs in _runs_by_program(list(filter(files.intact, removed))).items():
        folder = ProgramFolder(root, Path(program).name)
        arrays: dict[str | None, bool] = {}
        for path, about in folder.chunks():
            held = set(files.read_frame(path, ["run"])["run"])
            goes = bool(held & runs) and not held & needed.get(program, set())
            arrays[about["arrays"]] = goes and arrays.get(about["arrays"], True)
            doomed += [path] * goes
        doomed += [folder.arrays_file(file) for file, goes in arrays.items() if file and goes]
        if program not in needed:
            for leftovers in ("checkpoints/*", "widths/*", ".*.partial", "*.damaged"):
                doomed += folder.path.glob(leftovers)
    freed = sum(path.stat().st_size for path in doomed)
    with files.writing_to(root):
        for path in doomed:
            path.unlink()
    for emptied in sorted({path.parent for path in doomed}, reverse=True):
        with contextlib.suppress(OSError):
            emptied.rmdir()
    return freed


def _runs_by_program(manifests: list[Path]) -> dict[str, set[str]]:
    runs: dict[str, set[str]] = {}
    for path in manifests:
        for program, rows in files.read_frame(path, ["run", "_program"]).groupby("_program"):
            if program:
                runs.setdefault(program, set()).update(rows["run"])
    return runs
