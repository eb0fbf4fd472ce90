"""How a sweep's calls fall into versions, and the ledger that gives each version its number for good."""

import contextlib
import dataclasses
import json
import time
import urllib.parse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxsweep.errors import StoreError, unknown, writing_to
from jaxsweep.store import files

LEDGER = "versions.json"


@dataclasses.dataclass(frozen=True)
class Evidence:
    """What is known of the code and data behind some runs.

    Attributes:
        programs: For each group of runs, a digest of what it computes. It is exact, but covers only those groups.
        code: Digests of the task's Python code with its data, and of each function or object among the values.
            It covers the groups that were not traced. A manifest of release 0.1.0 has none.
    """

    programs: dict[str, str]
    code: dict[str, str]

    @classmethod
    def read(cls, about: dict[str, Any]) -> "Evidence":
        programs = about["programs"]
        return cls(dict(zip(about.get("groups", programs), programs, strict=True)), about.get("code", {}))

    def about(self) -> dict[str, Any]:
        groups = sorted(self.programs, key=self.programs.__getitem__)
        return {"programs": [self.programs[group] for group in groups], "groups": groups, "code": dict(self.code)}

    def covers(self, other: "Evidence") -> bool:
        return set(other.programs.values()) <= set(self.programs.values())

    def has_code_of(self, other: "Evidence") -> bool:
        return bool(self.code and other.code) and _agree(self.code, other.code)

    def continues(self, earlier: "Evidence") -> bool:
        """Whether its runs and the `earlier` ones are known to come from the same computation."""
        if self.covers(earlier) or (not earlier.code and self.programs and earlier.covers(self)):
            return True
        return self.has_code_of(earlier) and _agree(self.programs, earlier.programs)

    def after(self, earlier: "Evidence") -> "Evidence":
        """The evidence for both, given that it `continues` the `earlier`."""
        if self.has_code_of(earlier):
            return Evidence(earlier.programs | self.programs, earlier.code | self.code)
        return self if self.covers(earlier) else earlier


def _agree(first: dict[str, str], second: dict[str, str]) -> bool:
    return all(first[key] == second[key] for key in first.keys() & second.keys())


@dataclasses.dataclass
class Version:
    """Calls of one sweep that ran the same code on the same data.

    Attributes:
        manifests: The names of their manifests, with that of the latest call last.
        used: When that call began, in nanoseconds since 1970.
    """

    number: int
    evidence: Evidence
    manifests: list[str] = dataclasses.field(default_factory=list)
    used: int = 0
    removed: bool = False

    def add(self, manifest: str, evidence: Evidence, used: int) -> None:
        self.manifests = [*(name for name in self.manifests if name != manifest), manifest]
        self.evidence, self.used = evidence.after(self.evidence), max(used, self.used)


class Ledger:
    """The versions of one sweep. A removed version keeps its entry, so that its number is never given again."""

    def __init__(self, store: Path, name: str) -> None:
        self.name, self.folder = name, store / "sweeps" / urllib.parse.quote(name, safe="").replace(".", "%2E")
        self._read()

    def _read(self) -> None:
        path = self.folder / LEDGER
        try:
            entries = json.loads(path.read_bytes()) if path.exists() else []
            self.entries = [Version(**entry | {"evidence": Evidence(**entry["evidence"])}) for entry in entries]
        except (ValueError, TypeError, KeyError) as error:
            raise StoreError(f"{path} is damaged. Delete it, and the versions are numbered afresh.") from error
        # A manifest that the ledger lacks was written by release 0.1.0, copied in by hand, or cut off by a kill.
        listed = {manifest for version in self.entries for manifest in version.manifests}
        for name in files.names(self.folder, ".parquet"):
            if name not in listed and files.intact(self.folder / name):
                evidence = Evidence.read(files.read_about(self.folder / name))
                (self.continued_by(evidence) or self.begin(evidence)).add(name, evidence, time_of(name))

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """Reads the ledger again, keeps other processes out meanwhile, and then saves it."""
        import filelock

        with writing_to(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(self.folder / ".lock", mode=0o666):
                self._read()
                yield
                self.save()

    def save(self) -> None:
        entries = [vars(version) | {"evidence": vars(version.evidence)} for version in self.entries]
        files.write(self.folder / LEDGER, json.dumps(entries).encode())

    @property
    def versions(self) -> list[Version]:
        """Those that are not removed, with that of the latest call last."""
        kept = [version for version in self.entries if not version.removed]
        return sorted(kept, key=lambda version: (version.used, version.number))

    def continued_by(self, evidence: Evidence) -> Version | None:
        if not evidence.code:  # The rule of release 0.1.0, by which its versions keep their numbers.
            return next((latest for latest in self.versions[-1:] if evidence.covers(latest.evidence)), None)
        return next((version for version in self.versions[::-1] if evidence.continues(version.evidence)), None)

    def begin(self, evidence: Evidence, number: int = 1) -> Version:
        """A new version, with the next number unless `number` is later still."""
        self.entries.append(Version(max([number, *(version.number + 1 for version in self.entries)]), evidence))
        return self.entries[-1]

    def now(self) -> int:
        """A time after that of every call so far, even those of a machine whose clock was ahead."""
        return max([time.time_ns(), *(version.used + 1 for version in self.entries)])

    def find(self, number: int | None = None) -> Version:
        """One version; that of the latest call by default."""
        found = {version.number: version for version in self.versions}
        if number is None and found:
            return self.versions[-1]
        if number in found:
            return found[number]
        if number is None:
            raise StoreError(f"The record of '{self.name}' is damaged. Run the sweep again to restore it.")
        if number in {version.number for version in self.entries}:
            raise StoreError(f"Version {number} of '{self.name}' was removed.")
        raise unknown(f"version of '{self.name}'", number, sorted(found))

    def paths(self, version: Version) -> list[Path]:
        return [self.folder / name for name in version.manifests]


def time_of(manifest: str) -> int:
    return int(manifest.partition("-")[0])


def names(store: Path) -> list[str]:
    """The sweeps that have a manifest."""
    folders = files.listed(store, "sweeps/*")
    return sorted(urllib.parse.unquote(folder.name) for folder in folders if files.names(folder, ".parquet"))
