"""A process that runs jobs, one after the other, as Hydra's own launcher does."""

import atexit
import contextlib
import gc
import importlib.util
import io
import logging
import os
import pickle
import random
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, NoReturn

import numpy as np
from hydra.core.utils import JobReturn, JobStatus, configure_log, run_job, setup_globals
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf, open_dict

from jaxsweep.launcher import jobs, messages
from jaxsweep.launcher.hooks import Hooks
from jaxsweep.launcher.messages import Line


class Application(NamedTuple):
    """What Hydra gives a launcher."""

    context: Any
    function: Callable[[Any], Any]
    config: DictConfig


class Place(NamedTuple):
    """A process's connection to the launcher, its number, and a folder that all of them share."""

    connection: Connection
    number: int
    folder: str


def generator_state() -> Any:
    """That of Python's generator, which a fork seeds anew although the application may have seeded it."""
    return random.getstate()


def begin(generator: Any) -> None:
    random.setstate(generator)
    atexit._clear()  # What the launcher has registered is its own to do.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # One process would take most of a GPU.


def serve(application: Application, place: Place) -> NoReturn:
    line = Line(place.connection)
    if place.number:  # Otherwise the unseeded draws of every process would be the same.
        random.seed(random.getrandbits(64) + place.number)
        np.random.seed([np.random.randint(2**31), place.number])
    prepare_jax(place)
    _when_imported("jax", lambda: _intercept(line, application.config))
    setup_globals()
    try:
        while True:
            start = line.receive()
            with redirected(start.output):
                ended = _ended(application, start, line)
            line.send(ended)
    except (EOFError, ConnectionError, KeyboardInterrupt):
        _exit()


def prepare_jax(place: Place) -> None:
    """The jobs share their compilations, unless the application has a cache of its own."""

    def prepare() -> None:
        import jax

        from jaxsweep import unstable

        if unstable.option("jax_compilation_cache_dir") is None:
            jax.config.update("jax_compilation_cache_dir", os.path.join(place.folder, "compiled"))
            jax.config.update("jax_compilation_cache_max_size", 2**33)  # With a limit, JAX locks it while it writes.
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

    _when_imported("jax", prepare)


def _intercept(line: Line, config: DictConfig) -> None:
    from jaxsweep import unstable
    from jaxsweep.launcher.calls import Calls

    unstable.intercept_calls(Calls(line, OmegaConf.to_container(config.hydra.launcher, resolve=True)))


def _when_imported(name: str, action: Callable[[], None]) -> None:
    """JAX reads its environment when it is imported, and a job may set that first."""
    if name in sys.modules:
        return action()

    class Finder:
        def find_spec(self, wanted: str, path: Any = None, target: Any = None) -> Any:
            if wanted != name:
                return None
            sys.meta_path.remove(self)
            spec: Any = importlib.util.find_spec(name)
            execute = spec.loader.exec_module

            def load(module: Any) -> None:
                execute(module)
                action()

            spec.loader.exec_module = load
            return spec

    return sys.meta_path.insert(0, Finder())


def _ended(application: Application, start: messages.Start, line: Line) -> messages.Ended | messages.Exited:
    context = application.context
    hooks: Any = Hooks(context.callbacks, line)
    try:
        returned = run(application._replace(context=HydraContext(context.config_loader, hooks)), start, line.send)
    except SystemExit as exit:
        return messages.Exited(exit.code)
    except Exception as error:  # Hydra's own, as for a folder that cannot be made.
        returned = failed(start.overrides, error)
    return messages.Ended(_pickled(returned), jobs.peak_memory())


def run(application: Application, start: messages.Start, describe: Callable[[messages.Began], None]) -> JobReturn:
    master, loader = application.config, application.context.config_loader
    config = loader.load_sweep_config(master, list(start.overrides))
    with open_dict(config):
        config.hydra.job.id = config.hydra.job.num = start.number
    describe(jobs.described(config, start.overrides))
    returned = run_job(application.function, config, "hydra.sweep.dir", "hydra.sweep.subdir", application.context)
    if jax := sys.modules.get("jax"):
        with contextlib.suppress(Exception):  # A callback's error is the job's to wait for.
            jax.effects_barrier()
    configure_log(master.hydra.hydra_logging, master.hydra.verbose)
    return returned


def failed(overrides: list[str], error: Exception) -> JobReturn:
    return JobReturn(overrides=overrides, status=JobStatus.FAILED, _return_value=error)


def _pickled(returned: JobReturn) -> bytes:
    """A traceback does not cross to another process, so it goes as a note."""
    value = returned._return_value
    is_error = returned.status == JobStatus.FAILED
    if is_error:
        value.add_note(f"\nIn the job's own process:\n{''.join(traceback.format_exception(value)).rstrip()}")
    try:
        pickle.loads(messages.pickled(value))
    except Exception:
        returned.return_value = (
            RuntimeError("".join(traceback.format_exception_only(value))) if is_error else _kept(value)
        )
    try:
        return messages.pickled(returned)
    except Exception:  # The job has put an object of its own into its config.
        returned.cfg = None
        return messages.pickled(returned)


def _kept(value: Any) -> Any:
    """What can be pickled of a result."""
    with contextlib.suppress(Exception):
        return pickle.loads(messages.pickled(value))
    return {name: _kept(part) for name, part in value.items()} if isinstance(value, dict) else None


@contextlib.contextmanager
def redirected(paths: tuple[str, str] | None) -> Iterator[None]:
    """Sends stdout and stderr to two files, also what a C library or another program writes."""
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    for descriptor, path in zip(saved, paths or (), strict=False):
        with open(path, "ab") as file:
            os.dup2(file.fileno(), descriptor)
    try:
        yield
    finally:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        for descriptor, usual in saved.items():
            os.dup2(usual, descriptor)
            os.close(usual)


def flush_files() -> None:
    """What a file has buffered would be written twice after a fork, and never after `os._exit`."""
    for each in gc.get_objects():
        if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with contextlib.suppress(OSError, ValueError):
                each.flush()


def _exit() -> NoReturn:
    """As Python would, but without returning through the script, whose own ending is the launcher's to run."""
    try:
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        logging.shutdown()
        flush_files()
    finally:
        os._exit(0)
