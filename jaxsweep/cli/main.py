"""The entry point: reads the arguments, and turns faults and signals into a line and an exit status."""

import argparse
import contextlib
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from jaxsweep.engine import background
from jaxsweep.errors import SweepError, SweepWarning, one_line


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    usual = warnings.formatwarning
    warnings.formatwarning = lambda message, category, *rest: (  # type: ignore[assignment]
        f"Warning: {message}\n" if category is SweepWarning else usual(message, category, *rest)
    )
    try:
        with background.stoppable():
            status = dispatch(list(sys.argv[1:] if arguments is None else arguments))
    except SweepError as error:
        print(f"Error: {one_line(error)}", file=sys.stderr)
        _leave(2)
    except KeyboardInterrupt as stop:
        if not getattr(stop, "advised", False):
            print("\nStopped. Run the same command again to go on.", file=sys.stderr)
        _leave(128 + getattr(stop, "signal", signal.SIGINT))
    sys.exit(status)


def _leave(status: int) -> NoReturn:
    """Exits without waiting for a running program, or for hosts that may be gone."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    os._exit(status)


def dispatch(arguments: list[str]) -> int:
    if arguments[:1] in (["report"], ["store"]):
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
