"""The trackers. Each takes an `Update` of one run, and imports its library on the thread that sends."""

import contextlib
import functools
import importlib.util
import itertools
import os
import re
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from jaxsweep.errors import ConfigError, require, unknown
from jaxsweep.values.digests import digest

_MOST_OPEN_IN_WANDB = 16  # Each holds threads and open files.


class GoneError(Exception):
    """The run that an update continues has been deleted, so it must be sent anew."""


class Update(NamedTuple):
    """Attributes:
    name: The run's swept values and seed, as text.
    config: All its fields, and its seed.
    handle: What the tracker answered to the run's first update, or None.
    points: The curves' new values, by step.
    status: None until the run has ended, and then it has `results`.
    """

    name: str
    config: dict[str, Any]
    handle: str | None
    points: dict[int, dict[str, float]]
    status: str | None
    results: dict[str, float]


class Tracker(Protocol):
    """Attributes:
    place: Tells one destination from another.
    home: A folder of its own in which to note what was sent, or None for the store.
    """

    place: str
    home: Path | None

    def send(self, update: Update) -> str | None:
        """Returns a handle, with which a later call can continue the same run, or None if it has taken nothing."""

    def close(self) -> None: ...


class TensorBoard:
    def __init__(self, sweep: str, folder: str) -> None:
        self.home: Any = Path(folder or "outputs/tensorboard", _safe(sweep)).expanduser().absolute()
        # TensorBoard reads files in the order of their names, and a sweep may be resumed within a second.
        self.place, self._file = "tensorboard", f"events.out.tfevents.{time.time():.6f}.{uuid.uuid4().hex[:8]}"

    def send(self, update: Update) -> str:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.compat.proto.summary_pb2 import Summary
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb
        from tensorboard.summary.writer.record_writer import RecordWriter

        def scalars(step: int, values: dict[str, float]) -> Any:
            summary = Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()])
            return Event(wall_time=time.time(), step=step, summary=summary)

        events = [scalars(step, values) for step, values in update.points.items()]
        if update.results:
            events.append(scalars(0, {f"result/{name}": value for name, value in update.results.items()}))
        if update.handle is None:
            config = {
                name: value for name, value in update.config.items() if value is not None
            }  # A field has one type.
            events.insert(0, Event(wall_time=time.time(), summary=hparams_pb(config)))
        handle = update.handle or self._new_folder(_safe(update.name))
        with (self.home / handle / self._file).open("ab") as file:
            for event in events:
                RecordWriter(file).write(event.SerializeToString())
        return handle

    def _new_folder(self, name: str) -> str:
        """Another version of the sweep may have a run of the same name."""
        self.home.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            with contextlib.suppress(FileExistsError):
                (self.home / (numbered := name if number == 1 else f"{name} ({number})")).mkdir()
                break
        return numbered

    def close(self) -> None:
        pass


class Wandb:
    home: Path | None = None

    def __init__(self, sweep: str, project: str) -> None:
        self._sweep, self._project = sweep, project or os.environ.get("WANDB_PROJECT") or "jaxsweep"
        self.place = f"wandb {os.environ.get('WANDB_ENTITY')} {self._project}"
        self._open: dict[str, Any] = {}

    def send(self, update: Update) -> str | None:
        import wandb

        handle = update.handle or uuid.uuid4().hex[:16]
        if update.status is None and handle not in self._open and len(self._open) >= _MOST_OPEN_IN_WANDB:
            return None  # A later update has these points too.
        if handle not in self._open:
            # All runs share this process, so its output, code and load say nothing about any one of them.
            settings = wandb.Settings(
                silent=True,
                console="off",
                disable_git=True,
                save_code=False,
                x_disable_stats=True,
                x_disable_meta=True,
                x_save_requirements=False,
            )
            names: dict[str, Any] = {"project": self._project, "group": self._sweep, "name": update.name, "id": handle}
            self._open[handle] = wandb.init(
                **names, config=update.config, resume="allow", reinit="create_new", settings=settings
            )
        run = self._open[handle]
        if run.disabled:
            self._open.pop(handle).finish()
            return None
        for step, values in update.points.items():
            run.log(values, step=step, commit=True)
        if update.status is not None:
            run.summary.update(
                {f"result/{name}": value for name, value in update.results.items()} | {"status": update.status}
            )
            self._open.pop(handle).finish(exit_code=0 if update.status in ("ok", "pruned") else 1)
        return handle

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1].finish()


class Mlflow:
    home: Path | None = None

    def __init__(self, sweep: str, uri: str) -> None:
        self._sweep, self._uri = sweep, uri or None
        self.place = f"mlflow {uri or os.environ.get('MLFLOW_TRACKING_URI')}"

    @functools.cached_property
    def _client(self) -> Any:
        import mlflow

        return mlflow.MlflowClient(self._uri)

    @functools.cached_property
    def _experiment(self) -> str:
        """A deleted experiment keeps its name, so the sweep then gets a numbered one."""
        for number in itertools.count(1):
            name = self._sweep if number == 1 else f"{self._sweep} ({number})"
            found = self._client.get_experiment_by_name(name)
            if found is None or found.lifecycle_stage == "active":
                break
        return found.experiment_id if found else self._client.create_experiment(name)

    def _is_there(self, handle: str) -> bool:
        from mlflow.exceptions import MlflowException

        try:
            info = self._client.get_run(handle).info
        except MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return False
        return info.lifecycle_stage == "active" and info.experiment_id == self._experiment

    def send(self, update: Update) -> str:
        from mlflow.entities import Metric, Param

        handle, now = update.handle, int(1000 * time.time())
        if handle and not self._is_there(handle):
            raise GoneError
        params = [] if handle else [Param(_key(name), str(value)[:500]) for name, value in update.config.items()]
        handle = handle or self._client.create_run(self._experiment, run_name=update.name).info.run_id
        points = [*update.points.items(), (0, {f"result/{name}": value for name, value in update.results.items()})]
        metrics = [Metric(_key(name), value, now, step) for step, values in points for name, value in values.items()]
        self._client.log_batch(handle, metrics, params)
        if update.status is not None:
            self._client.set_terminated(handle, {"ok": "FINISHED", "pruned": "KILLED"}.get(update.status, "FAILED"))
        return handle

    def close(self) -> None:
        pass


class Function:
    """Calls `function(run, step, metrics)` for each point of a run's curves, and with no step for its results."""

    home: Path | None = None

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.place = f"function {getattr(function, '__qualname__', type(function).__name__)}"

    def send(self, update: Update) -> str:
        for step, values in update.points.items():
            self._function(dict(update.config), step, values)
        if update.status is not None:
            self._function(dict(update.config), None, {"status": update.status, **update.results})
        return ""

    def close(self) -> None:
        pass


_KINDS: dict[str, Callable[[str, str], Tracker]] = {"tensorboard": TensorBoard, "wandb": Wandb, "mlflow": Mlflow}


def chosen(track: Any, sweep: str) -> Tracker:
    """From a function, or from a kind with perhaps a place after a colon."""
    if callable(track):
        return Function(track)
    require(isinstance(track, str), f"track must be the name of a tracker or a function, not {track!r}.")
    kind, _, place = track.partition(":")
    if kind not in _KINDS:
        raise unknown("tracker", kind, _KINDS)
    if importlib.util.find_spec(kind) is None:
        raise ConfigError(f'{kind} is not installed. Install the `{kind}` extra: pip install ".[{kind}]".')
    return _KINDS[kind](sweep, place)


def _safe(name: str) -> str:
    """A user's text as the name of one folder."""
    return re.sub(r"[^\w=,.+\- \[\]]|^\.", "_", name, flags=re.ASCII)[:150]


def _key(name: str) -> str:
    """With only what MLflow allows in a name. One that had to change ends with a mark of the original."""
    allowed = "/".join(part.strip(".") or "_" for part in re.sub(r"[^\w.\- /]", "_", name).split("/"))[:240]
    return name if allowed == name else f"{allowed} {digest(name)[:6]}"
