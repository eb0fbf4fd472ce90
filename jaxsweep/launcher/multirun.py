"""One multirun of an application. A sweeper launches its jobs all at once, or in batches."""

import atexit
import contextlib
import dataclasses
import functools
import logging
import shlex
import signal
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from hydra.core.utils import JobReturn, JobStatus, configure_log, setup_globals
from hydra.errors import CompactHydraException
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from jaxsweep import signals
from jaxsweep.errors import SweepError, require_count
from jaxsweep.launcher import hooks, messages, nursery, process, relay
from jaxsweep.launcher.dispatcher import CannotStartError, Dispatcher, Job
from jaxsweep.launcher.process import Application
from jaxsweep.schedule import limits
from jaxsweep.values.aims import Aims

_log = logging.getLogger("jaxsweep")


class Multirun(Callback):
    """As one of Hydra's callbacks, it ends the processes and writes the report when the sweeper has ended."""

    def __init__(self, application: Application) -> None:
        self._application, self._callbacks = application, application.context.callbacks.callbacks
        self._dispatcher: Dispatcher | None = None
        self._obstacle, self._is_open = "", False

    def launch(self, overrides: Sequence[Sequence[str]], first: int) -> list[JobReturn]:
        jobs = [Job(number, list(each)) for number, each in enumerate(overrides, first)]
        setup_globals()
        self._log_as_hydra()
        with _without_traceback():
            if not self._is_open:
                self._open()
            _log.info(f"Launching {len(jobs)} jobs locally")
            try:
                with signals.stoppable():
                    self._run(jobs)
            except BaseException as stop:
                self._close(gently=isinstance(stop, SystemExit))
                self._table.add(jobs)
                if getattr(stop, "signal", None) == signal.SIGTERM:
                    signal.raise_signal(signal.SIGTERM)
                raise KeyboardInterrupt if isinstance(stop, KeyboardInterrupt) else stop from None
            self._table.add(jobs)
            if any(job.returned and job.returned.status == JobStatus.FAILED for job in jobs):
                self._report()  # The sweeper may well stop at that, and then Hydra calls no more hooks.
        return [job.returned for job in jobs if job.returned]

    def _open(self) -> None:
        """The nursery comes first, so that it has nothing which only the launcher needs, such as pandas' threads."""
        config = self._application.config
        settings: Any = OmegaConf.to_container(config.hydra.launcher, resolve=True)
        aims, memory = Aims.checked(settings["over"], settings["goal"], settings["reference"]), settings["memory"]
        budget = limits.host_budget() if memory is None else limits.parse_bytes(memory)
        require_count(settings["chunk_size"] or 1, "chunk_size")
        self._out, self._obstacle = Path(str(config.hydra.sweep.dir)).absolute(), nursery.obstacle()
        started = None if self._obstacle else nursery.Nursery(self._application)
        atexit.register(self._close, gently=True)
        self._callbacks.insert(0, self)  # Hydra ends them in reverse order.

        from jaxsweep.launcher.table import Table
        from jaxsweep.listen.tracking.listener import Tracking
        from jaxsweep.report import folder
        from jaxsweep.store import sweeps
        from jaxsweep.store.calls import CallFolder

        self._temporary = None if settings["store"] else tempfile.TemporaryDirectory(prefix="jaxsweep-")
        name, store = settings["name"], Path(self._temporary.name if self._temporary else settings["store"])
        store = store.expanduser().absolute()
        calls = None if self._temporary else CallFolder(store, name)
        self._dispatcher = Dispatcher(started, calls, budget) if started else None
        self._is_open, self._tracking = True, Tracking(settings["track"], name, store)
        folder.claim(self._out)
        sweeps.open_store(store, create=True)
        self._table = Table(self._application, store, name, aims, {"command": shlex.join(["python", *sys.argv])})

    def _run(self, jobs: Sequence[Job]) -> None:
        if self._dispatcher and not self._obstacle:
            own = self._callbacks[1:]
            self._dispatcher.callback_state = hooks.state_of(own)
            try:
                self._dispatcher.run(jobs)
                return hooks.restore(own, self._dispatcher.callback_state)
            except CannotStartError as error:
                self._close(gently=False)
                self._obstacle = f"their own processes did not start ({error})"
        for job in jobs:
            if job.returned is None:
                relay.announce(job.number, job.overrides)
                start = messages.Start(job.number, job.overrides, None)
                job.returned = process.run(self._application, start, functools.partial(setattr, job, "began"))
        return None

    def _close(self, gently: bool) -> None:
        if self._dispatcher:
            self._dispatcher.close(gently)

    def _log_as_hydra(self) -> None:
        config = self._application.config
        configure_log(config.hydra.hydra_logging, config.hydra.verbose)

    def _report(self) -> None:
        self._log_as_hydra()
        logging.getLogger("matplotlib").setLevel(logging.WARNING)  # Hydra shows what any logger has to say.
        if (results := self._table.results()) is not None:
            with self._tracking:
                self._tracking.expect(results._planned, results.fields)
                self._tracking.catch_up(results._rows, results.metrics, results._series)
            summary = dataclasses.replace(results, _in_store=not self._temporary)._write_report(self._out, None)
            for line in [results._heading(), *summary["finding"], f"Report: {self._out / 'report.html'}"]:
                _log.info(line)
        in_turn = f"No call was batched: the jobs ran in turn, because {self._obstacle}."
        _log.info(in_turn if self._obstacle or not self._dispatcher else str(self._dispatcher.tally))

    def on_multirun_end(self, config: DictConfig, **options: Any) -> None:
        self._close(gently=True)
        self._report()


@contextlib.contextmanager
def _without_traceback() -> Iterator[None]:
    try:
        yield
    except SweepError as error:
        raise CompactHydraException(str(error)) from None
