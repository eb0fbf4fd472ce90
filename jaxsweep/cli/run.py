"""From a command's jobs to a dry run, a Slurm job or the sweeps themselves."""

import contextlib
import datetime
import itertools
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig

from jaxsweep.cli import slurm, startup, terminal
from jaxsweep.cli.compose import Composer, Job
from jaxsweep.cli.references import resolve
from jaxsweep.errors import SweepError, require, unknown

if TYPE_CHECKING:
    from jaxsweep.cli.plan import Planned

_ONCE = ("out", "dry_run", "platform", "memory_fraction", "hosts", "slurm")


def everything(jobs: Sequence[Job], composer: Composer, arguments: Sequence[str]) -> int:
    """Returns the exit status."""
    if not jobs[0].experiment:
        require(
            not any("=" in word for word in arguments),
            "Name an experiment, as in +experiment=linear_gaussian.",
        )
        terminal.experiments(composer)
        return 0
    settings = jobs[0].settings
    _check(jobs, composer.file("config"))

    names = list(dict.fromkeys(job.name or "experiment" for job in jobs))
    name, title = (names[0], jobs[0].experiment.get("title", names[0])) if len(names) == 1 else ("multirun", "Multirun")

    def planned() -> list["Planned"]:
        from jaxsweep.cli.plan import plan

        return plan(jobs, composer.experiment, [word.lstrip("+").partition("=")[0] for word in arguments])

    if slurm.wanted(settings["slurm"]) and not settings["dry_run"]:
        for sweep in planned():
            sweep.runs(sweep.settings["scale"].replace("auto", "paper"))
        slurm.submit(settings["slurm"], arguments, _folder(settings["out"], name))
        return 0
    return _start(settings, planned, name, title, shlex.join(["python", "-m", "jaxsweep", *arguments]))


def hydra_job(config: DictConfig) -> None:
    """One job of a launcher that the user chose."""
    from hydra.core.hydra_config import HydraConfig

    hydra = HydraConfig.get()
    resolved = resolve(config)
    job = Job(hydra.runtime.choices.get("experiment"), resolved.config, resolved.followed, {})
    require("parts" not in job.experiment, f"{job.name} needs jaxsweep's own launcher. Leave hydra/launcher out.")
    job.config["out"] = (
        str(Path(job.config["out"], str(hydra.job.num))) if job.config["out"] else hydra.runtime.output_dir
    )
    command = shlex.join(["python", "-m", "jaxsweep", *hydra.overrides.task])

    def planned() -> list["Planned"]:
        from jaxsweep.cli.plan import plan

        return plan([job], lambda name: {}, [])

    if _start(job.settings, planned, job.name or "experiment", "", command):
        raise SweepError("Some runs failed.")


def _check(jobs: Sequence[Job], defaults: DictConfig) -> None:
    settings = jobs[0].settings
    for key in _ONCE:
        require(all(job.settings[key] == settings[key] for job in jobs), f"A multirun cannot sweep {key}.")
    for key in ("hosts", "slurm", "data"):
        require(
            isinstance(settings[key], dict) or (key == "data" and not settings[key]),
            f"Write {key}.KEY=VALUE.",
        )
    for key in ("hosts", "slurm"):
        for name in sorted(settings[key].keys() - defaults[key].keys()):
            raise unknown("setting", f"{key}.{name}", [f"{key}.{valid}" for valid in defaults[key]])
    require(isinstance(settings["dry_run"], bool), f"dry_run must be true or false, not {settings['dry_run']!r}.")
    for key in ("out", "store"):
        require(isinstance(settings[key], str | None), f"{key} must be a path, not {settings[key]!r}.")
    require(not settings["out"] or settings["out"] != settings["store"], "out and store must be different folders.")


def _folder(out: Any, name: str) -> Path:
    """`out`, or a new dated folder that `latest` then links to."""
    from jaxsweep.store.files import writing_to

    if out is not None:
        return Path(str(out)).expanduser()
    parent, date = Path("outputs", name), f"{datetime.datetime.now():%Y-%m-%d_%H-%M-%S}"
    with writing_to(parent):
        parent.mkdir(parents=True, exist_ok=True)
        for attempt in itertools.count(1):
            folder = parent / (date if attempt == 1 else f"{date}_{attempt}")
            with contextlib.suppress(FileExistsError):
                folder.mkdir()
                break
    with contextlib.suppress(OSError):  # The link is a convenience, and some file systems have none.
        if (parent / "latest").is_symlink():
            (parent / "latest").unlink()
        (parent / "latest").symlink_to(folder.name, target_is_directory=True)
    return folder


def _start(
    settings: dict[str, Any], planned: Callable[[], list["Planned"]], name: str, title: str, command: str
) -> int:
    """Starts JAX before the user's modules are imported, as they may start it too, and with other settings."""
    startup.start(settings)

    from jaxsweep.schedule import hosts

    with hosts.together() as all_hosts:
        startup.require_platform(settings["platform"])
        valid = planned()

        from jaxsweep.cli import execute

        sweeps = [execute.Ready.of(sweep) for sweep in valid]
        if settings["dry_run"]:
            return execute.dry_run(sweeps) if all_hosts.leads else 0
        root = _folder(settings["out"], name) if all_hosts.leads else None
        return execute.in_turn(sweeps, root, title, command)
