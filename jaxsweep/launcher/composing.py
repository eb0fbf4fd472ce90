"""Composing each job's config once, and most of them by a copy.

Hydra reads and merges all config files for every job, twice: once to check the batch, and once to launch it.
"""

import contextlib
import copy
from collections.abc import Sequence
from typing import Any

from hydra._internal.config_loader_impl import get_overrides_dirname
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException


class Composing:
    """Stands in for a config loader's `load_sweep_config`."""

    def __init__(self, loader: Any) -> None:
        self._compose, self._is_group = loader.load_sweep_config, loader.repository.group_exists
        self.parser = OverridesParser.create(loader)
        self._examples: dict[tuple[str, ...], DictConfig] = {}
        self._checked: dict[tuple[str, ...], DictConfig] = {}

    def __call__(self, master_config: DictConfig, sweep_overrides: Sequence[str]) -> DictConfig:
        config = self._checked[tuple(sweep_overrides)] = self._composed(master_config, sweep_overrides)
        return config

    def take(self, master: DictConfig, words: Sequence[str]) -> DictConfig:
        """A config that is the caller's own."""
        return self._checked.pop(tuple(words), None) or self._composed(master, words)

    def _composed(self, master: DictConfig, words: Sequence[str]) -> DictConfig:
        overrides = self.parser.parse_overrides(list(words))
        values = [each for each in overrides if self._only_sets_a_value(each, overrides)]
        frame = tuple(str(each.input_line).partition("=")[0] if each in values else str(each) for each in overrides)
        if frame not in self._examples:
            self._examples[frame] = self._compose(master, list(words))
        config, own = copy.deepcopy(self._examples[frame]), [each for each in overrides if not each.is_hydra_override()]
        with contextlib.suppress(OmegaConfBaseException):
            for override in values:
                OmegaConf.update(config, override.key_or_group, override.value())
            naming = config.hydra.job.config.override_dirname
            config.hydra.job.override_dirname = get_overrides_dirname(
                own, naming.exclude_keys, naming.item_sep, naming.kv_sep
            )
            config.hydra.overrides.task = [override.input_line for override in own]
            return config
        return self._compose(master, list(words))  # It says what is wrong in Hydra's own words.

    def _only_sets_a_value(self, override: Override, all_overrides: Sequence[Override]) -> bool:
        """Whether it can be applied again with another value, with nothing left of the first."""
        key = override.key_or_group
        others = [f"{other.key_or_group}." for other in all_overrides if other is not override]
        overlaps = any(other.startswith(f"{key}.") or key.startswith(other) for other in others)
        is_single = isinstance(override.value(), bool | int | float | str) and "${" not in str(override.value())
        return is_single and not (
            overlaps or override.is_delete() or override.is_hydra_override() or self._is_group(key)
        )
