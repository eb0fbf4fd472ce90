"""The folder of one program: its finished chunks."""

import contextlib
import json
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jaxsweep.store import arrays, files, index
from jaxsweep.values.paths import Arrays

# Beyond so many files that the index lacks, it is brought up to date.
_UNINDEXED_FILES = 8
_MANY_RUNS = 10_000  # A call with more reads those files, which is quicker than searching them first.


class Folders(dict[str, "ProgramFolder"]):
    """The folders of a store by name, for one call. Within it, each file is checked once."""

    def __init__(self, store: Path) -> None:
        self._store = store

    def __missing__(self, name: str) -> "ProgramFolder":
        return self.setdefault(name, ProgramFolder(self._store / "runs" / Path(name).name))


class ProgramFolder:
    """Chunks are only ever added, under names that cannot clash, so processes share it without locks."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._intact: dict[str, dict[str, Any]] = {}  # By the name of a chunk's file: what it says of itself.
        self._keys: dict[str, np.ndarray] = {}  # By its digest, until the index has them.

    def add(self, rows: pd.DataFrame, outputs: Sequence[Arrays], provenance: dict[str, Any]) -> None:
        """Stores finished runs, whose arrays come in parts. They exist once the Parquet file has its name."""
        stacked = files.write_checked(self.path, arrays.encoded(outputs), ".safetensors") if outputs[0] else None
        about = {"arrays": stacked and stacked.name, "provenance": provenance}
        path = files.write_checked(self.path, [files.to_parquet(rows, about)], ".parquet", f"{time.time_ns()}-")
        self._intact[path.name], self._keys[_digest_of(path.name)] = about, index.keys(rows["run"])

    def chunks(
        self, names: Sequence[str] | None = None, set_aside: bool = False
    ) -> Iterator[tuple[Path, dict[str, Any]]]:
        """The intact chunks, oldest first. With `set_aside`, damaged ones are renamed to warn only once."""
        for name in files.names(self.path, ".parquet") if names is None else names:
            path = self.path / name
            if name not in self._intact and files.intact(path):
                about = files.read_about(path)
                if about["arrays"] is None or files.intact(self.arrays_file(about["arrays"])):
                    self._intact[name] = about
            if name in self._intact:
                yield path, self._intact[name]
            elif set_aside:
                with contextlib.suppress(OSError):
                    path.rename(path.with_suffix(".damaged"))

    def arrays_file(self, name: str) -> Path:
        return self.path / Path(name).name

    def holding(self, wanted: np.ndarray, may_write: bool) -> list[str]:
        """The names of the chunks that may hold runs with the `wanted` keys, oldest first."""
        names, known = files.names(self.path, ".parquet"), index.Index(self.path)
        by_digest = {_digest_of(name): name for name in names}  # Files with one digest have the same contents.
        unindexed = [digest for digest in by_digest if not known.covers(digest)]
        unreadable = set()
        for digest in unindexed:
            try:
                if digest not in self._keys:
                    self._keys[digest] = index.keys(files.read_frame(self.path / by_digest[digest], ["run"])["run"])
            except (OSError, ValueError, KeyError):  # Checking it will say that it is damaged.
                unreadable.add(digest)
        read = {digest: self._keys[digest] for digest in unindexed if digest not in unreadable}
        found = known.holders(wanted, by_digest) | unreadable
        for digest, keys in read.items():
            if len(wanted) > _MANY_RUNS or np.isin(keys, wanted).any():
                found.add(digest)
        if may_write and len(read) > _UNINDEXED_FILES:
            known.extend(read)
            self._keys.clear()
        return [name for name in names if _digest_of(name) in found]

    def missing(self, identities: np.ndarray) -> np.ndarray:
        """The positions of the runs that are not stored."""
        names = self.holding(index.keys(identities), may_write=True) if self.path.is_dir() else []
        stored = [files.read_frame(path, ["run"])["run"] for path, _ in self.chunks(names, set_aside=True)]
        if not stored:
            return np.arange(len(identities))
        return np.flatnonzero(_positions(files.text(identities), pd.concat(stored)) < 0)

    def read(self, runs: pd.Series, thorough: bool = False) -> pd.DataFrame:
        """A row for each of `runs`, empty if it is not stored. `_arrays` and `_row` locate its arrays.

        If it is `thorough`, it reads every file before it takes a run for missing, and so trusts no index.
        """
        rows = self._read(runs, self.holding(index.keys(runs), may_write=False))
        if thorough and ("status" not in rows or rows["status"].isna().any()):
            return self._read(runs, None)
        return rows

    def frames(self, names: Sequence[str] | None) -> Iterator[tuple[Path, pd.DataFrame]]:
        for path, about in self.chunks(names):
            frame = files.read_frame(path)
            frame["_arrays"] = str(self.arrays_file(about["arrays"]).absolute()) if about["arrays"] else ""
            frame["_row"] = np.arange(len(frame))
            # As objects, all the rows share one copy of the text.
            frame["_provenance"] = pd.Series(json.dumps(about["provenance"]), frame.index, object)
            yield path, frame

    def _read(self, runs: pd.Series, names: Sequence[str] | None) -> pd.DataFrame:
        frames = [frame for _, frame in self.frames(names)]
        if not frames:
            return pd.DataFrame(index=runs.index)
        stored = pd.concat(frames, ignore_index=True)
        return stored.drop(columns="run").reindex(_positions(runs, stored["run"])).set_axis(runs.index)


def _digest_of(name: str) -> str:
    return name.removesuffix(".parquet").rpartition("-")[2]


def _positions(runs: pd.Series, stored: pd.Series) -> np.ndarray:
    """Where each run first stands among the stored ones, or -1. Arrow does this several times faster than pandas."""
    return pc.index_in(*(pa.array(column, pa.large_string()) for column in (runs, stored))).fill_null(-1).to_numpy()


def stack(rows: pd.DataFrame, top: str) -> Arrays:
    """The arrays under `top` of rows from `ProgramFolder.read`, stacked in the order of the rows."""
    rows = rows.reset_index(drop=True)
    stacked: Arrays = {}
    for file, part in rows.groupby("_arrays"):
        found = arrays.read(Path(file), part["_row"].to_numpy(int), top)
        for path, array in found.items():
            if path not in stacked:
                stacked[path] = np.empty((len(rows), *array.shape[1:]), array.dtype)
            stacked[path][part.index] = array
    return stacked
