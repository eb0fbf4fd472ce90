"""`hydra/launcher=jaxsweep`. Hydra imports this file for every application, so it imports jaxsweep only when used."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.plugins.launcher import Launcher


@dataclasses.dataclass
class JaxsweepLauncherConf:
    """docs/libraries/hydra.md describes them."""

    _target_: str = f"{__name__}.JaxsweepLauncher"
    store: str | None = "outputs/store"
    name: str = "${hydra.job.name}"
    over: Any = None
    goal: Any = None
    reference: Any = None
    track: Any = None
    devices: Any = None
    chunk_size: int | None = None
    memory: Any = None


ConfigStore.instance().store("jaxsweep", JaxsweepLauncherConf, group="hydra/launcher", provider="jaxsweep")


class JaxsweepLauncher(Launcher):
    def __init__(self, **options: Any) -> None:
        """The options are read from the config, where their interpolations can be resolved."""

    def setup(self, *, hydra_context: Any, task_function: Any, config: Any) -> None:
        from jaxsweep.launcher.multirun import Multirun
        from jaxsweep.launcher.process import Application

        self._multirun = Multirun(Application(hydra_context, task_function, config))

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[Any]:
        return self._multirun.launch(job_overrides, initial_job_idx)
