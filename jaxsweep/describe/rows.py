"""The rows of a table of results as a grid. A table holds labels, and a grid needs the values behind them."""

import ast
import math
from collections.abc import Mapping
from typing import Any

from jaxsweep.describe.fields import REQUIRED, Field
from jaxsweep.describe.schema import Schema
from jaxsweep.errors import ConfigError
from jaxsweep.values import labels

_RANKING = {"seeds", "runs", "excluded", "mean", "sem", "score", "eligible"}


def of_frame(frame: Any, schema: Schema) -> list[dict[str, Any]]:
    """A row for each of a data frame's. One from `ranking` also knows the fields that did not vary."""
    origin, rows = frame.attrs.get(labels.Origin.KEY), frame.to_dict("records")
    if origin is None:
        return [_values(_without_statistics(row) if row.keys() >= _RANKING else row, schema, {}) for row in rows]
    repeated = {
        name: [_values({name: label}, schema, origin.values)[name][0] for label in levels]
        for name, levels in origin.repeated.items()
    }
    return [repeated | _values(origin.fixed | _without_statistics(row), schema, origin.values) for row in rows]


def of_mapping(grid: Mapping[str, Any], schema: Schema) -> Mapping[str, Any]:
    """A grid as it is, unless it is a row of a ranking."""
    return _values(_without_statistics(grid), schema, {}) if grid.keys() >= _RANKING else grid


def _without_statistics(row: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removesuffix(" (field)"): label for name, label in row.items() if name not in _RANKING}


def _values(row: Mapping[str, Any], schema: Schema, known: Mapping[str, Mapping[Any, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, label in row.items():
        schema.note_configs(found)
        is_known = isinstance(label, str) and label in known.get(name, {})
        found[name] = [known[name][label] if is_known else _value(schema.field(name), label)]
    return found


def _value(field: Field, label: Any) -> Any:
    if isinstance(label, float) and math.isnan(label):
        return None
    if not isinstance(label, str) or field.kind in ("str", "option"):
        return label
    if field.default is not REQUIRED and labels.label(field.first()) == label:
        return field.first()
    if label.startswith("[") and labels.label(value := field.coerce(_listed(label))) == label:
        return value
    if field.kind == "any" and not label.startswith(("[", "{")) and isinstance(field.default, str | type(None)):
        return label
    raise ConfigError(f"The table has only the label of {field.name}={label}. Put the value itself in its place.")


def _listed(label: str) -> Any:
    try:
        return ast.literal_eval(label)
    except (ValueError, SyntaxError):  # Text has no quotes in a label.
        return label[1:-1].split(", ")
