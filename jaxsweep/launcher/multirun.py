"""One multirun of an application. A sweeper launches its jobs all at once, or in batches."""

import contextlib
import functools
import logging
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from hydra.core.utils import JobReturn, JobStatus, configure_log, run_job, setup_globals
from hydra.errors import CompactHydraException
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf, open_dict

from jaxsweep.api.search import combined
from jaxsweep.api.sweep import collecting_rarely, sweep
from jaxsweep.errors import SweepError
from jaxsweep.launcher.application import Application, OptionsChangedError
from jaxsweep.launcher.composing import Composing
from jaxsweep.launcher.jobs import Job
from jaxsweep.read.results import Results
from jaxsweep.report import folder

_log = logging.getLogger("jaxsweep")


class Multirun(Callback):
    """As one of Hydra's callbacks, it writes the report when the sweeper has ended."""

    def __init__(self, context: Any, function: Callable[[Any], Any], config: DictConfig) -> None:
        self._context, self._function, self._config = context, function, config
        self._batches: list[Results] = []
        self._composing = context.config_loader.load_sweep_config = Composing(context.config_loader)
        context.callbacks.callbacks.append(self)

    @functools.cached_property
    def _out(self) -> Path:
        return Path(str(self._config.hydra.sweep.dir)).absolute()

    @collecting_rarely()
    def launch(self, overrides: Sequence[Sequence[str]], first: int) -> list[JobReturn]:
        setup_globals()
        self._log_as_hydra()
        _log.info(
            f"Launching {len(overrides)} jobs as one sweep. The function is traced, so what it prints is not shown."
        )
        with _without_traceback():
            folder.claim(self._out)
            jobs = [self._job(each, number) for number, each in enumerate(overrides, first)]
            application, results = self._swept(jobs)
        self._batches.append(results)

        def ended(job: Job) -> JobReturn:
            def function(config: DictConfig) -> Any:
                return application.returned(results, job)

            return run_job(function, job.composed, "hydra.sweep.dir", "hydra.sweep.subdir", self._context)

        returns = list(map(ended, jobs))
        self._log_as_hydra()
        if any(each.status == JobStatus.FAILED for each in returns):  # The sweeper may well stop at that.
            self.on_multirun_end(self._config)
        return returns

    def _log_as_hydra(self) -> None:
        configure_log(self._config.hydra.hydra_logging, self._config.hydra.verbose)
        for library in ("jax", "matplotlib"):  # Hydra shows what any logger has to say.
            logging.getLogger(library).setLevel(logging.WARNING)

    def _job(self, overrides: Sequence[str], number: int) -> Job:
        config = self._composing.take(self._config, overrides)
        with open_dict(config):
            config.hydra.job.id = config.hydra.job.num = number
        return Job.of(config, self._composing.parser.parse_overrides(list(overrides)))

    def _swept(self, jobs: Sequence[Job]) -> tuple[Application, Results]:
        options: Any = OmegaConf.to_container(self._config.hydra.launcher, resolve=True)
        base: Any = OmegaConf.to_container(self._config)
        del options["_target_"], base["hydra"]
        notes = {"command": shlex.join(["python", *sys.argv])}
        while True:
            application = Application(self._function, base, jobs)
            with contextlib.suppress(OptionsChangedError):
                return application, sweep(None, application.runs(), notes=notes, **options)

    @collecting_rarely()
    def on_multirun_end(self, config: DictConfig, **options: Any) -> None:
        if self._batches:
            results = combined(self._batches)
            summary = results._write_report(self._out, None)
            for line in [results._heading(), *summary["finding"], f"Report: {self._out / 'report.html'}"]:
                _log.info(line)


@contextlib.contextmanager
def _without_traceback() -> Iterator[None]:
    try:
        yield
    except SweepError as error:
        raise CompactHydraException(str(error)) from None
