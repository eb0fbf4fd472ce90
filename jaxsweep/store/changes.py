"""What differs between two versions of a sweep, in words."""

from collections.abc import Iterator, Mapping
from typing import Any

_SHOWN = 6


def between(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """From what the manifests of two versions say of themselves."""
    found = [f"field {name} added" for name in new["fields"] if name not in old["fields"]]
    found += [f"field {name} removed" for name in old["fields"] if name not in new["fields"]]
    if not ("parts" in old and "parts" in new):
        return "; ".join([*found, "not recorded by release 0.1.0"])
    found += _parts(old["parts"], new["parts"])
    differing = [key for key in old["code"].keys() & new["code"].keys() if old["code"][key] != new["code"][key]]
    if "" in differing and not found:
        found.append("a value or an array that the task reads")
    found += sorted(key for key in differing if key)
    found += sorted(key for key in old["code"].keys() ^ new["code"].keys() if key.startswith("data"))
    more = [f"and {len(found) - _SHOWN} more"] if len(found) > _SHOWN else []
    return "; ".join([*found[:_SHOWN], *more]) or "a library, a file or a config that the task reads"


def _parts(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    for name in dict.fromkeys([*new, *old]):
        if name not in old or name not in new:
            yield f"{name} {'added' if name in new else 'removed'}"
        elif old[name] != new[name]:
            yield f"{name} edited" if name.endswith("()") else f"{name}: {old[name]} → {new[name]}"
