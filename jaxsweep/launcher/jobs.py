"""A Hydra job as a row of a table: the values that were overridden, and its seed."""

import contextlib
import re
import sys
from collections.abc import Sequence
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.utils import filter_overrides
from omegaconf import DictConfig, OmegaConf

from jaxsweep.errors import is_whole
from jaxsweep.launcher.messages import Began
from jaxsweep.values import configs

_SEED = re.compile(r"(.+\.)?((random|rng|prng)_?)?seed", re.IGNORECASE)
_SEED_COUNT = re.compile(r"(.+\.)?(n|num)_?seeds", re.IGNORECASE)


def shown(overrides: Sequence[str]) -> str:
    """A job's overrides as Hydra shows them, but with its seed under the name that the table has for it."""
    pairs = (word.partition("=") for word in filter_overrides(overrides))
    return " ".join(
        f"seed={value}" if key.lstrip("+").lower() == "seed" else key + sign + value for key, sign, value in pairs
    )


def described(config: DictConfig, overrides: Sequence[str]) -> Began:
    """Only the keys that are needed are resolved, as a resolver may do more than give a value."""
    written = {
        key: value for key, value in configs.parts(OmegaConf.to_container(config)) if key.split(".")[0] != "hydra"
    }
    given = {}
    for override in OverridesParser.create().parse_overrides(list(overrides)):
        key = override.get_key_element().lstrip("+~")
        if not override.is_hydra_override():
            is_value = key in written and not isinstance(written[key], dict)
            given[key] = (
                None if override.is_delete() else _resolved(config, key, written) if is_value else override.value()
            )

    def whole(pattern: re.Pattern[str], keys: Any) -> dict[str, int]:
        values = {key: _resolved(config, key, written) for key in keys if key in written and pattern.fullmatch(key)}
        return {key: value for key, value in values.items() if is_whole(value) and 0 <= value < 2**32}

    # Of several, such as `seed` and `data.seed`, the outermost is the run's own, and the others stay fields.
    seeds, counts = whole(_SEED, given) or whole(_SEED, written), whole(_SEED_COUNT, written)
    seed_key = min(seeds, key=lambda key: key.count("."), default=None)
    values = {key: value for key, value in given.items() if key != seed_key}
    return Began(values, seeds[seed_key] if seed_key else 0, next(iter(counts.values()), None))


def _resolved(config: DictConfig, key: str, written: dict[str, Any]) -> Any:
    if "${" not in str(written[key]):
        return written[key]
    holder = HydraConfig.instance()
    before, holder.cfg = holder.cfg, config  # type: ignore[assignment]
    try:
        with contextlib.suppress(Exception):
            value = OmegaConf.select(config, key)
            return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
        return written[key]
    finally:
        holder.cfg = before


def peak_memory() -> int:
    """The most bytes that this process has held."""
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
