"""An output folder. A ledger of what jaxsweep wrote there keeps it from replacing anything else."""

import contextlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from jaxsweep.errors import StoreError
from jaxsweep.store import files
from jaxsweep.values.digests import digest

LEDGER = ".jaxsweep-files.json"
FIXED_NAMES = ("runs.csv", "summary.json", "report.html", "config.yaml")


def _ledger(out: Path) -> dict[str, list[str]]:
    with contextlib.suppress(OSError, ValueError):
        return json.loads((out / LEDGER).read_text())
    return {}


def _ours(out: Path, name: str, ledger: Mapping[str, list[str]]) -> bool:
    path = out / name
    return path.is_file() and ".." not in Path(name).parts and files.file_digest(path) in ledger.get(name, [])


def claim(out: Path, names: Iterable[str] = FIXED_NAMES) -> None:
    """Refuses a folder that cannot be written, or in which one of `names` is someone else's file."""
    ledger = _ledger(out)
    for name in names:
        if (out / name).exists() and not _ours(out, name, ledger):
            raise StoreError(
                f"{out / name} exists, and jaxsweep did not write it or it was edited since. "
                "Move it, or choose another `out`."
            )
    files.write(out / LEDGER, json.dumps(ledger).encode())


def write(out: Path, contents: Mapping[str, bytes]) -> None:
    """Writes the files, and removes the unedited figures and tables of an earlier report that are not among them."""
    claim(out, contents)
    earlier = _ledger(out)
    digests = {name: [digest(content)] for name, content in contents.items()}
    # Both versions are ours until the last file is written, in case the process is killed.
    both = {name: earlier.get(name, []) + digests.get(name, []) for name in earlier | digests}
    files.write(out / LEDGER, json.dumps(both).encode())
    for name, content in contents.items():
        files.write(out / name, content)
    if "report.html" in contents:
        for name in earlier.keys() - contents.keys():
            if name.startswith(("figures/", "tables/", "data/")) and _ours(out, name, earlier):
                (out / name).unlink()
    kept = {name: known for name, known in (earlier | digests).items() if (out / name).exists()}
    files.write(out / LEDGER, json.dumps(kept).encode())
