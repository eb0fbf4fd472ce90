"""The process from which those of the jobs are forked, and which ends them if the launcher goes away.

It is a fork of the launcher, so a job finds everything as Hydra's own launcher would have it. But a fork hangs once
JAX has started, as it does if an import makes an array. Then the nursery is a new interpreter that imports only the
libraries which do not start JAX, and each process runs the application's script again, up to its multirun.
"""

import contextlib
import functools
import importlib
import os
import pickle
import runpy
import shutil
import signal
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from multiprocessing import Pipe, reduction
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, NoReturn

import psutil

from jaxsweep.launcher import process
from jaxsweep.launcher.messages import Died
from jaxsweep.launcher.process import Application, Place
from jaxsweep.values.fingerprints import is_library_file

_POLL_SECONDS, _GRACE_SECONDS = 0.02, 1.5
_FINISH = "finish"
_STOPS = signal.SIGINT, signal.SIGTERM
Serve = Callable[[Place], None]


class Script(NamedTuple):
    """How the application was started, the libraries that it has imported, and its pickled master config."""

    module: str | None
    file: str
    arguments: list[str]
    libraries: list[str]
    config: bytes


def obstacle() -> str:
    """Why the jobs cannot have processes of their own. Empty if they can."""
    if not hasattr(os, "fork"):
        return "this system cannot fork"
    if "jax" in sys.modules:
        from jaxsweep import unstable

        if unstable.finds_a_tpu():
            return "a TPU serves one process at a time"
    is_rerunnable = getattr(sys.modules["__main__"], "__file__", None) and "hydra.main" in sys.modules
    return "" if _can_fork() or is_rerunnable else "JAX has started, and there is no script to run again"


def _can_fork() -> bool:
    if "jax" not in sys.modules:
        return True
    from jaxsweep import unstable

    return not unstable.has_started()


class Nursery:
    """The launcher's side of it. `folder` lasts as long as it does."""

    def __init__(self, application: Application) -> None:
        self.folder = tempfile.mkdtemp(prefix="jaxsweep-")
        self.connection, far = Pipe()
        process.flush_files()
        if not _can_fork():
            code = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import anew; anew({far.fileno()})"
            self._pid = subprocess.Popen([sys.executable, "-c", code], pass_fds=[far.fileno()]).pid
            self.connection.send((_script(application), self.folder))
        elif not (pid := os.fork()):
            self.connection.close()
            _nurse(far, self.folder, functools.partial(process.serve, application))
        else:
            self._pid = pid
        far.close()

    def spawn(self, number: int) -> Connection:
        near, far = Pipe()
        with far:
            self.connection.send(number)
            reduction.send_handle(self.connection, far.fileno(), self._pid)
        return near

    def close(self, gently: bool) -> None:
        """Returns when no process is left. Those that end `gently` have all the time they need, as for an upload."""
        with contextlib.suppress(OSError, EOFError), self.connection:
            if gently:
                self.connection.send(_FINISH)
                while True:
                    self.connection.recv()
        with contextlib.suppress(ChildProcessError):
            os.waitpid(self._pid, 0)


def _script(application: Application) -> Script:
    main = sys.modules["__main__"]
    module = main.__spec__.name.removesuffix(".__main__") if main.__spec__ else None
    # The script may have taken arguments of its own out of `sys.argv`, and will do so again.
    named = [place for place, word in enumerate(sys.orig_argv) if word in (module, sys.argv[0])]
    arguments = [sys.argv[0], *sys.orig_argv[named[0] + 1 :]] if named else sys.argv
    files = {name: getattr(each, "__dict__", {}).get("__file__") for name, each in list(sys.modules.items())}
    libraries = [name for name, file in files.items() if file and is_library_file(file) and "__main__" not in name]
    return Script(module, str(main.__file__), arguments, libraries, pickle.dumps(application.config))


def anew(descriptor: int) -> NoReturn:
    """The nursery as a new interpreter."""
    connection = Connection(descriptor)
    os.set_inheritable(descriptor, False)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    script, folder = connection.recv()
    sys.argv = script.arguments
    with process.redirected((os.devnull, os.devnull)):
        _import_without_starting(script.libraries)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    _nurse(connection, folder, functools.partial(_rerun, script))


class _WouldStartJax(BaseException):
    pass


def _import_without_starting(names: list[str]) -> None:
    from jaxsweep import unstable

    starting: set[str] = set()
    with unstable.kept_from_starting(_WouldStartJax):
        for name in names:
            if (package := name.partition(".")[0]) not in starting:
                try:
                    importlib.import_module(name)
                except _WouldStartJax:
                    starting.add(package)
                except Exception:  # Not every name in `sys.modules` can be imported.
                    continue
    for name in [name for name in sys.modules if name.partition(".")[0] in starting]:
        del sys.modules[name]  # Each process imports such a package whole.


def _rerun(script: Script, place: Place) -> None:
    """What the script prints on its way to the multirun has been shown once."""
    from hydra._internal.callbacks import Callbacks
    from hydra._internal.hydra import Hydra
    from hydra.types import HydraContext

    def multirun(hydra: Any, config_name: Any, task_function: Any, *_: Any, **options: Any) -> NoReturn:
        config = pickle.loads(script.config)
        context = HydraContext(hydra.config_loader, Callbacks(config))
        quiet.close()
        process.serve(Application(context, task_function, config), place)

    Hydra.multirun = multirun  # type: ignore[method-assign, assignment]
    process.prepare_jax(place)
    with contextlib.ExitStack() as quiet:
        quiet.enter_context(process.redirected((os.devnull, os.devnull)))
        if script.module:
            runpy.run_module(script.module, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(script.file, run_name="__main__")


def _nurse(launcher: Connection, folder: str, serve: Serve) -> NoReturn:
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in _STOPS}
    children: dict[int, int] = {}
    is_finishing = False
    try:
        while children or not is_finishing:
            if launcher.poll(_POLL_SECONDS):
                if (number := launcher.recv()) == _FINISH:
                    is_finishing = True
                else:
                    children[_forked(launcher, number, folder, handlers, serve)] = number
            for pid in list(children):
                if (ended := os.waitpid(pid, os.WNOHANG))[0]:
                    launcher.send(Died(children.pop(pid), os.waitstatus_to_exitcode(ended[1])))
    finally:  # The end of the connection comes here too, whatever has ended the launcher.
        _end_descendants()
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)


def _forked(launcher: Connection, number: int, folder: str, handlers: dict[Any, Any], serve: Serve) -> int:
    with Connection(reduction.recv_handle(launcher)) as connection, warnings.catch_warnings():
        os.set_inheritable(connection.fileno(), False)
        warnings.simplefilter("ignore", DeprecationWarning)  # Python 3.12 takes OpenBLAS's threads for a danger.
        generator = process.generator_state()
        if pid := os.fork():
            return pid
        descriptor = os.dup(connection.fileno())
    try:
        launcher.close()
        for stop, handler in handlers.items():
            signal.signal(stop, handler)
        process.begin(generator)
        serve(Place(Connection(descriptor), number, folder))
    finally:
        os._exit(1)


def _end_descendants() -> None:
    left = psutil.Process().children(recursive=True)
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for each in left:
            with contextlib.suppress(psutil.Error):
                end(each)
        left = psutil.wait_procs(left, _GRACE_SECONDS)[1]
