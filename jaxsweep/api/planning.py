"""From the groups of a round, and what the store lacks of them, to assignments. Every host gets the same ones."""

import collections
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from jaxsweep.compile import curves
from jaxsweep.compile.catalog import configured
from jaxsweep.compile.program import Member, Program
from jaxsweep.describe.groups import Group
from jaxsweep.describe.settings import Settings
from jaxsweep.schedule import tuner
from jaxsweep.schedule.assignment import Assignment, Span
from jaxsweep.schedule.chunk import Chunk
from jaxsweep.schedule.events import Missing
from jaxsweep.schedule.machine import Machine
from jaxsweep.values.digests import digest

# A group that is expected to compute for longer than this keeps its constants, which the compiler may make use of.
_MERGED_SECONDS = 20
_COMPILED_BYTES = 2**20  # Unless they are larger than this, as every such program would hold its own at once.
# Beside a longer step of all its runs, a program's wait for the host is not worth compiling the step twice.
_SHORT_STEP_SECONDS = 0.01


class Wanted(NamedTuple):
    """A group, and the step to which a round takes its runs."""

    group: Group
    member: Member
    until: int


class _Part(NamedTuple):
    wanted: Wanted
    rows: np.ndarray
    is_followed: bool


class Planner:
    """It keeps the merged programs of a sweep, so that a search's next round finds them compiled."""

    def __init__(self, machine_for: Callable[[Settings], Machine], lasting: bool) -> None:
        self._machine_for, self._lasting = machine_for, lasting
        self._programs: dict[tuple[str, object], Program] = {}
        self._slots: dict[str, set[int]] = collections.defaultdict(set)

    def assignments(self, wanted: Sequence[Wanted], missing: Sequence[Missing], searching: bool) -> list[Assignment]:
        short = collections.defaultdict(list)
        for each in wanted:
            if not self._is_long(each):
                short[each.member.program].append(each.member)
        # A search may come to more members in its next round.
        merged = {base for base, members in short.items() if searching or len({m.trajectory for m in members}) > 1}
        for base in merged:
            self._slots[base.key].update(*(member.changed for member in short[base]))
        runs: collections.Counter[Program] = collections.Counter()
        for each in wanted:
            runs[each.member.program] += len(each.group)
        jobs: dict[tuple[Program, Span], list[_Part]] = collections.defaultdict(list)
        for span, part in _spans(wanted, missing):
            member = part.wanted.member
            is_merged = member.program in merged and not self._is_long(part.wanted)
            jobs[self._program(member, is_merged, runs[member.program]), span].append(part)
        # A program's assignments stay together, and the shorter runs first, as the longer may go on from them.
        places = {program: place for place, program in reversed(list(enumerate(program for program, _ in jobs)))}
        ordered = sorted(jobs, key=lambda job: (places[job[0]], job[1].until, -job[1].since))
        return [self._assignment(*job, jobs[job]) for job in ordered]

    def _is_long(self, wanted: Wanted) -> bool:
        program, machine = wanted.member.program, self._machine_for(wanted.member.program.settings)
        constants = program.recording.constants
        if sum(constants[slot].nbytes for slot in wanted.member.changed) > _COMPILED_BYTES:
            return False
        seconds = tuner.guessed_seconds(program.cost, wanted.member.steps, machine.platform)
        return seconds * len(wanted.group) / len(machine.devices) > _MERGED_SECONDS

    def _program(self, member: Member, is_merged: bool, runs: int) -> Program:
        """The member's own program, or one in which the constants that differ among several are inputs."""
        base = member.program
        slots = tuple(sorted({*base.tickets, *(self._slots[base.key] if is_merged else ())}))
        key = base.key, slots if is_merged else member.trajectory
        if key not in self._programs:
            machine = self._machine_for(base.settings)
            with configured(base.settings, machine.devices[0]):
                fixed = {slot: member.constant(slot) for slot in member.changed if slot not in slots}
                program = base.with_constants(fixed, slots)
            step_seconds = tuner.guessed_seconds(base.cost, runs, machine.platform) / len(machine.devices)
            if machine.platform.steps_at_once > 1 and base.settings.steps and step_seconds < _SHORT_STEP_SECONDS:
                program = dataclasses.replace(program, steps_at_once=machine.platform.steps_at_once)
            self._programs[key] = program
        return self._programs[key]

    def _assignment(self, program: Program, span: Span, parts: Sequence[_Part]) -> Assignment:
        chunks = []
        for place, part in enumerate(parts):
            group, count = part.wanted.group.take(part.rows), len(part.rows)
            trajectories = group.trajectories() if span.steps else group.identities
            inputs = part.wanted.member.inputs(group.inputs)
            chunks.append(Chunk(group.identities, trajectories, np.full(count, place), inputs, np.zeros(count)))
        groups, members = [part.wanted.group for part in parts], [part.wanted.member for part in parts]
        keeps: Literal["always", "if small", "never"] = "never"
        if span.until < span.steps or any(part.is_followed for part in parts):
            keeps = "always"
        elif self._lasting and any(member.can_go_on for member in members):
            keeps = "if small"
        return Assignment(
            title=groups[0].title if len(groups) == 1 else f"{groups[0].title} and {len(groups) - 1:,} more",
            program=program,
            members=members,
            machine=self._machine_for(program.settings),
            runs=Chunk.joined(chunks) if len(chunks) > 1 else chunks[0],
            span=span,
            keeps=keeps,
            whole=digest(b"".join(group.identities.tobytes() for group in groups)),
            whole_runs=sum(map(len, groups)),
            leg=span,
        )


def _spans(wanted: Sequence[Wanted], missing: Sequence[Missing]) -> Iterator[tuple[Span, _Part]]:
    """Each group's missing runs, by where they start: at a stored state, at the end of a shorter run, or at zero."""
    lengths = collections.defaultdict(set)
    for each in wanted:
        lengths[each.member.trajectory].add(each.until)
    reached: dict[str, dict[bytes, tuple[int, int]]] = collections.defaultdict(dict)
    for each, (rows, starts) in sorted(zip(wanted, missing, strict=True), key=lambda pair: pair[0].until):
        trajectory, steps = each.member.trajectory, each.member.steps
        if len(lengths[trajectory]) > 1:
            runs, stride = each.group.take(rows).trajectories().tolist(), curves.stride(steps)
            ends = [reached[trajectory].get(run, (0, 0)) for run in runs]
            usable = [end if end[1] <= stride else (0, 0) for end in ends]
            starts = np.array(list(map(max, map(tuple, starts.tolist()), usable)), int).reshape(-1, 2)
            reached[trajectory].update(dict.fromkeys(runs, (each.until, stride)))
        distinct = np.unique(starts, axis=0) if starts.any() else starts[:1]
        for since, stride in distinct.tolist():
            chosen = rows[(starts == (since, stride)).all(axis=1)]
            yield Span(since, stride, each.until, steps), _Part(each, chosen, each.until < max(lengths[trajectory]))


def share(assignments: Sequence[Assignment], rank: int, count: int) -> list[Assignment]:
    """One host's part of each assignment. Programs with few runs go to the hosts in turn."""
    if count == 1:
        return list(assignments)
    turns = {program: turn for turn, program in enumerate(dict.fromkeys(each.program for each in assignments))}
    found = []
    for each in assignments:
        order = np.argsort(each.runs.trajectories, kind="stable")  # A longer run stays with its shorter one.
        if len(rows := order[(rank - turns[each.program]) % count :: count]):
            found.append(dataclasses.replace(each, runs=each.runs.take(rows), whole_runs=-(-each.whole_runs // count)))
    return found
