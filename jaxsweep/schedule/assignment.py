"""What the scheduler is asked to do."""

import dataclasses
from typing import Literal, NamedTuple

from jaxsweep.compile.program import Member, Program
from jaxsweep.schedule.chunk import Chunk
from jaxsweep.schedule.machine import Machine


class Span(NamedTuple):
    """From step `since` to step `until` of runs with `steps` in all. All are zero for runs without steps.

    Attributes:
        stride: That of the curves in the states at `since`.
    """

    since: int
    stride: int
    until: int
    steps: int


@dataclasses.dataclass(frozen=True)
class Assignment:
    """Runs of one program for one host to take through a span of steps.

    Attributes:
        members: The groups that the runs come from.
        keeps: Whether the runs' last states are stored, so that they can go on.
        whole: The same runs with the stored ones, which are the same when a sweep is resumed.
        hosts: How many share those.
        is_patient: Nothing is lost by a stop that could have been saved, so a chunk may take any time.
        leg: The part of the span that is computed next. After it, runs that have lost their patience leave the rest.
    """

    title: str
    program: Program
    members: list[Member]
    machine: Machine
    runs: Chunk
    span: Span
    keeps: Literal["always", "if small", "never"]
    whole: Chunk
    leg: Span
    hosts: int = 1
    is_patient: bool = False

    @property
    def work(self) -> float:
        """That of one run."""
        return self.program.work(self.span.until - self.span.since)
