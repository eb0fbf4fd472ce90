"""Submitting a command to Slurm. The store is its checkpoint, so a requeued job just runs it again."""

import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxsweep.errors import ConfigError, SweepError, require

_REQUEUES, _NOTICE_SECONDS, _DEFAULT_MINUTES = 100, 30, 60


class Command:
    """What submitit runs on the node, and asks for again when the job is pre-empted or out of time."""

    def __call__(self, arguments: Sequence[str]) -> None:
        # A process of its own answers SIGTERM by saving its state, which submitit's handlers would prevent.
        self._process = subprocess.Popen([sys.executable, "-m", "jaxsweep", *arguments])
        status = self._process.wait()
        if status in (-15, 128 + 15):  # Slurm is stopping the job, and will requeue it if it was pre-empted.
            signal.pause()
        if status:
            raise SweepError(f"jaxsweep ended with status {status}. Its message is above.")

    def checkpoint(self, arguments: Sequence[str]) -> Any:
        import submitit

        self._process.terminate()
        return submitit.helpers.DelayedSubmission(Command(), arguments)


def wanted(slurm: Mapping[str, Any]) -> bool:
    return any(value is not None for value in slurm.values())


def _minutes(time: Any) -> int:
    match = re.fullmatch(r"(\d+)|(?:(\d+)-)?(\d+):(\d\d):(\d\d)", str(time))
    if not match or not any(int(part or 0) for part in match.groups()):
        raise ConfigError(f"slurm.time must be minutes or [days-]hours:minutes:seconds, not {time!r}.")
    minutes, days, hours, more, seconds = (int(part or 0) for part in match.groups())
    return minutes + 1440 * days + 60 * hours + more + bool(seconds)


def submit(slurm: Mapping[str, Any], arguments: Sequence[str], out: Path) -> None:
    try:
        import submitit
    except ImportError as error:
        raise ConfigError('submitit is not installed. Install the `slurm` extra: pip install ".[slurm]".') from error
    for key, least in {"gpus": 0, "cpus": 1, "nodes": 1}.items():
        valid = slurm[key] is None or (isinstance(slurm[key], int) and slurm[key] >= least)
        require(valid, f"slurm.{key} must be a whole number from {least} up, not {slurm[key]!r}.")
    minutes = _minutes(_DEFAULT_MINUTES if slurm["time"] is None else slurm["time"])
    require(shutil.which("sbatch") and shutil.which("srun"), "Slurm's sbatch and srun are not on the PATH.")

    # The job gets a fixed `out`, so that it goes on in the same folder after a requeue.
    pins = {"out": "'{}'".format(str(out).replace("'", r"\'"))} | {f"slurm.{key}": "null" for key in slurm}
    pins |= {"platform": "gpu"} if slurm["gpus"] else {}
    pins |= {"hosts.join": "true"} if (slurm["nodes"] or 1) > 1 else {}
    kept = [word for word in arguments if word.lstrip("+").partition("=")[0] not in pins]
    executor = submitit.SlurmExecutor(out / "slurm", max_num_timeout=_REQUEUES)
    parameters = {
        "job_name": "jaxsweep",
        "partition": slurm["partition"],
        "account": slurm["account"],
        "gres": f"gpu:{slurm['gpus']}" if slurm["gpus"] else None,
        "cpus_per_task": slurm["cpus"],
        "mem": slurm["memory"],
        "nodes": slurm["nodes"] or 1,
        "ntasks_per_node": 1,
        "time": minutes,
        "signal_delay_s": _NOTICE_SECONDS,
        "additional_parameters": {"requeue": True},
    }
    executor.update_parameters(**{key: value for key, value in parameters.items() if value is not None})
    try:
        job = executor.submit(Command(), [*kept, *(f"{key}={value}" for key, value in pins.items())])
    except submitit.core.utils.FailedJobError as error:
        raise SweepError(f"Slurm refused the job: {error}") from error
    print(f"Submitted Slurm job {job.job_id}. Its logs will be in {out / 'slurm'}, and its report in {out}.")
