"""From the groups of a round, and what the store lacks of them, to assignments. Every host gets the same ones."""

import collections
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from jaxsweep.compile import curves, cutting, passes
from jaxsweep.compile.catalog import configured
from jaxsweep.compile.cost import Cost
from jaxsweep.compile.program import Member, Program
from jaxsweep.describe.groups import Group
from jaxsweep.describe.settings import Settings
from jaxsweep.schedule import layout
from jaxsweep.schedule.assignment import Assignment, Span
from jaxsweep.schedule.chunk import Chunk
from jaxsweep.schedule.events import Missing
from jaxsweep.schedule.machine import Machine

# A group that is expected to compute for longer than this keeps its constants, which the compiler may make use of.
_MERGED_SECONDS = 20
_COMPILED_BYTES = 2**20  # Unless they are larger than this, as every such program would hold its own at once.
# Beside a longer step of all its runs, a program's wait for the host is not worth compiling the step twice.
_SHORT_STEP_SECONDS = 0.01
PAUSED_SECONDS = 1  # A function is cut at its main loop if a chunk of it is expected to take longer.


class Wanted(NamedTuple):
    """A group, and the step to which a round takes its runs."""

    group: Group
    member: Member
    until: int
    identities: np.ndarray

    def trajectories(self, rows: np.ndarray | slice) -> np.ndarray:
        member = self.member
        return (
            member.identities(member.states, self.group.take(rows).inputs)
            if member.states and member.steps
            else self.identities[rows]
        )


class _Part(NamedTuple):
    wanted: Wanted
    rows: np.ndarray
    is_followed: bool


class Planner:
    """It keeps the merged programs of a sweep, so that a search's next round finds them compiled."""

    def __init__(self, machine_for: Callable[[Settings], Machine], lasting: bool) -> None:
        self._machine_for, self._lasting = machine_for, lasting
        self._programs: dict[tuple[Any, ...], Program] = {}
        self._cut: set[Program] = set()
        self._slots: dict[str, set[int]] = collections.defaultdict(set)

    def wanted(self, members: Sequence[tuple[Group, Member]], until: float) -> list[Wanted]:
        """`until` is the share of their steps that a round takes the runs to. Long functions get steps here."""
        runs = _runs_of(members)
        cut = {
            program
            for program, count in runs.items()
            if until < 1 or program in self._cut or self._is_slow(program, count)
        }
        self._cut = cut if passes.is_on("cutting") else set()
        found = []
        for group, member in members:
            if member.turns and member.program in self._cut:
                member = dataclasses.replace(member, steps=member.turns)
            identities = member.identities(member.results, group.inputs)
            found.append(Wanted(group, member, math.ceil(until * member.steps), identities))
        return found

    def _is_slow(self, program: Program, runs: int) -> bool:
        machine, cost = self._machine_for(program.settings), program.cost
        loop = [] if program.settings.steps else cutting.main_loop(program.recording.setup)[-1:]
        if not loop:
            return False
        turn = Cost.of(loop[0].params["jaxpr"].eqns)
        lanes = min(runs / len(machine.devices), layout.fastest_lanes(turn, loop[0].params["length"], machine.platform))
        return cost.seconds(machine.platform, max(1, lanes)) > PAUSED_SECONDS

    def assignments(self, wanted: Sequence[Wanted], missing: Sequence[Missing], searching: bool) -> list[Assignment]:
        short = collections.defaultdict(list)
        for each in wanted:
            if not self._is_long(each):
                short[each.member.program].append(each.member)
        # A search may come to more members in its next round.
        merged = {base for base, members in short.items() if searching or len({m.outline for m in members}) > 1}
        for base in merged:
            self._slots[base.key].update(*(member.changed for member in short[base]))
        runs = _runs_of([(each.group, each.member) for each in wanted])

        def program_of(each: Wanted) -> Program:
            is_merged = each.member.program in merged and not self._is_long(each)
            return self._program(each.member, is_merged, runs[each.member.program])

        parts: dict[tuple[Program, Span], list[_Part]] = collections.defaultdict(list)
        for span, part in _spans(wanted, missing):
            parts[program_of(part.wanted), span].append(part)
        together = collections.defaultdict(list)  # The groups whose runs would be one assignment if none were stored.
        for each in wanted:
            together[
                self._key(each.member, each.member.program in merged and not self._is_long(each)), each.until
            ].append(each)
        keys = {program: key for key, program in self._programs.items()}
        # A program's assignments stay together, and the shorter runs first, as the longer may go on from them.
        places = {program: place for place, program in reversed(list(enumerate(program for program, _ in parts)))}
        ordered = sorted(parts, key=lambda key: (places[key[0]], key[1].until, -key[1].since))
        return [
            self._assignment(program, span, parts[program, span], together[keys[program], span.until])
            for program, span in ordered
        ]

    def _is_long(self, wanted: Wanted) -> bool:
        program, machine = wanted.member.program, self._machine_for(wanted.member.program.settings)
        constants = program.recording.constants
        if not passes.is_on("merging"):
            return True
        if sum(constants[slot].nbytes for slot in wanted.member.changed) > _COMPILED_BYTES:
            return False
        seconds = program.cost.seconds(machine.platform, len(wanted.group) / len(machine.devices))
        return seconds * (wanted.member.steps if program.settings.steps else 1) > _MERGED_SECONDS

    def _key(self, member: Member, is_merged: bool) -> tuple[Any, ...]:
        """The slots that are inputs, and what else tells a member's program from others."""
        base = member.program
        slots = tuple(sorted({*base.tickets, *(self._slots[base.key] if is_merged else ())}))
        return slots, base.key, None if is_merged else member.outline, bool(member.steps)

    def _program(self, member: Member, is_merged: bool, runs: int) -> Program:
        """The member's own program, or one in which the constants that differ among several are inputs."""
        base, key = member.program, self._key(member, is_merged)
        slots = key[0]
        if key not in self._programs:
            machine = self._machine_for(base.settings)
            with configured(base.settings, machine.devices[0]):
                fixed = {slot: member.constant(slot) for slot in member.changed if slot not in slots}
                program = base.with_constants(fixed, slots)
                program = program.cut() if member.steps and not base.settings.steps else program
            step_seconds = program.cost.seconds(machine.platform, runs / len(machine.devices))
            if machine.platform.steps_at_once > 1 and member.steps and step_seconds < _SHORT_STEP_SECONDS:
                program = dataclasses.replace(program, steps_at_once=machine.platform.steps_at_once)
            self._programs[key] = program
        return self._programs[key]

    def _assignment(self, program: Program, span: Span, parts: Sequence[_Part], whole: Sequence[Wanted]) -> Assignment:
        runs = _chunk([(part.wanted, part.rows) for part in parts])
        is_whole = len(runs) == sum(len(each.group) for each in whole)
        groups, members = [part.wanted.group for part in parts], [part.wanted.member for part in parts]
        keeps: Literal["always", "if small", "never"] = "never"
        if span.until < span.steps or any(part.is_followed for part in parts):
            keeps = "always"
        elif self._lasting and span.steps:
            keeps = "if small"
        return Assignment(
            title=groups[0].title if len(groups) == 1 else f"{groups[0].title} and {len(groups) - 1:,} more",
            program=program,
            members=members,
            machine=self._machine_for(program.settings),
            runs=runs,
            span=span,
            keeps=keeps,
            whole=runs if is_whole else _chunk([(each, slice(None)) for each in whole]),
            leg=span,
        )


def _runs_of(members: Sequence[tuple[Group, Member]]) -> collections.Counter[Program]:
    runs = collections.Counter[Program]()
    for group, member in members:
        runs[member.program] += len(group)
    return runs


def _chunk(parts: Sequence[tuple[Wanted, Any]]) -> Chunk:
    """Of some rows of each of some groups."""
    chunks = []
    for place, (each, rows) in enumerate(parts):
        inputs, identities = each.member.inputs(each.group.take(rows).inputs), each.identities[rows]
        chunks.append(
            Chunk(
                identities, each.trajectories(rows), np.full(len(identities), place), inputs, np.zeros(len(identities))
            )
        )
    return Chunk.joined(chunks) if len(chunks) > 1 else chunks[0]


def _spans(wanted: Sequence[Wanted], missing: Sequence[Missing]) -> Iterator[tuple[Span, _Part]]:
    """Each group's missing runs, by where they start: at a stored state, at the end of a shorter run, or at zero."""
    lengths = collections.defaultdict(set)
    for each in wanted:
        lengths[_course(each.member)].add(each.until)
    reached: dict[str, dict[bytes, tuple[int, int]]] = collections.defaultdict(dict)
    for each, (rows, starts) in sorted(zip(wanted, missing, strict=True), key=lambda pair: pair[0].until):
        trajectory, steps = _course(each.member), each.member.steps
        if len(lengths[trajectory]) > 1:
            runs, stride = each.trajectories(rows).tolist(), curves.stride(steps)
            ends = [reached[trajectory].get(run, (0, 0)) for run in runs]
            usable = [end if end[1] <= stride else (0, 0) for end in ends]
            starts = np.array(list(map(max, map(tuple, starts.tolist()), usable)), int).reshape(-1, 2)
            reached[trajectory].update(dict.fromkeys(runs, (each.until, stride)))
        distinct = np.unique(starts, axis=0) if starts.any() else starts[:1]
        for since, stride in distinct.tolist():
            chosen = rows[(starts == (since, stride)).all(axis=1)]
            yield Span(since, stride, each.until, steps), _Part(each, chosen, each.until < max(lengths[trajectory]))


def _course(member: Member) -> str:
    """Equal for groups whose runs take the same steps, as far as each goes."""
    return member.states.digest if member.states and member.steps else ""


def share(assignments: Sequence[Assignment], rank: int, count: int) -> list[Assignment]:
    """One host's part of each assignment. Programs with few runs go to the hosts in turn."""
    if count == 1:
        return list(assignments)
    turns = {program: turn for turn, program in enumerate(dict.fromkeys(each.program for each in assignments))}
    found = []
    for each in assignments:
        order = np.argsort(each.runs.trajectories, kind="stable")  # A longer run stays with its shorter one.
        if len(rows := order[(rank - turns[each.program]) % count :: count]):
            found.append(dataclasses.replace(each, runs=each.runs.take(rows), hosts=count))
    return found
