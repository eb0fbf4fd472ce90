"""The folder of one program: its finished chunks, checkpoints and remembered widths."""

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

from jaxsweep.store import arrays, files


class ProgramFolder:
    """Chunks are only ever added, under names that cannot clash, so processes share it without locks."""

    def __init__(self, store: Path, program: str) -> None:
        self.path = store / "runs" / program

    def add(self, rows: pd.DataFrame, outputs: arrays.Arrays, provenance: dict[str, Any]) -> None:
        """Stores finished runs. They exist from the moment that the Parquet file has its name."""
        stacked = files.write_checked(self.path, arrays.to_bytes(outputs), ".safetensors") if outputs else None
        about = {"arrays": stacked and stacked.name, "provenance": provenance}
        files.write_checked(self.path, files.to_parquet(rows, about), ".parquet", f"{time.time_ns()}-")

    def chunks(self, set_aside: bool = False) -> Iterator[tuple[Path, dict[str, Any]]]:
        """The intact chunks, oldest first. With `set_aside`, damaged ones are renamed to warn only once."""
        for path in files.listed(self.path, "*.parquet"):
            if files.intact(path):
                about = files.read_about(path)
                if about["arrays"] is None or files.intact(self.arrays_file(about["arrays"])):
                    yield path, about
                    continue
            if set_aside:
                with contextlib.suppress(OSError):
                    path.rename(path.with_suffix(".damaged"))

    def arrays_file(self, name: str) -> Path:
        return self.path / Path(name).name

    def missing(self, identities: np.ndarray) -> np.ndarray:
        """The positions of the runs that are not stored."""
        stored = [files.read_frame(path, ["run"])["run"] for path, _ in self.chunks(set_aside=True)]
        if not stored:
            return np.arange(len(identities))
        return np.flatnonzero(_positions(files.text(identities), pd.concat(stored)) < 0)

    def read(self, runs: pd.Series) -> pd.DataFrame:
        """A row for each of `runs`, empty if it is not stored. `_arrays` and `_row` locate its arrays."""
        frames = []
        for path, about in self.chunks():
            frame = files.read_frame(path)
            frame["_arrays"] = str(self.arrays_file(about["arrays"]).absolute()) if about["arrays"] else ""
            frame["_row"] = np.arange(len(frame))
            # As objects, all the rows share one copy of the text.
            frame["_provenance"] = pd.Series(json.dumps(about["provenance"]), frame.index, object)
            frames.append(frame)
        if not frames:
            return pd.DataFrame(index=runs.index)
        stored = pd.concat(frames, ignore_index=True)
        return stored.drop(columns="run").reindex(_positions(runs, stored["run"])).set_axis(runs.index)

    def _checkpoints(self, runs: np.ndarray) -> tuple[Path, str]:
        return self.path / "checkpoints", files.digest(runs.tobytes()) + "-"

    def save_checkpoint(self, runs: np.ndarray, step: int, state: Sequence[np.ndarray]) -> None:
        folder, prefix = self._checkpoints(runs)
        content = arrays.to_bytes({(arrays.STATE, i): leaf for i, leaf in enumerate(state)})
        saved = files.write_checked(folder, content, ".safetensors", f"{prefix}{step:012d}-")
        for path in files.listed(folder, f"{prefix}*"):
            if path < saved:
                path.unlink(missing_ok=True)

    def checkpoint(self, runs: np.ndarray) -> tuple[int, list[np.ndarray]] | None:
        """The latest step and state saved for exactly this chunk."""
        folder, prefix = self._checkpoints(runs)
        for path in reversed(files.listed(folder, f"{prefix}*")):
            # Another process that computes the same chunk may replace the file at any moment.
            with contextlib.suppress(FileNotFoundError):
                if files.intact(path):
                    state = arrays.nest(arrays.read(path, top=arrays.STATE))[arrays.STATE]
                    return int(path.name.split("-")[1]), state
        return None

    def drop_checkpoints(self, chunks: Sequence[np.ndarray]) -> None:
        saved = files.listed(self.path, "checkpoints/*")
        prefixes = tuple(self._checkpoints(runs)[1] for runs in chunks) if saved else ()
        for path in saved:
            if path.name.startswith(prefixes):
                path.unlink(missing_ok=True)

    def _width_file(self, key: str) -> Path:
        return self.path / "widths" / f"{files.digest(key.encode())}.json"

    def remember_width(self, key: str, lanes: int) -> None:
        if self.width(key) != lanes:
            files.write(self._width_file(key), json.dumps(lanes).encode())

    def width(self, key: str) -> int | None:
        # A width is only a hint: without it, the engine chooses one again.
        with contextlib.suppress(OSError, ValueError):
            return max(1, int(self._width_file(key).read_text()))
        return None


def _positions(runs: pd.Series, stored: pd.Series) -> np.ndarray:
    """Where each run first stands among the stored ones, or -1. Arrow does this several times faster than pandas."""
    return pc.index_in(*(pa.array(column, pa.large_string()) for column in (runs, stored))).fill_null(-1).to_numpy()


def stack(rows: pd.DataFrame, top: str) -> arrays.Arrays:
    """The arrays under `top` of rows from `ProgramFolder.read`, stacked in the order of the rows."""
    rows = rows.reset_index(drop=True)
    stacked: arrays.Arrays = {}
    for file, part in rows.groupby("_arrays"):
        found = arrays.read(Path(file), part["_row"].to_numpy(int), top)
        for path, array in found.items():
            if path not in stacked:
                stacked[path] = np.empty((len(rows), *array.shape[1:]), array.dtype)
            stacked[path][part.index] = array
    return stacked
