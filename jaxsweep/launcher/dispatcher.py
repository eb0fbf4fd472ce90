"""The launcher's own loop: it starts jobs, makes teams of those that wait at the same call, and carries messages.

A process costs about a second, in which it traces again what the last job traced. So one that has finished takes the
next job, and another starts only when a job waits at a long call, or when there is work for a core that is idle.
"""

import collections
import contextlib
import dataclasses
import itertools
import math
import pickle
import signal
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, Literal

import numpy as np
from hydra.core.utils import JobReturn

from jaxsweep.launcher import hooks, messages
from jaxsweep.launcher.messages import Asked, Began, CallbackState, Heard
from jaxsweep.launcher.nursery import Nursery
from jaxsweep.launcher.process import failed
from jaxsweep.launcher.relay import Relay
from jaxsweep.schedule import limits

_POLL_SECONDS = 0.05
_MOST_PROCESSES = 64
_MOST_ON_AN_ACCELERATOR = 16  # Each holds about half a gigabyte of a GPU, whatever it computes.
_PROCESS_SECONDS = 1.5  # The work that must be left for another process to repay its start.
_WARMING_UP = 3  # A process's first job is taken to be so many times as long as its later ones.
# A job is waited for until it has been in Python so many times as long as those that wait were, and so many seconds.
_PATIENCE, _PATIENCE_SECONDS = 2, 1.5


class CannotStartError(Exception):
    """A process has ended before it came to its job."""


@dataclasses.dataclass(eq=False)
class Job:
    """Attributes:
    since: When it came into its `state`.
    approach: The seconds that it was in Python before its present `call`.
    team: The jobs that it computes that call for.
    heard: What that call has given to its callbacks so far.
    turns: The hooks that it has had its turn at, and `hook` the one that it waits for.
    """

    number: int
    overrides: list[str]
    state: Literal["queued", "starting", "running", "waiting", "leading", "following", "hook", "ended"] = "queued"
    process: int | None = None
    began: Began | None = None
    returned: JobReturn | None = None
    started: float = 0.0
    seconds: float = 0.0
    since: float = 0.0
    approach: float = 0.0
    call: Asked | None = None
    team: list["Job"] = dataclasses.field(default_factory=list)
    heard: list[Heard] = dataclasses.field(default_factory=list)
    hook: str = ""
    turns: set[str] = dataclasses.field(default_factory=set)

    def enter(self, state: Any) -> None:
        self.state, self.since = state, time.monotonic()


@dataclasses.dataclass
class Tally:
    """What became of the long calls."""

    batched: int = 0
    stored: int = 0
    unbatched: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    def __str__(self) -> str:
        total = self.batched + self.stored + self.unbatched.total()
        if not total:
            return "No call was batched, as none was long enough to gain from it. The jobs shared their compilations."
        parts = [f"{self.batched:,} of {total:,} long calls were batched"]
        parts += [f"{self.stored:,} came from the store"] if self.stored else []
        parts += [f"{count:,} ran alone because {reason}" for reason, count in self.unbatched.most_common()]
        return f"{'; '.join(parts)}."


class Dispatcher:
    """`calls` is the store of long calls, or None. `memory` is the bytes that all processes may take."""

    def __init__(self, nursery: Nursery, calls: Any, memory: int) -> None:
        self._nursery, self._calls, self._memory, self._cores = nursery, calls, memory, limits.cores()
        self._connections: dict[int, Connection] = {}
        self._running: dict[int, Job] = {}  # By its process.
        self._numbers, self._warm = itertools.count(), set[int]()
        self._process_bytes, self._warm_seconds, self._on_accelerator = 2**28, 0.0, False
        self._queued: collections.deque[Job] = collections.deque()
        self._turn: Job | None = None
        self._exit: tuple[int, Any] | None = None
        self.callback_state: CallbackState = {}
        self.tally = Tally()

    def run(self, jobs: Sequence[Job]) -> None:
        """A job's `sys.exit` ends the multirun once the jobs before it have ended, as under Hydra's own launcher."""
        self._queued, self._relay = collections.deque(jobs), Relay(self._nursery.folder, jobs[0].number)
        try:
            while self._queued or self._running:
                self._start_jobs()
                self._make_teams()
                self._give_turn()
                self._listen()
                self._relay.show()
                if self._exit and all(job.number > self._exit[0] for job in self._running.values()):
                    break
        finally:
            self._relay.end_all()
        if self._exit:
            raise SystemExit(self._exit[1])

    def close(self, gently: bool) -> None:
        for connection in self._connections.values():
            connection.close()
        self._nursery.close(gently and not self._running)

    def _having(self, *states: str) -> list[Job]:
        return sorted((job for job in self._running.values() if job.state in states), key=lambda job: job.number)

    def _send(self, job: Job, message: Any) -> None:
        if job.process in self._connections and job.state != "ended":
            with contextlib.suppress(OSError):  # The nursery is about to say that it has died.
                self._connections[job.process].send(message)

    @property
    def _room(self) -> int:
        """How many jobs can be under way at once."""
        most = _MOST_ON_AN_ACCELERATOR if self._on_accelerator else _MOST_PROCESSES
        return max(1, min(most, self._memory // self._process_bytes))

    def _start_jobs(self) -> None:
        while self._queued and len(self._running) < self._room:
            if len(self._having("starting", "running", "leading")) >= self._cores:
                return
            process = next((number for number in self._connections if number not in self._running), None)
            if process is None:
                if not self._needs_a_process():
                    return
                process = next(self._numbers)
                self._connections[process] = self._nursery.spawn(process)
            job = self._running[process] = self._queued.popleft()
            job.process = process
            job.enter("starting")
            self._send(job, messages.Start(job.number, job.overrides, self._relay.begin(job.number, job.overrides)))
        for process in [number for number in self._connections if number not in self._running]:
            if len(self._connections) > self._room:  # The jobs have turned out larger than they seemed.
                self._connections.pop(process).close()

    def _needs_a_process(self) -> bool:
        if not self._running or self._having("waiting", "leading"):
            return True
        so_far = max((time.monotonic() - job.started for job in self._running.values() if job.started), default=0)
        return len(self._queued) * max(self._warm_seconds, so_far / _WARMING_UP) > _PROCESS_SECONDS

    def _make_teams(self) -> None:
        """Those that wait go on once no other job is likely to join them soon. Each core gets a team."""
        waiting, now = self._having("waiting"), time.monotonic()
        if not waiting or self._having("starting"):
            return
        patience = _PATIENCE * max(job.approach for job in waiting) + _PATIENCE_SECONDS
        if any(now - job.since < patience for job in self._having("running")):
            return
        cores = 1 if self._on_accelerator else self._cores
        by_form = collections.defaultdict(list)
        for job in waiting:
            by_form[job.call.form].append(job)  # type: ignore[union-attr]
        size = math.ceil(len(waiting) / cores)
        teams = [team for alike in by_form.values() for team in _split(alike, math.ceil(len(alike) / size))]
        for team in teams[: max(0, cores - len(self._having("leading")))]:
            for job in team:
                job.enter("following" if job is not team[0] else "leading")
            team[0].team = team
            self._send(team[0], messages.Lead([job.call.operands for job in team if job.call]))

    def _give_turn(self) -> None:
        for job in self._having("hook") if self._turn is None else ():
            if all(job.hook in other.turns for other in self._running.values() if other.number < job.number):
                self._turn = job
                return self._send(job, messages.State(self.callback_state))
        return None

    def _listen(self) -> None:
        ready = wait([*self._connections.values(), self._nursery.connection], _POLL_SECONDS)
        for process, connection in list(self._connections.items()):
            if connection in ready:
                self._read(process)
        if self._nursery.connection in ready:
            try:
                died = self._nursery.connection.recv()
            except (EOFError, OSError) as error:
                raise CannotStartError("the process that starts them has ended") from error
            while died.process in self._connections and self._connections[died.process].poll():
                self._read(died.process)
            self._bury(died)

    def _read(self, process: int) -> None:
        try:
            message = self._connections[process].recv()
        except (EOFError, OSError):
            self._connections.pop(process).close()
        else:
            self._take(self._running[process], message)

    def _take(self, job: Job, message: Any) -> None:
        match message:
            case Began():
                job.enter("running")
                job.began, job.started = message, job.since
            case Asked():
                self._ask(job, message)
            case Heard(lane):
                job.team[lane].heard.append(message)
                if lane:
                    self._send(job.team[lane], message)
            case messages.Computed(lanes):
                self._answer(job, lanes)
            case messages.Unbatched(reason):
                self.tally.unbatched[reason] += 1
            case messages.Turn(hook):
                job.state, job.hook = "hook", hook
            case messages.State(changed):
                self.callback_state, self._turn, job.state = self.callback_state | changed, None, "running"
                job.turns.add(job.hook)
            case messages.Ended(returned, memory):
                self._process_bytes = max(self._process_bytes, memory)
                self._end(job, pickle.loads(returned))
            case messages.Exited(code):
                self._exit = min(self._exit or (job.number, code), (job.number, code), key=lambda each: each[0])
                self._queued.clear()
                self._end(job, None)

    def _ask(self, job: Job, call: Asked) -> None:
        self._process_bytes, self._on_accelerator = max(self._process_bytes, call.memory), call.on_accelerator
        if stored := self._calls and self._calls.read(call.identity):
            for slot, values in stored.heard:
                self._send(job, Heard(0, slot, values))
            self.tally.stored += 1
            job.enter("running")
            return self._send(job, messages.Answer(stored.outputs))
        # One copy serves all jobs that have the same array, such as their data.
        held = {key: array for other in self._having("waiting")[:1] for key, array in _by_content(other.call).items()}
        arrays = [held.get(key, array) for key, array in zip(_contents(call), call.operands.arrays, strict=True)]
        job.call, job.heard = call._replace(operands=call.operands._replace(arrays=arrays)), []
        job.approach = time.monotonic() - job.since
        return job.enter("waiting")

    def _answer(self, leader: Job, lanes: Sequence[messages.Arrays | str]) -> None:
        team, leader.team, seconds = leader.team, [], time.monotonic() - leader.since
        for job, outputs in zip(team, lanes, strict=True):
            if job.state != "ended":
                job.enter("running")
                self._send(job, messages.Answer(None if isinstance(outputs, str) else outputs))
        for job, outputs in zip(team, lanes, strict=True):
            call, job.call = job.call, None
            if isinstance(outputs, str):
                self.tally.unbatched[f"their batch failed ({outputs})"] += 1
                continue
            if len(team) > 1:
                self.tally.batched += 1
            else:
                self.tally.unbatched["no other job's call could share their core"] += 1
            if self._calls and call:
                self._calls.add(call.identity, outputs, [each[1:] for each in job.heard], seconds / len(team))

    def _end(self, job: Job, returned: JobReturn | None) -> None:
        assert job.process is not None
        job.returned, job.state, job.seconds = returned, "ended", time.monotonic() - (job.started or job.since)
        if job.process in self._warm:
            self._warm_seconds = job.seconds
        self._warm.add(job.process)
        job.turns.update(hooks.HOOKS)
        del self._running[job.process]
        self._turn = None if self._turn is job else self._turn
        self._relay.end(job.number)

    def _bury(self, died: messages.Died) -> None:
        if connection := self._connections.pop(died.process, None):
            connection.close()
        if (job := self._running.get(died.process)) is None:
            return
        how = f"was killed by {signal.Signals(-died.status).name}" if died.status < 0 else f"exited with {died.status}"
        if job.state == "starting" and not any(each.began for each in self._running.values()) and not self._warm:
            raise CannotStartError(f"the first one {how} before it came to its job")
        self._end(job, failed(job.overrides, ChildProcessError(f"The job's process {how}.")))
        if job.team:
            self._answer(job, ["the job that computed it died"] * len(job.team))


def _split(jobs: list[Job], count: int) -> list[list[Job]]:
    return [jobs[part * len(jobs) // count : (part + 1) * len(jobs) // count] for part in range(count)]


def _contents(call: Any) -> list[Any]:
    return [(digest, array.shape, array.dtype) for digest, array in zip(*call.operands, strict=True)]


def _by_content(call: Any) -> dict[Any, np.ndarray]:
    return dict(zip(_contents(call), call.operands.arrays, strict=True))
