"""Values of a grid that follow other fields, written `${fields.NAME}` in any of OmegaConf's interpolations."""

import contextlib
import re
from collections.abc import Callable, Mapping
from typing import Any

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from jaxsweep.describe.axes import Tied
from jaxsweep.describe.schema import Schema
from jaxsweep.errors import ConfigError, one_line, unknown
from jaxsweep.values import labels

_REFERENCE = re.compile(r"\$\{(oc\.select:)?fields\.([\w.-]+)")


def field_at(path: str, schema: Schema) -> str | None:
    """The field that a dotted path names, or is inside of."""
    if schema.holder(path):
        with contextlib.suppress(ConfigError):
            return schema.field(path).name
    return next((name for name in schema.fields if f"{path}.".startswith(f"{name}.")), None)


def tie(entry: Any, name: str, schema: Schema, then: Callable[[Any], Any]) -> Any:
    """`then(entry)`, or a `Tied` that gives it for each run if the entry names other fields."""
    references = _REFERENCE.findall(repr(entry)) if isinstance(entry, str | list | tuple | dict) else []
    if not references:
        return then(entry)
    for may_be_missing, path in references:
        if not may_be_missing and field_at(path, schema) is None:
            raise ConfigError(f"{name} follows another field: {unknown('field', path, schema.fields)}")
    sources = tuple(dict.fromkeys(filter(None, (field_at(path, schema) for _, path in references))))

    def resolved(values: Mapping[str, Any]) -> Any:
        if len(sources) == 1 and entry == f"${{fields.{sources[0]}}}":
            return values[sources[0]]
        config = OmegaConf.create({"entry": entry})
        for source, value in values.items():
            OmegaConf.update(config, f"fields.{source}", _plain(value), force_add=True)
        try:
            return then(OmegaConf.to_container(config, resolve=True)["entry"])  # type: ignore[index, call-overload]
        except OmegaConfBaseException as error:
            raise ConfigError(f"{name}: {one_line(error)}") from error

    return Tied(sources, resolved)


def _plain(value: Any) -> Any:
    value = labels.tuples(value)
    return list(map(_plain, value)) if type(value) is tuple else labels.label(value)
