"""A group's program: what one of its runs computes, what identifies that, and what it costs."""

import dataclasses
import hashlib
import uuid
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxsweep import unstable
from jaxsweep.compile import diagnosis, jaxprs, kernels, lanes, lapack
from jaxsweep.compile.health import Health
from jaxsweep.compile.inputs import Shared
from jaxsweep.compile.outputs import Layout
from jaxsweep.compile.recording import Recording
from jaxsweep.compile.stages import Stepped, Whole
from jaxsweep.describe.groups import Group, Inputs
from jaxsweep.describe.schema import Schema
from jaxsweep.describe.settings import Settings
from jaxsweep.errors import SweepWarning
from jaxsweep.values import digests


@dataclasses.dataclass(frozen=True)
class Stage:
    """One of a run's functions, with the shapes of its arguments and its `lapack.safe_lanes`.

    `alone` replays the trace that was hashed, so that what runs cannot differ from what is identified.
    `in_lane` is the same function in the form that is safe to `vmap`.
    """

    name: str
    alone: Callable[..., Any]
    in_lane: Callable[..., Any]
    arguments: tuple[Any, ...]
    safe_lanes: int
    rewritable: bool

    @classmethod
    def of(cls, name: str, arguments: tuple[Any, ...], traced: Any, jaxpr: Any) -> "Stage":
        tree = jax.tree.structure(traced.out_info)

        def of_trees(flat: Callable[..., Any]) -> Callable[..., Any]:
            return lambda *given: jax.tree.unflatten(tree, flat(*jax.tree.leaves(given)))

        alone, in_lane = of_trees(unstable.as_function(traced.jaxpr)), of_trees(lanes.independent(traced.jaxpr))
        equations = [eqn for eqn, _ in jaxprs.equations(jaxpr)]
        return cls(name, alone, in_lane, arguments, lapack.safe_lanes(equations), any(map(kernels.applies, equations)))


@dataclasses.dataclass(frozen=True)
class Program:
    """A group's run, before it is batched.

    Attributes:
        digest: Changes whenever the traced computation does.
        name: That under which its runs are stored: the digest, or a new name if it calls out of JAX.
        reads: Whether it reads its key, and each of its batched fields.
        can_raise: Whether a run can raise an error while it runs.
        cost: That of one step, or of a run without steps.
    """

    settings: Settings
    digest: str
    name: str
    stages: list[Stage]
    layout: Layout
    reads: Inputs
    can_raise: bool
    precision: str
    cost: jaxprs.Cost

    @property
    def hot(self) -> Stage:
        """The stage that takes the time: `advance`, or `finish` if there are no steps."""
        return self.stages[len(self.stages) // 2]

    @property
    def opaque(self) -> bool:
        return self.name != self.digest

    @property
    def safe_lanes(self) -> int:
        """Those of the hot stage, or zero if some stage is not safe even alone."""
        return self.hot.safe_lanes if all(stage.safe_lanes for stage in self.stages) else 0

    def name_at(self, step: int) -> str:
        """The name for runs that end at `step`. A pruned run never stands in for a finished one."""
        return self.name if step == self.settings.steps else f"{self.name}-{step}"

    def work(self, steps: int) -> float:
        """A measure of some steps of one run, or of a run that has none: the bytes of all the arrays that it makes."""
        return self.cost.total * (steps if self.settings.steps else 1)


def trace(schema: Schema, group: Group, settings: Settings, shared: Shared, platform: str) -> Program:
    """Traces and lowers one run."""
    inputs = group.shapes()
    recording = diagnosis.faithful(schema, group.example, settings, inputs, shared.shapes())
    health = Health.of(recording, shared)
    layout = Layout.of(schema, settings, recording.results, health)
    stages, arguments = _stages(recording, settings, health, (inputs, shared.shapes()))

    names = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(stages[-1].out_info[0])]
    context = f"{platform} {shared.digest}"
    digest = hashlib.sha256(repr((context, names, sorted(settings.optional), settings.steps)).encode())
    for stage in stages:
        digest.update(stage.lower().as_text().encode())
        for constant in jaxprs.constants(stage.jaxpr):
            jaxprs.add_array(digest, constant)
    equations = [eqn for stage in stages for eqn, _ in jaxprs.equations(stage.jaxpr.jaxpr)]
    # How a run is batched, and how its arrays decide its status, are not in the text.
    unusual = [each for each in layout.watched if each.path[0] != "params" or each.bounded]
    for part in (*unusual, *(eqn.primitive.name for eqn in equations if lanes.batches_wrongly(eqn))):
        digest.update(repr(part).encode())
    name = digests.short(digest)
    if any(map(jaxprs.is_opaque, equations)):
        name = uuid.uuid4().hex
        warnings.warn(
            f"{schema.name} calls back into Python or a library of its own, where a change cannot be seen, "
            "so its runs are never reused.",
            SweepWarning,
            stacklevel=2,
        )

    live = [unstable.without_dead_code(stage.jaxpr.jaxpr) for stage in stages]
    tree, hot = jax.tree.structure(inputs), live[len(live) // 2][0]
    parts = zip(("start", "advance", "finish")[-len(stages) :], arguments, stages, live, strict=True)
    return Program(
        settings=settings,
        digest=digests.short(digest),
        name=name,
        stages=[Stage.of(kind, given, stage, jaxpr) for kind, given, stage, (jaxpr, _) in parts],
        layout=layout,
        reads=jax.tree.unflatten(
            tree, [any(used[place] for _, used in live) for place in range(1 + len(inputs.values))]
        ),
        can_raise=any(map(jaxprs.calls_out, equations)),
        precision=jaxprs.precision(hot),
        cost=jaxprs.Cost.of(hot, own_loops=1 if settings.steps else 0),
    )


def _definite(shapes: Any) -> Any:
    """Without weak types, whose effect the recording already spells out."""
    return jax.tree.map(lambda shape: jax.ShapeDtypeStruct(shape.shape, shape.dtype), shapes)


def _stages(
    recording: Recording, settings: Settings, health: Health, given: tuple[Inputs, Any]
) -> tuple[list[Any], list[tuple[Any, ...]]]:
    def stage(function: Any, *arguments: Any) -> Any:
        # Without `keep_unused`, f(a, b) = a and f(a, b) = b would lower alike.
        return jax.jit(lambda *given: function(*given), keep_unused=True).trace(*arguments)

    common = _definite(given)
    if not settings.steps:
        return [stage(Whole(recording).finish, *common, [], [])], [(*common, [], [])]
    run = Stepped(recording, settings, health, inputs=len(jax.tree.leaves(given[0])))
    start = stage(run.start, *common)
    running = (*common, *_definite(start.out_info))
    spanned = (*running, jax.ShapeDtypeStruct((2,), np.int32))
    return [start, stage(run.advance, *spanned), stage(run.finish, *running)], [common, spanned, running]
