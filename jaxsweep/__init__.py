"""Write one run, get the whole sweep."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxsweep.api.experiment import Dataset as Dataset
    from jaxsweep.api.experiment import Experiment as Experiment
    from jaxsweep.api.results import Results as Results
    from jaxsweep.api.results import load as load
    from jaxsweep.api.search import Halving as Halving
    from jaxsweep.api.search import Optuna as Optuna
    from jaxsweep.api.study import Exhibit as Exhibit
    from jaxsweep.api.study import Study as Study
    from jaxsweep.api.sweep import preview as preview
    from jaxsweep.api.sweep import sweep as sweep
    from jaxsweep.engine.axes import Block as Block
    from jaxsweep.engine.axes import LogUniform as LogUniform
    from jaxsweep.engine.axes import Uniform as Uniform
    from jaxsweep.engine.task import Batched as Batched
    from jaxsweep.engine.task import Static as Static
    from jaxsweep.engine.task import Task as Task
    from jaxsweep.engine.task import Weight as Weight
    from jaxsweep.engine.task import fold_in as fold_in
    from jaxsweep.engine.task import is_zero as is_zero
    from jaxsweep.engine.task import select as select
    from jaxsweep.engine.task import streams as streams
    from jaxsweep.errors import ConfigError as ConfigError
    from jaxsweep.errors import StoreError as StoreError
    from jaxsweep.errors import SweepError as SweepError
    from jaxsweep.errors import SweepWarning as SweepWarning
    from jaxsweep.store.manage import merge as merge
    from jaxsweep.store.manage import remove as remove
    from jaxsweep.store.manage import stored as stored

# Imported on first use, so that `--help` and `load` do not wait for JAX.
_EXPORTS = {
    "api.experiment": ("Dataset", "Experiment"),
    "api.results": ("Results", "load"),
    "api.search": ("Halving", "Optuna"),
    "api.study": ("Exhibit", "Study"),
    "api.sweep": ("preview", "sweep"),
    "engine.axes": ("Block", "LogUniform", "Uniform"),
    "engine.task": ("Batched", "Static", "Task", "Weight", "fold_in", "is_zero", "select", "streams"),
    "errors": ("ConfigError", "StoreError", "SweepError", "SweepWarning"),
    "store.manage": ("merge", "remove", "stored"),
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'jaxsweep' has no attribute '{name}'")
    return getattr(importlib.import_module(f"jaxsweep.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
