"""Listing, merging and removing what a store holds."""

import contextlib
import shutil
from pathlib import Path

import pandas as pd

from jaxsweep.errors import StoreError, is_whole, require, unknown
from jaxsweep.store import changes, files, index, sweeps, versions
from jaxsweep.store.runs import Folders
from jaxsweep.store.versions import Ledger, Version


def stored(store: str | Path) -> pd.DataFrame:
    """A row for each version of each sweep, with its finished and unfinished runs, and what `changed` in it."""
    root = sweeps.open_store(store)
    rows = []
    for name in versions.names(root):
        ledger = Ledger(root, name)
        before = None
        for version in sorted(ledger.versions, key=lambda version: version.number):
            plan, about = sweeps.read(ledger, version)
            finished = sweeps.join(Folders(root), plan, thorough=True)["status"].isin(["ok", "diverged", "pruned"])
            started = pd.Timestamp(version.used, tz="UTC").floor("s")
            now = about | version.evidence.about()
            changed, before = changes.between(before, now) if before else "", now
            rows.append((name, version.number, finished.sum(), (~finished).sum(), started, changed))
    return pd.DataFrame(rows, columns=["name", "version", "finished", "unfinished", "started", "changed"])


def merge(store: str | Path, source: str | Path) -> int:
    """Copies into `store` the intact results of `source` that it lacks. Returns the number of files."""
    origin = sweeps.open_store(source)
    root = sweeps.open_store(store, create=True)
    copied = 0
    # In this order, a file is never visible before the ones that it refers to.
    for pattern in ("runs/*/*.safetensors", "runs/*/*.parquet"):
        copied += sum(_copy(path, root / path.relative_to(origin)) for path in files.listed(origin, pattern))
    for name in versions.names(origin):
        copied += _merge_versions(Ledger(root, name), Ledger(origin, name))
    return copied


def _copy(path: Path, target: Path) -> bool:
    needed = not (target.exists() and files.intact(target)) and files.intact(path)
    if needed:
        with path.open("rb") as source, files.creating(target) as copy:
            shutil.copyfileobj(source, copy)
    return needed


def _merge_versions(ours: Ledger, theirs: Ledger) -> int:
    """Each of their versions joins ours of the same code and data, or is added, under its own number if it can be."""
    copied, joined = 0, set()
    with ours.changing():
        for their in sorted(theirs.versions, key=lambda version: version.number):
            free = [version for version in ours.versions[::-1] if version.number not in joined]
            same = [version for version in free if set(version.manifests) & set(their.manifests)]
            same += [version for version in free if _same_computation(version, their)]
            version = same[0] if same else ours.begin(their.evidence, their.number)
            joined.add(version.number)
            paths = [path for path in theirs.paths(their) if files.intact(path)]
            earlier, later = sorted([version, their], key=lambda each: each.used)
            listed = {*version.manifests, *(path.name for path in paths)}
            in_order = dict.fromkeys(reversed(earlier.manifests + later.manifests))
            version.manifests = [name for name in reversed(in_order) if name in listed]
            version.evidence, version.used = their.evidence.after(version.evidence), later.used
            ours.save()  # First, so that a merge that is cut off leaves no manifest to be numbered on its own.
            copied += sum(_copy(path, ours.folder / path.name) for path in paths)
    return copied


def _same_computation(first: Version, second: Version) -> bool:
    return first.evidence.continues(second.evidence) or second.evidence.continues(first.evidence)


def remove(store: str | Path, name: str, version: int | None = None) -> int:
    """Deletes a sweep, or one version of it, except results that another one uses. Returns the bytes freed.

    The other versions keep their numbers, so removing the same one again deletes nothing more.
    """
    root = sweeps.open_store(store)
    require(version is None or is_whole(version), f"version must be a whole number, not {version!r}.")
    ledger = Ledger(root, name)
    if not ledger.entries and name not in versions.names(root):
        raise unknown("sweep", name, versions.names(root))
    with ledger.changing():
        chosen = [entry for entry in ledger.entries if version in (None, entry.number)]
        if version is not None and not chosen:
            ledger.find(version)
        manifests = [path for entry in chosen for path in ledger.paths(entry) if path.exists()]
        if version is None:
            manifests = files.listed(ledger.folder, "*.parquet")
        doomed = [*_unshared_files(root, manifests), *manifests]
        for entry in chosen:
            entry.removed = True
        ledger.save()  # The manifests go last, so that a removal that is cut off can be finished.
        freed = sum(path.stat().st_size for path in doomed)
        for path in doomed:
            path.unlink()
        for entry in chosen:
            entry.manifests = []
    for emptied in sorted({path.parent for path in doomed}, reverse=True):
        with contextlib.suppress(OSError):
            emptied.rmdir()
    return freed


def _unshared_files(root: Path, manifests: list[Path]) -> list[Path]:
    """The files of the runs that these manifests list, and no other does."""
    others = sorted(set(files.listed(root, "sweeps/*/*.parquet")) - set(manifests))
    for path in others:
        if not files.intact(path):
            raise StoreError(f"Nothing was removed: {path} is damaged, so the runs that it needs are unknown.")
    needed = _runs_by_program(others)
    states = _trajectories(list(filter(files.intact, manifests))) - _trajectories(others)
    doomed = [path for name in states for path in (root / "states" / Path(name).name).glob("*")]
    for program, runs in _runs_by_program(list(filter(files.intact, manifests))).items():
        folder = Folders(root)[program]
        if program not in needed:
            for pattern in (
                "*.parquet",
                "*.safetensors",
                "checkpoints/*",
                "widths/*",
                ".*.partial",
                "*.damaged",
                index.NAME,
            ):
                doomed += folder.path.glob(pattern)
            continue
        arrays: dict[str | None, bool] = {}
        for path, about in folder.chunks():
            held = set(files.read_frame(path, ["run"])["run"])
            goes = bool(held & runs) and not held & needed[program]
            arrays[about["arrays"]] = goes and arrays.get(about["arrays"], True)
            if goes:
                doomed.append(path)
        doomed += [folder.arrays_file(file) for file, goes in arrays.items() if file and goes]
    return doomed


def _trajectories(manifests: list[Path]) -> set[str]:
    return {name for path in manifests for name in files.read_about(path).get("trajectories", ())}


def _runs_by_program(manifests: list[Path]) -> dict[str, set[str]]:
    runs: dict[str, set[str]] = {}
    for path in manifests:
        for program, rows in files.read_frame(path, ["run", "_program"]).groupby("_program"):
            if program:
                runs.setdefault(program, set()).update(rows["run"])
    return runs
