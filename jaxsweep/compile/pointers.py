"""Pointing out a seed, a swept field or a setting that makes no difference to a sweep."""

import collections
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from jaxsweep.compile.owning import own_copies
from jaxsweep.compile.program import Member, Program
from jaxsweep.describe.grid import Runs
from jaxsweep.describe.groups import Group
from jaxsweep.describe.settings import unheeded


def idle_axes(runs: Runs, traced: Sequence[tuple[Group, Member]]) -> Iterator[str]:
    """A message for each."""
    task = runs.schema.name
    if traced:
        with own_copies(traced[0][0].example) as values:
            yield from unheeded(runs.schema.build(values))
    reads = {program: program.recording.reads() for program in {run.program for _, run in traced}}
    if traced and len(np.unique(runs.seeds)) > 1 and not any("seed" in reads[run.program] for _, run in traced):
        yield f"{task} never uses its key, so all its seeds give the same result."
    for name, levels in runs.levels.items():
        if len(levels) > 1 and _never_read(name, traced, reads):
            yield f"{task} never reads {name}, so all its values give the same result."


def _never_read(name: str, traced: Sequence[tuple[Group, Member]], reads: Mapping[Program, set[str]]) -> bool:
    """A batched field is read if a program uses it, and a static one if a program changes with it."""
    batched = [
        name in reads[run.program] | run.arithmetic.fields for group, run in traced if name in group.inputs.values
    ]
    if batched:
        return len(batched) == len(traced) and not any(batched)
    programs = collections.defaultdict(list)
    for group, run in traced:
        others = tuple(value for field, value in group.static.items() if field != name)
        programs[others].append(run.digest)
    compared = [found for found in programs.values() if len(found) > 1]
    return bool(compared) and all(len(set(found)) == 1 for found in compared)
