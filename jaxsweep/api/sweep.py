"""`sweep`, and its dry run."""

import contextlib
import dataclasses
import datetime
import gc
import logging
import shutil
import signal
import sys
import tempfile
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from jaxsweep import signals
from jaxsweep.api.search import Search
from jaxsweep.api.session import Options, Session
from jaxsweep.describe.axes import Grid, Seeds
from jaxsweep.describe.grid import Runs, checked, expand
from jaxsweep.describe.schema import Schema
from jaxsweep.errors import require
from jaxsweep.read.results import Results
from jaxsweep.schedule import hosts
from jaxsweep.schedule.machine import Devices, use_every_core
from jaxsweep.values.aims import Aims
from jaxsweep.values.labels import Origin


class _Temporary:
    """A folder that lasts as long as something refers to it."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="jaxsweep-"))
        self.delete = weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


def sweep(
    task: Any,
    grid: Grid | Runs | None = None,
    seeds: Seeds = 1,
    *,
    store: str | Path | None = None,
    name: str | None = None,
    data: Any = None,
    samples: int | None = None,
    search: Search | None = None,
    over: str | Sequence[str] | None = None,
    goal: Mapping[str, str] | None = None,
    reference: Mapping[str, Any] | None = None,
    track: Any = None,
    devices: Devices = None,
    chunk_size: int | None = None,
    memory: int | str | None = None,
    notes: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Results:
    """Computes every configuration × seed of a grid that the store lacks.

    Args:
        task: A function `f(key, field=default, ...) -> dict`, or a `Task` class or instance.
        grid: A dict from field names to values or axes, a `Block`, a list of either, or rows of a `ranking`.
        seeds: A count, or a list of seeds.
        store: The folder that keeps finished runs. Without one, they last as long as the results do.
        name: The sweep's name in the store. It defaults to the task's.
        data: A pytree of arrays that all runs share, held once on each device.
        samples: How many points to draw from the grid's random axes.
        search: `Halving` or `Optuna`, to spend the time on the promising configurations.
        over: The axes that repeat a configuration and are no choice, such as folds or environments.
        goal: "min" or "max" for some metrics. The first leads the report.
        reference: For a metric, a poor and a good score for each environment, or "range" for its worst and best run.
            Rankings and comparisons then go by `normalized_METRIC`. The store keeps these three for later calls.
        track: "tensorboard", "wandb", "mlflow", a function of (run, step, metrics), or a list of those.
        devices: A count, or a list of devices or their indices. It defaults to all.
        chunk_size: How many runs to compute at once. By default it follows from the program and the machine.
        memory: The most that a chunk may take, in bytes or as text such as "4GB".
        notes: JSON values to keep with the sweep.
        progress: Show a progress bar on stderr.
    """
    began = time.perf_counter()
    use_every_core()
    temporary = _Temporary() if store is None else None
    root = Path(store or "").expanduser() if temporary is None else temporary.path
    with (
        _stopping_cleanly(store, temporary),
        collecting_rarely(),
        _without_callback_logs(),
        hosts.together() as all_hosts,
    ):
        if over is None and isinstance(grid, pd.DataFrame) and Origin.KEY in grid.attrs:
            over = list(grid.attrs[Origin.KEY].repeated) or None
        schema, aims = _schema(task, grid), Aims.checked(over, goal, reference)
        options = Options(devices, chunk_size, memory, progress, store is not None, aims, track)
        valid = name is None or (isinstance(name, str) and 0 < len(name.encode()) <= 80)
        require(valid, "name must be 1 to 80 bytes of text.")
        grid = grid if search else checked(expand(schema, grid, seeds, samples))
        session = Session(schema, name or schema.name, root, data, dict(notes or {}), options, all_hosts)
        with session.tracking:
            results = search.run(session, grid, seeds, samples) if search else session.compute(grid)  # type: ignore[arg-type]
    about = session.about()
    about["notes"] = about["notes"] | {"date": f"{datetime.datetime.now(datetime.UTC):%Y-%m-%d %H:%M} UTC"}
    seconds = {**session.tally.seconds, "total": time.perf_counter() - began}
    results = dataclasses.replace(results, about=about, computed=session.tally.computed, seconds=seconds)
    return dataclasses.replace(results, _in_store=temporary is None, _temporary_store=temporary)


def preview(
    task: Any,
    grid: Grid | Runs | None = None,
    seeds: Seeds = 1,
    *,
    store: str | Path | None = None,
    data: Any = None,
    samples: int | None = None,
    devices: Devices = None,
    chunk_size: int | None = None,
    memory: int | str | None = None,
) -> pd.DataFrame:
    """A dry run of `sweep`: a row for each program, with its runs, how many are stored, and its memory."""
    use_every_core()
    schema, empty = _schema(task, grid), _Temporary()
    runs, root = checked(expand(schema, grid, seeds, samples)), Path(store or empty.path).expanduser()
    options = Options(devices, chunk_size, memory)
    return Session(schema, schema.name, root, data, {}, options, hosts.Alone()).preview(runs)


def _schema(task: Any, grid: Any) -> Schema:
    """The command line has expanded its grid already, to check it."""
    if isinstance(grid, Runs):
        return grid.schema
    return task if isinstance(task, Schema) else Schema(task)


@contextlib.contextmanager
def collecting_rarely() -> Iterator[None]:
    """Tracing makes objects by the million, and Python would spend a fifth of the time looking for cycles in them."""
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and max(usual[0], 100_000), *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@contextlib.contextmanager
def _without_callback_logs() -> Iterator[None]:
    """JAX logs a traceback each time that a run's check raises. The sweep says it once, and keeps it in the table."""

    def is_other(record: logging.LogRecord) -> bool:
        return "callback failed" not in str(record.msg)

    logger = logging.getLogger("jax._src.callback")
    logger.addFilter(is_other)
    try:
        yield
    finally:
        logger.removeFilter(is_other)


@contextlib.contextmanager
def _stopping_cleanly(store: str | Path | None, temporary: _Temporary | None) -> Iterator[None]:
    try:
        with signals.stoppable():
            yield
    except BaseException as stop:
        if temporary is not None:
            temporary.delete()
        if isinstance(stop, KeyboardInterrupt):
            advice = f"Finished work is in {store}: run the same command again to go on."
            advice = advice if store else "Pass `store` to make a sweep resumable."
            print(f"\nStopped. {advice}", file=sys.stderr, flush=True)
            stop.advised = True  # type: ignore[attr-defined]
        if getattr(stop, "signal", None) == signal.SIGTERM and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.raise_signal(signal.SIGTERM)
        raise
