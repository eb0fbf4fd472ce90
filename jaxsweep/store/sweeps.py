"""Which runs make up each sweep, and how a sweep's calls fall into versions."""

import dataclasses
import json
import time
import urllib.parse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from jaxsweep.errors import StoreError, unknown
from jaxsweep.store import files
from jaxsweep.store.runs import ProgramFolder

FORMAT = 1
MARKER = "jaxsweep-store.json"


def open_store(path: str | Path, create: bool = False) -> Path:
    """Checks that `path` is a store that this release can read, and returns it."""
    store = Path(path).expanduser()
    marker = store / MARKER
    if not marker.is_file():
        if not create:
            raise StoreError(f"{store} is not a jaxsweep store: it has no {MARKER}.")
        files.write(marker, json.dumps({"format": FORMAT}).encode())
    try:
        found = json.loads(marker.read_text())["format"]
    except (ValueError, KeyError, TypeError) as error:
        raise StoreError(f'{marker} is damaged. It should hold {{"format": {FORMAT}}}.') from error
    if found != FORMAT:
        raise StoreError(f"{store} has format {found}, and this jaxsweep reads format {FORMAT}. Upgrade it.")
    return store


@dataclasses.dataclass
class Version:
    """Calls of one sweep that are known to have run the same code on the same data."""

    name: str
    number: int
    manifests: list[Path]
    about: dict[str, Any]

    def plan(self) -> pd.DataFrame:
        return combine([files.read_frame(path) for path in self.manifests])


def _folder(store: Path, name: str) -> Path:
    return store / "sweeps" / urllib.parse.quote(name, safe="").replace(".", "%2E")


def record(store: Path, name: str, plan: pd.DataFrame, about: dict[str, Any]) -> None:
    """Writes a manifest: the runs that a call asks for, whether or not they are finished."""
    folder, content = _folder(store, name), files.to_parquet(plan, about)
    latest = files.listed(folder, "*.parquet")[-1:]
    if not (latest and latest[0].read_bytes() == content):
        files.write_checked(folder, content, ".parquet", f"{time.time_ns()}-")


def names(store: Path) -> list[str]:
    return sorted({urllib.parse.unquote(path.parent.name) for path in files.listed(store, "sweeps/*/*.parquet")})


def versions(store: Path, name: str) -> list[Version]:
    """A call joins the latest version only if it traced every program of that version, unchanged."""
    found: list[Version] = []
    for path in filter(files.intact, files.listed(_folder(store, name), "*.parquet")):
        about = files.read_about(path)
        if found and set(found[-1].about["programs"]) <= set(about["programs"]):
            found[-1].manifests.append(path)
            found[-1].about = about
        else:
            found.append(Version(name, len(found) + 1, [path], about))
    return found


def find(store: Path, name: str, number: int | None = None) -> Version:
    """One version of a sweep; the latest by default."""
    if name not in names(store):
        raise unknown("sweep", name, names(store))
    found = {version.number: version for version in versions(store, name)}
    if not found:
        raise StoreError(f"The record of '{name}' in {store} is damaged. Run the sweep again to restore it.")
    if number is not None and number not in found:
        raise unknown(f"version of '{name}'", number, found)
    return found[number or len(found)]


def concatenate(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The rows of several calls. A field that has numbers in one and text in another becomes text."""
    rows = pd.concat(frames, ignore_index=True)
    for name, column in rows.items():
        if column.dtype == object and pd.api.types.infer_dtype(column) in ("mixed", "mixed-integer"):
            rows[name] = column.map(str, na_action="ignore")
    return rows


def combine(plans: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """One row for each run of several plans: the one that trains it furthest, and of those the latest."""
    if len(plans) == 1:
        return plans[0]
    rows = concatenate(plans)
    # A run that failed to trace has no program, and yields to the same run from a call that worked.
    rows = rows[(rows["_base"] != "") | ~rows["run"].isin(rows["run"][rows["_base"] != ""])]
    rows = rows.assign(_order=rows.groupby(["run", "_base"], sort=False).ngroup())
    rows = rows.sort_values(["_order", "_until"], kind="stable").drop_duplicates("_order", keep="last")
    return rows.drop(columns="_order").reset_index(drop=True)


def join(store: Path, plan: pd.DataFrame) -> pd.DataFrame:
    """The plan beside its stored results. A run that is neither stored nor failed has no `status`."""
    parts = []
    for program, rows in plan.reset_index(drop=True).groupby("_program", sort=False):
        if program:
            rows = pd.concat([rows, ProgramFolder(store, Path(program).name).read(rows["run"])], axis=1)
        parts.append(rows)
    joined = pd.concat(parts).sort_index()
    for column, missing in {
        "status": None,
        "_arrays": "",
        "_row": 0,
        "_seconds": 0.0,
        "_provenance": "{}",
    }.items():
        values = joined[column] if column in joined else pd.Series(missing, joined.index, dtype=object)
        joined[column] = values if missing is None else values.fillna(missing)
    joined.loc[joined["status"].isna() & (joined["exception"] != ""), "status"] = "failed"
    return joined
