"""The parts of a value that is a config: a dict or an OmegaConf `DictConfig`, nested to any depth."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from jaxsweep.errors import unknown
from jaxsweep.values.libraries import is_dict_config


def plain(config: Any) -> Any:
    """As dicts and lists. What cannot be resolved stays as it is written, since the run may never read it."""
    if not is_dict_config(config):
        return config
    import omegaconf

    def value(node: Any, key: Any, written: Any) -> Any:
        try:
            child = node[key]
        except omegaconf.errors.OmegaConfBaseException:
            return written
        return converted(child) if omegaconf.OmegaConf.is_config(child) else child

    def converted(node: Any) -> Any:
        written: Any = omegaconf.OmegaConf.to_container(node)
        if isinstance(written, dict):
            return {key: value(node, key, each) for key, each in written.items()}
        return [value(node, place, each) for place, each in enumerate(written)]

    return converted(config)


def parts(config: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each part of a `plain` config by its dotted path, the inner mappings too."""
    for key, value in config.items() if isinstance(config, Mapping) else ():
        yield f"{prefix}{key}", value
        yield from parts(value, f"{prefix}{key}.")


def part(config: Any, path: str, prefix: str) -> Any:
    found = dict(parts(plain(config), prefix))
    if prefix + path not in found:
        raise unknown("field", prefix + path, found)
    return found[prefix + path]


def _keys(config: Any, path: str) -> list[Any]:
    """The keys along a dotted path. A key may have dots of its own, or be no text."""
    for key in config:
        if path == str(key):
            return [key]
        if path.startswith(f"{key}.") and isinstance(config[key], Mapping):
            return [key, *_keys(config[key], path.removeprefix(f"{key}."))]
    raise unknown("key", path, config)


def replaced(config: Any, changes: Mapping[str, Any]) -> Any:
    """A copy with other values at some dotted paths. They may be traced, and interpolations follow them."""
    config = copy.deepcopy(config) if is_dict_config(config) else _copied(config)
    for path, value in changes.items():
        *parents, last = _keys(config, path)
        node = config
        for key in parents:
            node = node[key]
        if is_dict_config(node):
            _put(node, last, value)
        else:
            node[last] = list(value) if type(node[last]) is list and type(value) is tuple else value
    return config


def _copied(config: Any) -> Any:
    return {key: _copied(value) for key, value in config.items()} if isinstance(config, Mapping) else config


def _put(node: Any, key: Any, value: Any) -> None:
    import omegaconf

    if hasattr(value, "dtype"):  # Assigning it would ask for its Python value, if the config has types.
        node._set_flag("allow_objects", True)
        node._content[key] = omegaconf.AnyNode(value, key, node)
    else:
        with omegaconf.read_write(node):
            node[key] = value
