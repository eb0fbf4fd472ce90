"""What the scheduler is asked to do."""

import dataclasses

from jaxsweep.compile.program import Program
from jaxsweep.schedule.chunk import Chunk
from jaxsweep.schedule.events import Share
from jaxsweep.schedule.machine import Machine


@dataclasses.dataclass(frozen=True)
class Assignment:
    """Runs of one program for one host to take from step `since` to step `until`. Both are zero without steps."""

    title: str
    program: Program
    machine: Machine
    runs: Chunk
    since: int
    until: int
    share: Share

    @property
    def folder(self) -> str:
        return self.program.name_at(self.until)

    @property
    def pruned_step(self) -> int | None:
        return self.until if self.until < self.program.settings.steps else None

    @property
    def work(self) -> float:
        """That of one run."""
        return self.program.work(self.until - self.since)
