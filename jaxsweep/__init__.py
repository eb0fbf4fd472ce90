"""Write one run, get the whole sweep."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxsweep.api.experiment import Dataset as Dataset
    from jaxsweep.api.experiment import Experiment as Experiment
    from jaxsweep.api.search import Halving as Halving
    from jaxsweep.api.search import Optuna as Optuna
    from jaxsweep.api.study import Exhibit as Exhibit
    from jaxsweep.api.study import Study as Study
    from jaxsweep.api.sweep import preview as preview
    from jaxsweep.api.sweep import sweep as sweep
    from jaxsweep.claims import Claim as Claim
    from jaxsweep.describe.axes import Block as Block
    from jaxsweep.describe.axes import LogUniform as LogUniform
    from jaxsweep.describe.axes import Uniform as Uniform
    from jaxsweep.describe.task import Batched as Batched
    from jaxsweep.describe.task import Static as Static
    from jaxsweep.describe.task import Task as Task
    from jaxsweep.describe.task import Weight as Weight
    from jaxsweep.describe.task import fold_in as fold_in
    from jaxsweep.describe.task import is_zero as is_zero
    from jaxsweep.describe.task import select as select
    from jaxsweep.describe.task import streams as streams
    from jaxsweep.errors import ConfigError as ConfigError
    from jaxsweep.errors import StoreError as StoreError
    from jaxsweep.errors import SweepError as SweepError
    from jaxsweep.errors import SweepWarning as SweepWarning
    from jaxsweep.read.loading import load as load
    from jaxsweep.read.results import Results as Results
    from jaxsweep.store.manage import merge as merge
    from jaxsweep.store.manage import remove as remove
    from jaxsweep.store.manage import stored as stored

# Imported on first use, so that `--help` and `load` do not wait for JAX.
_EXPORTS = {
    "api.experiment": ("Dataset", "Experiment"),
    "read.loading": ("load",),
    "read.results": ("Results",),
    "api.search": ("Halving", "Optuna"),
    "api.study": ("Exhibit", "Study"),
    "api.sweep": ("preview", "sweep"),
    "claims": ("Claim",),
    "describe.axes": ("Block", "LogUniform", "Uniform"),
    "describe.task": ("Batched", "Static", "Task", "Weight", "fold_in", "is_zero", "select", "streams"),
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
