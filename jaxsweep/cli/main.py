"""The entry point: reads the arguments, and turns faults and signals into a line and an exit status."""

import argparse
import contextlib
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import NoReturn

from jaxsweep import signals
from jaxsweep.errors import SweepError, SweepWarning, one_line


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    usual = warnings.formatwarning
    warnings.formatwarning = lambda message, category, *rest: (  # type: ignore[assignment]
        f"Warning: {message}\n" if category is SweepWarning else usual(message, category, *rest)
    )
    signals.leave_at_once(_leave)
    try:
        status = dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except (SweepError, KeyboardInterrupt) as error:
        _leave(error)
    except Exception as error:
        if "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
            _leave(error)  # Python's own exit would wait for the other hosts.
        raise
    sys.exit(status)


def _leave(error: BaseException) -> NoReturn:
    """Says why, and exits without waiting for a running program, or for hosts that may be gone."""
    status, message = 2, f"Error: {one_line(error)}\n"
    if not isinstance(error, SweepError):
        status, message = 1, "".join(traceback.format_exception(error))
    if isinstance(error, KeyboardInterrupt):
        status = 128 + getattr(error, "signal", signal.SIGINT)
        message = "" if hasattr(error, "advised") else "\nStopped. Run the same command again to go on.\n"
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, RuntimeError):  # A signal may have come in the middle of a write.
            stream.flush()
    os.write(2, message.encode(errors="backslashreplace"))
    if hosts := sys.modules.get("jaxsweep.schedule.hosts"):
        with contextlib.suppress(AttributeError):  # It is still being imported.
            hosts.abandon(error)
    os._exit(status)


def dispatch(arguments: list[str]) -> int:
    if arguments[:1] in (["report"], ["store"], ["audit"]):
        from jaxsweep.cli import commands

        return commands.run(arguments)

    from jaxsweep.cli import compose, run

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-m", "--multirun", action="store_true")
    parser.add_argument("-cd", "--config-dir")
    known, rest = parser.parse_known_intermixed_args(arguments)
    if known.config_dir:  # A task may live beside its config folder.
        folder = os.path.abspath(known.config_dir)
        sys.path += [folder, os.path.dirname(folder)]
    with compose.Composer(known.config_dir) as composer:
        if any(word.startswith(("-", "hydra/launcher=", "hydra/sweeper=")) for word in rest):
            return _through_hydra([composer.forced(word) if "=" in word else word for word in arguments])
        jobs = composer.jobs(rest, known.multirun)
        return run.everything(jobs, composer, arguments)


def _through_hydra(arguments: list[str]) -> int:
    """Hydra's own flags, and its own launchers, which run each job apart."""
    import hydra
    from hydra.core.global_hydra import GlobalHydra

    from jaxsweep.cli import run

    GlobalHydra.instance().clear()
    sys.argv[1:] = arguments
    hydra.main("pkg://jaxsweep.conf", "config", version_base="1.3")(run.hydra_job)()
    return 0
