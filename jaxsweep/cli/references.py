"""Resolving a config so that an interpolation follows the field that it names.

A field may have a value in the experiment's grid, in a block, in a scale and on the command line, and that value
may be an axis. So where one field names another, the reference is not resolved here. It is handed on as
`${fields.NAME}`, which the experiment resolves for each run.
"""

import copy
import dataclasses
import re
from collections.abc import Iterator
from typing import Any

from omegaconf import DictConfig, OmegaConf

SETTINGS = (
    *("scale", "seeds", "samples", "out", "store", "dry_run", "data", "search"),
    *("over", "goal", "reference", "track"),
    *("platform", "devices", "memory", "memory_fraction", "chunk_size", "hosts", "slurm"),
)
# What an experiment's file puts at the top level if it begins with `# @package _global_`.
EXPERIMENT_KEYS = ("task", "title", "study", "grid", "blocks", "scales", "parts")
AXES = {"uniform", "log_uniform", "linspace", "logspace", "geomspace", "range"}

_GRID = re.compile(
    r"(?:experiment\.)?(?:scales\.[^.]+\.)?(?:blocks\.(?P<block>[^.]+)\.)?grid\.(?:\d+\.)?(?:zip\.)?(?P<name>.+)"
)
_INNERMOST = re.compile(r"(?<!\\)\$\{[^{}]*\}")
_NODE = re.compile(r"\$\{\s*(?P<select>oc\.select:\s*)?(?P<dots>\.*)(?P<path>[\w.\[\]-]+)\s*(?P<rest>,.*)?\}")
# They stand for the brackets of an interpolation that OmegaConf must leave as it is.
_OPEN, _CLOSE = "\ue000", "\ue001"
Place = tuple[Any, ...]


@dataclasses.dataclass(frozen=True)
class Resolved:
    """Attributes:
    followed: For each field that something other than a field names, where it does so.
    """

    config: dict[str, Any]
    followed: dict[str, list[str]]


def is_axis(value: Any) -> bool:
    """Whether it is a mapping such as `{linspace: [0, 1, 5]}`, and not a group of fields."""
    return isinstance(value, dict) and len(value) == 1 and any(type(value.get(kind)) in (list, str) for kind in AXES)


def field_at(path: str) -> tuple[str, str | None] | None:
    """The field that a place in the config sets, and its block if it sets it for one block alone."""
    if match := _GRID.fullmatch(path):
        return match["name"], match["block"]
    if path.partition(".")[0] in (*SETTINGS, *EXPERIMENT_KEYS, "experiment", "hydra") or path == "fields":
        return None
    return path.removeprefix("fields."), None


def _dotted(place: Place) -> str:
    return ".".join(map(str, place))


def _interpolations(tree: Any, place: Place = ()) -> Iterator[tuple[Place, str]]:
    if isinstance(tree, dict | list):
        for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from _interpolations(child, (*place, key))
    elif isinstance(tree, str) and "${" in tree:
        yield place, tree


def _at(tree: Any, path: str) -> Any:
    for key in path.split("."):
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree


def _put(config: Any, place: Place, value: Any) -> None:
    for key in place[:-1]:
        config = config[key]
    config[place[-1]] = value


def _named_field(raw: dict[str, Any], place: Place, node: re.Match[str]) -> str | None:
    """The field that a reference names. One to a group of fields, or into another block, is only a copy."""
    path = node["path"].replace("[", ".").replace("]", "")
    path = _dotted((*place[: -len(node["dots"])], path)) if node["dots"] else path
    named, own, target = field_at(path), field_at(_dotted(place)), _at(raw, path)
    if named is None or (isinstance(target, dict) and not is_axis(target)):
        return None
    if named[1] is not None and (own is None or named[1] != own[1]):
        return None
    is_itself = own is not None and f"{own[0]}.".startswith(f"{named[0]}.")
    return None if is_itself else named[0]


def resolve(config: DictConfig) -> Resolved:
    raw: Any = OmegaConf.to_container(config)
    found = list(_interpolations(raw))
    config, followed = copy.deepcopy(config) if found else config, {}  # type: ignore[var-annotated]

    def rewritten(place: Place, match: re.Match[str]) -> str:
        node = _NODE.fullmatch(match[0])
        if not node or (name := _named_field(raw, place, node)) is None:
            return match[0]
        opening, rest = node["select"] or "", node["rest"] or ""
        if field_at(_dotted(place)):
            return f"{_OPEN}{opening}fields.{name}{rest}{_CLOSE}"
        followed.setdefault(name, []).append(_dotted(place))
        overridden = [path for path in (f"fields.{name}", name) if field_at(path) and _at(raw, path) is not None]
        return f"${{{opening}{overridden[0]}{rest}}}" if overridden else match[0]

    for place, text in found:
        text = _INNERMOST.sub(lambda match, place=place: rewritten(place, match), text)  # type: ignore[misc]
        _put(config, place, _deferred(text))
    plain = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    return Resolved(_restored(plain) if found else plain, followed)  # type: ignore[arg-type]


def _deferred(text: str) -> str:
    """Also holds back each interpolation that has one inside it that is held back."""
    pieces: list[str] = []
    opened: list[int] = []
    for piece in re.split(r"(\$?\{|\})", text):
        if piece.endswith("{"):
            opened.append(len(pieces))
        elif piece == "}" and opened:
            start = opened.pop()
            if pieces[start] == "${" and _OPEN in "".join(pieces[start:]):
                pieces[start], piece = _OPEN, _CLOSE
        pieces.append(piece)
    return "".join(pieces)


def _restored(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _restored(child) for key, child in tree.items()}
    if isinstance(tree, list):
        return list(map(_restored, tree))
    return tree.replace(_OPEN, "${").replace(_CLOSE, "}") if isinstance(tree, str) else tree
