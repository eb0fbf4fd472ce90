"""A Hydra job as a run: the values that were overridden, its seed, and all else that its config holds."""

import contextlib
import copy
import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra import version
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Override
from hydra.core.utils import env_override
from omegaconf import DictConfig, OmegaConf, flag_override, open_dict

from jaxsweep.describe.schema import RESERVED
from jaxsweep.errors import is_whole
from jaxsweep.values import configs
from jaxsweep.values.digests import digest

SEED = "_seed"
_WITHHELD = "${differs_between_jobs:}"  # No resolver has this name, so reading it raises.
# What Hydra's own config says about one job alone.
_OWN = ("job.id", "job.num", "job.override_dirname", "runtime.output_dir", "sweep.subdir", "overrides.task")


@dataclasses.dataclass(frozen=True)
class Job:
    """Attributes:
    composed: Its config, with Hydra's own part.
    config: What the application gets.
    values: By the name of its column, each value or choice that was overridden.
    holes: The overridden floats and the seed, which can be traced: their keys in `config`, and their fields.
    rest: A digest of all else as it is written. Jobs that have the same can share a trace.
    """

    composed: DictConfig
    config: DictConfig
    values: dict[str, Any]
    seed: int
    holes: dict[str, str]
    rest: str

    @classmethod
    def of(cls, composed: DictConfig, overrides: Sequence[Override]) -> "Job":
        with flag_override(composed.hydra.runtime, "readonly", False), _as_current(composed):
            folder = Path(str(composed.hydra.sweep.dir), str(composed.hydra.sweep.subdir))
            composed.hydra.runtime.output_dir = os.path.abspath(folder)
        # Copying Hydra's own part, which is the larger, only to delete it would take most of a job's time here.
        config = copy.deepcopy(composed, {id(composed.hydra): OmegaConf.create()})
        with flag_override(config, ["readonly", "struct"], False):
            del config["hydra"]
        with _as_current(composed):
            resolved = dict(configs.parts(configs.plain(config)))
            environment = OmegaConf.to_container(composed.hydra.job.env_set, resolve=True)
        written = dict(configs.parts(OmegaConf.to_container(config)))

        given = {}
        for override in overrides:
            key = override.get_key_element().lstrip("+~")
            if not override.is_hydra_override():
                is_value = key in resolved and not isinstance(resolved[key], dict)
                given[key] = None if override.is_delete() else resolved[key] if is_value else override.value()
        holes = {key: _column(key) for key in given if _can_be_traced(written.get(key))}
        seed_key, seed = _seed_key(given, resolved), 0
        if seed_key:
            holes[seed_key], seed = SEED, resolved[seed_key]
            given.pop(seed_key, None)

        others = {path: value for path, value in written.items() if not (path in holes or isinstance(value, dict))}
        choices = {key: value for key, value in given.items() if key not in holes}
        values = {_column(key): value for key, value in given.items()}
        return cls(composed, config, values, seed, holes, digest(repr((others, holes, choices, environment))))

    def filled(self, values: Mapping[str, Any]) -> DictConfig:
        """Its config with each hole's value from `values`. Interpolations follow them."""
        return configs.replaced(self.config, {key: values[field] for key, field in self.holes.items()})

    @contextlib.contextmanager
    def running(self, shared: bool) -> Iterator[None]:
        """The folder and the settings that Hydra gives a job. A `shared` trace cannot read those of this job alone."""
        composed = copy.deepcopy(self.composed) if shared else self.composed
        with flag_override(composed.hydra, "readonly", False), open_dict(composed):
            for key in _OWN if shared else ():
                OmegaConf.update(composed.hydra, key, _WITHHELD, merge=False)
        job, folder = self.composed.hydra.job, Path(self.composed.hydra.runtime.output_dir)
        folder.mkdir(parents=True, exist_ok=True)
        with _as_current(self.composed):
            environment: Any = OmegaConf.to_container(job.env_set, resolve=True)
        moves = job.chdir or (job.chdir is None and not version.base_at_least("1.2"))
        with _as_current(composed), env_override(environment), contextlib.chdir(folder if moves else "."):
            yield


@contextlib.contextmanager
def _as_current(composed: DictConfig) -> Iterator[None]:
    holder = HydraConfig.instance()
    before, holder.cfg = holder.cfg, composed  # type: ignore[assignment]
    try:
        yield
    finally:
        holder.cfg = before


def _can_be_traced(value: Any) -> bool:
    """A decay such as 0.9999 is used as its distance from one, which single precision would lose."""
    return type(value) is float and not 0 < abs(1 - abs(value)) < 0.005


def _column(key: str) -> str:
    return f"{key} (config)" if key in RESERVED else f"config.{key}" if key.startswith("_") else key


def _seed_key(given: dict[str, Any], resolved: dict[str, Any]) -> str | None:
    """`seed`, or else the one overridden key that ends in `.seed`, if it holds a seed."""
    nested = [key for key in given if key.endswith(".seed")]
    key = nested[0] if len(nested) == 1 and "seed" not in given else "seed"
    return key if is_whole(resolved.get(key)) and 0 <= resolved[key] < 2**32 else None
