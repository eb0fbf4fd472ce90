"""`sweep`, and its dry run."""

import contextlib
import datetime
import io
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import pandas as pd

from jaxsweep.api.results import Results
from jaxsweep.api.search import Search
from jaxsweep.engine import background, hosts
from jaxsweep.engine.axes import Grid, Seeds
from jaxsweep.engine.devices import Devices
from jaxsweep.engine.grid import checked, expand
from jaxsweep.engine.schema import Schema
from jaxsweep.engine.session import Session
from jaxsweep.errors import require
from jaxsweep.store import sweeps


def sweep(
    task: Any,
    grid: Grid | None = None,
    seeds: Seeds = 1,
    *,
    store: str | Path | None = None,
    name: str | None = None,
    data: Any = None,
    samples: int | None = None,
    search: Search | None = None,
    devices: Devices = None,
    chunk_size: int | None = None,
    memory: int | str | None = None,
    notes: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> Results:
    """Computes every configuration × seed of a grid that the store lacks.

    Args:
        task: A jittable function `f(key, field=default, ...) -> dict`, or a `Task` class or instance.
        grid: A dict from field names to values or axes, a `Block`, or a list of either.
        seeds: A count, or a list of seeds.
        store: The folder that keeps finished runs. Without one, they last as long as the results do.
        name: The sweep's name in the store. It defaults to the task's.
        data: A pytree of arrays that all runs share, held once on each device.
        samples: How many points to draw from the grid's random axes.
        search: `Halving` or `Optuna`, to spend the time on the promising configurations.
        devices: A count, or a list of devices or their indices. It defaults to all.
        chunk_size: How many runs to compute at once. By default it is measured.
        memory: The most that a chunk may take, in bytes or as text such as "4GB".
        notes: JSON values to keep with the sweep.
        progress: Show a progress bar on stderr.
    """
    began = time.perf_counter()
    schema = Schema(task)
    require(
        name is None or (isinstance(name, str) and 0 < len(name.encode()) <= 80),
        "name must be 1 to 80 bytes of text.",
    )
    temporary = tempfile.TemporaryDirectory(prefix="jaxsweep-") if store is None else None
    root = Path(temporary.name if temporary else store).expanduser()  # type: ignore[arg-type]
    with _stoppable(store):
        runs = None if search else checked(expand(schema, grid, seeds, samples))
        session = Session(
            schema, name or schema.name, root, data, dict(notes or {}), devices, chunk_size, memory, progress
        )
        hosts.decide(lambda: bool(sweeps.open_store(root, create=True)))

        def read(plan: pd.DataFrame) -> Results:
            return Results(session.name, _joined(root, plan), session.about(), _temporary_store=temporary)

        if search:
            plan = search.run(session, grid, seeds, samples, read)
        else:
            assert runs is not None
            plan = session.compute(runs)
        rows = _joined(root, plan)
    about = session.about()
    about["notes"] = about["notes"] | {"date": f"{datetime.datetime.now(datetime.UTC):%Y-%m-%d %H:%M} UTC"}
    seconds = {**session.seconds, "total": time.perf_counter() - began}
    return Results(session.name, rows, about, session.computed, seconds, temporary is None, temporary)


def preview(
    task: Any,
    grid: Grid | None = None,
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
    schema = Schema(task)
    runs = checked(expand(schema, grid, seeds, samples))
    with tempfile.TemporaryDirectory() as empty:
        root = Path(store or empty).expanduser()
        return Session(schema, schema.name, root, data, {}, devices, chunk_size, memory, False).preview(runs)


def _joined(store: Path, plan: pd.DataFrame) -> pd.DataFrame:
    """The plan with its results. Only the first host need see the store."""
    if jax.process_count() == 1:
        return sweeps.join(store, plan)
    content = sweeps.join(store, plan).to_parquet() if hosts.leads() else b""
    return pd.read_parquet(io.BytesIO(hosts.broadcast(content)))


@contextlib.contextmanager
def _stoppable(store: str | Path | None) -> Iterator[None]:
    try:
        with background.stoppable():
            yield
    except KeyboardInterrupt as stop:
        advice = f"Finished work is in {store}: run the same command again to go on."
        print(
            f"\nStopped. {advice if store else 'Pass `store` to make a sweep resumable.'}",
            file=sys.stderr,
            flush=True,
        )
        stop.advised = True  # type: ignore[attr-defined]
        if getattr(stop, "signal", None) == signal.SIGTERM and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.raise_signal(signal.SIGTERM)
        raise
