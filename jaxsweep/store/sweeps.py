"""Which runs make up each sweep: the manifests of its calls, and their results."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxsweep.errors import StoreError
from jaxsweep.store import files
from jaxsweep.store.runs import Folders
from jaxsweep.store.versions import Evidence, Ledger, Version
from jaxsweep.values import blocks, labels, rounding
from jaxsweep.values.aims import Aims
from jaxsweep.values.digests import digest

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


def record(store: Path, name: str, plan: pd.DataFrame, about: dict[str, Any]) -> None:
    """Writes a manifest: the runs that a call asks for, whether or not they are finished."""
    content, evidence, ledger = files.to_parquet(plan, about), Evidence.read(about), Ledger(store, name)
    ending = f"-{digest(content)}.parquet"

    def written_before(manifests: list[str]) -> str | None:
        same = (manifest for manifest in manifests if manifest.endswith(ending))
        return next((manifest for manifest in same if files.intact(ledger.folder / manifest)), None)

    if ledger.versions and written_before(ledger.versions[-1].manifests[-1:]):
        return
    with ledger.changing():
        version, now = ledger.continued_by(evidence) or ledger.begin(evidence), ledger.now()
        manifest = written_before(version.manifests)
        if manifest is None:
            for damaged in [each for each in version.manifests if each.endswith(ending)]:
                version.manifests.remove(damaged)
                (ledger.folder / damaged).unlink(missing_ok=True)
            manifest = files.write_checked(ledger.folder, [content], ".parquet", f"{now}-").name
        version.add(manifest, evidence, now)


def aims(store: Path, name: str) -> Aims:
    """Those of the sweep's latest call."""
    ledger = Ledger(store, name)
    latest = ledger.paths(ledger.versions[-1])[-1:] if ledger.versions else []
    return next((Aims.read(files.read_about(path)) for path in latest if files.intact(path)), Aims())


def read(ledger: Ledger, version: Version) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The runs of all of a version's calls, and what the latest call said of itself."""
    paths = list(filter(files.intact, ledger.paths(version)))
    if not paths:
        raise StoreError(f"The record of '{ledger.name}' is damaged. Run the sweep again to restore it.")
    about, plans = files.read_about(paths[-1]), [files.read_frame(path) for path in paths]
    # A call may name a part of a config that another does not.
    about["fields"] = list(
        dict.fromkeys(name for plan in plans[::-1] for name in plan.columns[: plan.columns.get_loc("seed")])
    )
    return combine(plans, about["fields"]), about


def concatenate(frames: Sequence[pd.DataFrame], fields: Sequence[str]) -> pd.DataFrame:
    """The rows of several calls, in which each value of a field has one label."""
    rows = pd.concat(frames, ignore_index=True)
    for name, column in rows.items():
        if column.dtype == object and pd.api.types.infer_dtype(column) in ("mixed", "mixed-integer"):
            rows[name] = column.map(labels.text, na_action="ignore")
        elif name in fields and column.dtype == np.float64:
            rows[name] = rounding.unified(column.to_numpy())
    return rows


def combine(plans: Sequence[pd.DataFrame], fields: Sequence[str]) -> pd.DataFrame:
    """One row for each run of several plans, in all of its blocks.

    A run that was traced beats one that was not. Then the plan that trains it furthest wins, and then the latest.
    """
    if len(plans) == 1:
        return plans[0]
    rows = concatenate(plans, fields)
    run = rows.groupby([*fields, "seed"], sort=False, dropna=False).ngroup().to_numpy()
    ranked = np.lexsort((rows["_until"].to_numpy(), (rows["_base"] != "").to_numpy(), run))
    winners = ranked[np.flatnonzero(np.diff(run[ranked], append=-1))]
    memberships = blocks.columns(*blocks.united(*blocks.read(rows), run)) if "block" in rows else {}
    return rows.iloc[winners].reset_index(drop=True).assign(**memberships)


def join(folders: Folders, plan: pd.DataFrame, thorough: bool = False) -> pd.DataFrame:
    """The plan beside its stored results. A run that is neither stored nor failed has no `status`."""
    parts = []
    for program, rows in plan.reset_index(drop=True).groupby("_program", sort=False):
        if program:
            rows = pd.concat([rows, folders[program].read(rows["run"], thorough)], axis=1)
        parts.append(rows)
    joined = pd.concat(parts).sort_index()
    if "status" not in joined:
        joined["status"] = pd.Series(None, joined.index, dtype=object)
    for column, missing in {"_arrays": "", "_row": 0, "_seconds": 0.0, "_provenance": "{}"}.items():
        joined[column] = joined[column].fillna(missing) if column in joined else missing
    joined.loc[joined["status"].isna() & (joined["exception"] != ""), "status"] = "failed"
    return joined
