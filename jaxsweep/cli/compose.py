"""From Hydra's overrides to jobs.

Hydra composes a config in about 65 ms, which is minutes for a large multirun. Here it composes once for
each choice of config groups, and a swept field that no setting depends on becomes an axis.
"""

import contextlib
import dataclasses
import itertools
import math
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Transformer
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from jaxsweep.cli.references import EXPERIMENT_KEYS, SETTINGS, field_at, is_axis, resolve
from jaxsweep.errors import ConfigError, SweepWarning, require, unknown

_PATHS = ("out", "store", "data.path")
MAX_CONFIGS = 10_000


@dataclasses.dataclass(frozen=True)
class Job:
    """A composed config, which stands for one of Hydra's jobs at each point of `axes`.

    Attributes:
        followed: For each field that something other than a field names, where it does so.
    """

    name: str | None
    config: dict[str, Any]
    followed: dict[str, list[str]]
    axes: dict[str, list[Any]]

    @property
    def settings(self) -> dict[str, Any]:
        return {key: self.config.get(key) for key in SETTINGS}

    @property
    def experiment(self) -> dict[str, Any]:
        return self.config.get("experiment", {}) | {k: v for k, v in self.config.items() if k in EXPERIMENT_KEYS}

    @property
    def fields(self) -> dict[str, Any]:
        """The overrides of the task's fields. `fields.` may come before any, and must before a setting's name."""
        others = (*SETTINGS, *EXPERIMENT_KEYS, "experiment", "fields")
        given = _dotted({key: value for key, value in self.config.items() if key not in others})
        swept = {name.removeprefix("fields."): axis for name, axis in self.axes.items()}
        return given | _dotted(self.config.get("fields", {})) | swept


def _dotted(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        nested = isinstance(value, Mapping) and value and not is_axis(value)
        flat |= _dotted(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except yaml.YAMLError as error:
        raise ConfigError(f"Broken YAML: {error}") from error
    except UnicodeDecodeError as error:
        raise ConfigError("A YAML file is not UTF-8 text. Save it as UTF-8.") from error
    except (HydraException, OmegaConfBaseException) as error:
        raise ConfigError(str(error).strip().partition("\n")[0] or str(error.__cause__)) from error


@contextlib.contextmanager
def _times_as_text() -> Iterator[None]:
    """YAML 1.1 reads an unquoted 2:00:00 as 7200, which a time limit would then take for minutes."""
    constructors, tag = yaml.SafeLoader.yaml_constructors, "tag:yaml.org,2002:int"
    usual = constructors[tag]
    constructors[tag] = lambda loader, node: node.value if ":" in node.value else usual(loader, node)
    try:
        yield
    finally:
        constructors[tag] = usual


class Composer(contextlib.ExitStack):
    """Hydra, started on the packaged configs and on the user's `config_dir`."""

    def __init__(self, config_dir: str | None = None) -> None:
        super().__init__()
        require(config_dir is None or os.path.isdir(config_dir), f"--config-dir: {config_dir} is not a folder.")
        self.enter_context(hydra.initialize_config_module("jaxsweep.conf", version_base="1.3"))
        self.callback(setattr, HydraConfig.instance(), "cfg", HydraConfig.instance().cfg)
        self._loader = GlobalHydra.instance().config_loader()
        if config_dir:
            self._loader.get_search_path().prepend("command-line", f"file://{os.path.abspath(config_dir)}")
            self._loader.repository.initialize_sources(self._loader.get_search_path())  # type: ignore[attr-defined]
        self._parser = OverridesParser.create(self._loader)

    def options(self, group: str) -> list[str]:
        return self._loader.get_group_options(group)

    def _parse(self, word: str) -> Override:
        try:
            return self._parser.parse_overrides([word])[0]
        except HydraException as error:
            hint = "An override is KEY=VALUE; quote a list, as in 'train.lr=[1e-3,1e-2]'."
            raise ConfigError(f"Cannot read '{word}': {str(error).splitlines()[0]}. {hint}") from error

    def _is_group(self, override: Override) -> bool:
        return bool(self.options(override.key_or_group))

    def forced(self, word: str) -> str:
        """An override as Hydra must get it. A task's fields are not in the config, so they need `++`."""
        if word.startswith(("-", "~", "hydra")):
            return word
        override = self._parse(word)
        if override.key_or_group in ("experiment", "variant"):
            return f"+{word.lstrip('+')}"
        if override.key_or_group in ("scale", "search"):
            return word.lstrip("+")
        if (
            override.key_or_group in _PATHS
            and not override.is_sweep_override()
            and type(override.value()) in (int, float)
        ):
            return "++{}='{}'".format(*word.lstrip("+").split("=", 1))  # Hydra reads 2027_01_02 as a number.
        return word if self._is_group(override) else f"++{word.lstrip('+')}"

    def compose(self, words: Sequence[str]) -> tuple[DictConfig, DictConfig]:
        """The config, and Hydra's own part of it."""
        with _plain_errors(), _times_as_text():
            config = hydra.compose("config", [self.forced(word) for word in words], return_hydra_config=True)
        HydraConfig.instance().set_config(config)  # For `${hydra:runtime.cwd}` and the like.
        with open_dict(config):
            return config, config.pop("hydra")

    def _sweeper_params(self, own: DictConfig, multirun: bool) -> list[str]:
        """The overrides that a config file gives to Hydra's sweeper."""
        sweeper = own.sweeper._target_
        require(
            not multirun or sweeper.endswith(".BasicSweeper"),
            f"The config chooses the sweeper {sweeper}. Name it on the command line, as hydra/sweeper=NAME.",
        )
        params: Any = OmegaConf.to_container(own.sweeper).get("params") or {}  # type: ignore[union-attr]
        if params and not multirun:
            warnings.warn("hydra.sweeper.params applies to a multirun. Add -m to sweep it.", SweepWarning, stacklevel=2)
        return [f"{key}={value}" for key, value in _dotted(params).items()] if multirun else []

    def experiment(self, name: str) -> dict[str, Any]:
        return self.jobs([f"+experiment={name}"], multirun=False)[0].experiment

    def file(self, name: str) -> DictConfig:
        """One config file, without the time that composing would take."""
        with _plain_errors():
            return self._loader.repository.load_config(name).config  # type: ignore[attr-defined]

    def _choices(self, override: Override, multirun: bool) -> list[Any]:
        key = override.key_or_group
        require(
            multirun,
            f"{override.input_line} lists several values. Add -m, or write '{key}=[a,b]' for an axis.",
        )
        if override.is_interval_sweep():
            interval: Any = override.value()
            return [{"log_uniform" if "log" in interval.tags else "uniform": [interval.start, interval.end]}]
        require(getattr(override.value(), "step", 1), f"{override.input_line} has a step of zero.")
        choices = list(itertools.islice(override.sweep_iterator(Transformer.identity), 5_000_001))
        require(choices, f"{override.input_line} has no values.")
        return [Override._convert_value(choice) for choice in choices]

    def jobs(self, words: Sequence[str], multirun: bool) -> list[Job]:
        fixed: list[str] = []
        seen: set[str] = set()
        groups: dict[str, list[str]] = {}
        swept: dict[str, list[Any]] = {}
        for word in words:
            override = self._parse(word)
            key, is_sweep = override.key_or_group, override.is_sweep_override()
            require(_meant(key) not in seen, f"{key} is overridden twice. Give it once.")
            seen.add(_meant(key))
            require(
                key.split(".")[0] not in EXPERIMENT_KEYS and not key.startswith("experiment.") and key != "fields",
                f"{key} belongs to the experiment's file. Override a field by its own name, or as fields.NAME.",
            )
            require(
                key.split(".")[0] != "hydra",
                f"{key} has no effect here. `out` and `store` say where results go.",
            )
            if self._is_group(override) and not override.is_delete():
                options: Any = self._choices(override, multirun) if is_sweep else [override.value()]
                for option in options:
                    if str(option) not in self.options(key) and (
                        key in ("experiment", "scale") or isinstance(option, str)
                    ):
                        raise unknown(key, option, self.options(key))
                groups[key] = [f"{word.partition('=')[0]}={option}" for option in options] if is_sweep else [word]
            elif is_sweep and key == "seeds":
                swept[key] = [self._choices(override, multirun=True)]  # One list, as all jobs share the seeds.
            elif is_sweep:
                swept[key] = self._choices(override, multirun)
            else:
                fixed.append(word)

        found: list[Job] = []
        for choice in itertools.product(*groups.values()):
            names = [word.partition("=")[2] for key, word in zip(groups, choice, strict=True) if key == "experiment"]
            config, own = self.compose([*choice, *fixed])
            is_multirun = multirun or str(own.mode).endswith("MULTIRUN")
            params = self._sweeper_params(own, is_multirun)
            if added := [word for word in params if _meant(self._parse(word).key_or_group) not in seen]:
                rest = [word for word in words if self._parse(word).key_or_group not in groups]
                found += self.jobs([*choice, *added, *rest], multirun=True)
                continue
            with _plain_errors():
                found += _patched(names[0] if names else None, config, swept)
        return found


def _meant(key: str) -> str:
    return key if key.split(".")[0] in ("fields", *SETTINGS) else f"fields.{key}"


def _patched(name: str | None, config: DictConfig, swept: Mapping[str, list[Any]]) -> Iterator[Job]:
    """A job for each combination of the swept values that cannot be axes."""

    def job(values: Mapping[str, Any], axes: dict[str, list[Any]]) -> Job:
        with open_dict(config):
            for key, value in values.items():
                OmegaConf.update(config, key, value, merge=False, force_add=True)
        resolved = resolve(config)
        return Job(name, resolved.config, resolved.followed, axes)

    followed = job({key: values[0] for key, values in swept.items()}, {}).followed

    def can_be_axis(key: str, values: list[Any]) -> bool:
        field = field_at(key)
        simple = not any(isinstance(value, list | dict) or "${" in str(value) for value in values)
        return field is not None and simple and field[0] not in followed

    axes = {key: values for key, values in swept.items() if can_be_axis(key, values)}
    patched = {key: values for key, values in swept.items() if key not in axes}
    count = math.prod(map(len, patched.values()))
    require(
        count <= MAX_CONFIGS,
        f"{', '.join(patched)} need {count:,} separate configs; the limit is {MAX_CONFIGS:,}.",
    )
    for values in itertools.product(*patched.values()):
        yield job(dict(zip(patched, values, strict=True)), axes)
