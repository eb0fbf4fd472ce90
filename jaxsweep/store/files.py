"""Files that appear whole or not at all, and whose names prove their contents."""

import contextlib
import hashlib
import json
import os
import uuid
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from jaxsweep.errors import SweepWarning, writing_to
from jaxsweep.values import digests


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return digests.short(hashlib.file_digest(file, "sha256"))


@contextlib.contextmanager
def creating(path: Path) -> Iterator[BinaryIO]:
    """Writes atomically: a reader, or a process killed halfway, never leaves or sees part of a file."""
    partial = path.with_name(f".{path.stem}.{uuid.uuid4().hex[:8]}.partial")
    with writing_to(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write(path: Path, *pieces: Any) -> None:
    with creating(path) as file:
        file.writelines(pieces)


def write_checked(folder: Path, pieces: Iterable[Any], suffix: str, prefix: str = "") -> Path:
    """Writes some buffers, without copying them, to a file whose name ends with the digest of its contents."""
    pieces, sha256 = list(pieces), hashlib.sha256()
    for piece in pieces:
        sha256.update(piece)
    path = folder / f"{prefix}{digests.short(sha256)}{suffix}"
    write(path, *pieces)
    return path


def intact(path: Path) -> bool:
    """Whether a file from `write_checked` still holds what was written. Warns if it does not."""
    with contextlib.suppress(FileNotFoundError):
        if path.stem.endswith(file_digest(path)):
            return True
    warnings.warn(
        f"{path} is damaged or missing, and is ignored. Running its sweep again computes what it held.",
        SweepWarning,
        stacklevel=2,
    )
    return False


def listed(folder: Path, pattern: str) -> list[Path]:
    """Matching files in order of name, without the hidden ones that copying tools leave."""
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))


def names(folder: Path, suffix: str) -> list[str]:
    """The same for one folder, as names alone, which is far quicker."""
    found = os.listdir(folder) if folder.is_dir() else []
    return sorted(name for name in found if name.endswith(suffix) and not name.startswith("."))


def text(digests: np.ndarray) -> pd.Series:
    """An array of bytes, all of one length, as a column of text, without a Python object for each row."""
    return pa.array(digests, pa.string()).to_pandas()


def to_parquet(frame: pd.DataFrame, about: dict[str, Any]) -> bytes:
    table = pa.Table.from_pandas(frame, preserve_index=False)
    table = table.replace_schema_metadata({**table.schema.metadata, "jaxsweep": json.dumps(about)})
    sink = pa.BufferOutputStream()
    packed = [name for name in table.column_names if name != "run"]  # Digests neither repeat nor compress.
    pq.write_table(table, sink, use_dictionary=packed, compression=dict.fromkeys(packed, "snappy"))
    return sink.getvalue().to_pybytes()


def read_about(path: Path) -> dict[str, Any]:
    return json.loads(pq.read_schema(path).metadata[b"jaxsweep"])


def read_frame(path: Path, columns: list[str] | None = None) -> pd.DataFrame:
    with pq.ParquetFile(path) as file:
        return file.read(columns).to_pandas()
