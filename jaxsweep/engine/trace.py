"""Tracing one run of a group: what it computes, what it costs, and why it may not trace."""

import dataclasses
import hashlib
import uuid
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend import core
from jax.interpreters.partial_eval import dce_jaxpr

from jaxsweep.engine import jaxprs, kernels, lapack
from jaxsweep.engine.groups import Group, Inputs
from jaxsweep.engine.outputs import check_names
from jaxsweep.engine.run import Run
from jaxsweep.engine.schema import Schema
from jaxsweep.errors import ConfigError, SweepWarning

# The lowered text cannot tell one Python function behind these from another.
_OPAQUE = {"pure_callback", "io_callback", "buffer_callback"}


@dataclasses.dataclass(frozen=True)
class Stage:
    """One of a run's functions, with the shapes of its arguments and its `lapack.safe_lanes`.

    `function` replays the trace that was hashed, so that what runs cannot differ from what is identified.
    """

    name: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    safe_lanes: int
    rewritable: bool

    @classmethod
    def of(cls, name: str, arguments: tuple[Any, ...], traced: Any, jaxpr: Any) -> "Stage":
        replay, tree = core.jaxpr_as_fun(traced.jaxpr), jax.tree.structure(traced.out_info)

        def function(*given: Any) -> Any:
            return jax.tree.unflatten(tree, replay(*jax.tree.leaves(given)))

        equations = [eqn for eqn, _ in jaxprs.equations(jaxpr)]
        return cls(name, function, arguments, lapack.safe_lanes(equations), any(map(kernels.applies, equations)))


@dataclasses.dataclass(frozen=True)
class Traced:
    """A group's run, before it is batched.

    Attributes:
        program: A digest that changes whenever the computation does.
        metrics: The columns that it returns.
        cost: That of one step, or of a run without steps.
    """

    run: Run
    program: str
    stages: list[Stage]
    metrics: list[str]
    uses_key: bool
    precision: str
    cost: jaxprs.Cost

    @property
    def hot(self) -> Stage:
        """The stage that takes the time: `advance`, or `finish` if there are no steps."""
        return self.stages[len(self.stages) // 2]


def data_digest(shared: Any) -> str:
    digest = hashlib.sha256()
    for path, leaf in jax.tree.leaves_with_path(shared):
        digest.update(jax.tree_util.keystr(path).encode())
        _add_array(digest, leaf)
    return digest.hexdigest()


def trace(schema: Schema, group: Group, shared: Any, context: str) -> Traced:
    """Traces and lowers one run. `context` names what else the results depend on: data and platform."""
    run = Run(schema, group.example)
    inputs = jax.tree.map(lambda column: shape_of(column[0]), group.inputs)
    try:
        stages, arguments = _stages(run, inputs, shared)
    except Exception as error:
        _blame_fields(run, inputs, shared, error)
        raise
    returned = stages[-1].out_info[0]
    metrics = check_names(schema, returned)

    names = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(returned)]
    digest = hashlib.sha256(repr((context, names, sorted(schema.optional), run.steps)).encode())
    live = []
    for stage in stages:
        digest.update(stage.lower().as_text().encode())
        live.append(dce_jaxpr(stage.jaxpr.jaxpr, True))
        for constant in jaxprs.constants(stage.jaxpr):
            _add_array(digest, constant)
    if any(eqn.primitive.name in _OPAQUE for stage in stages for eqn, _ in jaxprs.equations(stage.jaxpr.jaxpr)):
        digest.update(uuid.uuid4().bytes)
        warnings.warn(
            f"{schema.name} calls back into Python, where a change cannot be seen, so its runs are never reused.",
            SweepWarning,
            stacklevel=2,
        )
    hot = live[len(live) // 2][0]
    parts = zip(("start", "advance", "finish")[-len(stages) :], arguments, stages, live, strict=True)
    return Traced(
        run=run,
        program=digest.hexdigest()[:32],
        stages=[Stage.of(name, given, stage, jaxpr) for name, given, stage, (jaxpr, _) in parts],
        metrics=metrics,
        uses_key=any(used[0] for _, used in live),
        precision=jaxprs.precision(hot),
        cost=jaxprs.Cost.of(hot),
    )


def shape_of(value: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(value.shape, jax.dtypes.canonicalize_dtype(value.dtype))


def _stages(run: Run, inputs: Inputs, shared: Any) -> tuple[list[Any], list[tuple[Any, ...]]]:
    def stage(function: Any, *arguments: Any) -> Any:
        # Without `keep_unused`, f(a, b) = a and f(a, b) = b would lower alike.
        return jax.jit(lambda *given: function(*given), keep_unused=True).trace(*arguments)

    common = (inputs, jax.tree.map(shape_of, shared))
    if not run.steps:
        return [stage(run.finish, *common, [], [])], [(*common, [], [])]
    start = stage(run.start, *common)
    running = (*common, *jax.tree.map(shape_of, start.out_info))
    spanned = (*running, jax.ShapeDtypeStruct((2,), np.int32))
    return [start, stage(run.advance, *spanned), stage(run.finish, *running)], [common, spanned, running]


class UntraceableError(ConfigError):
    """The task needs the Python value of a field that is batched."""


def _blame_fields(run: Run, inputs: Inputs, shared: Any, error: Exception) -> None:
    """Finds by trial the fields that the code cannot take as traced values, if that is the fault."""

    def traces_with(names: list[str]) -> bool:
        try:
            traced = Inputs(inputs.seed, {name: inputs.values[name] for name in names})
            _stages(Run(run.schema, run.static), traced, shared)
        except Exception:
            return False
        return True

    if not inputs.values or not traces_with([]):
        return
    blamed = [name for name in inputs.values if not traces_with([name])]
    if blamed:
        remedy = "drop `Batched` from its annotation"
        if not run.schema.fields[blamed[0]].options:
            remedy = f"annotate it as `{blamed[0].rpartition('.')[2]}: jaxsweep.Static[float]`"
        raise UntraceableError(
            f"{run.schema.name} needs the Python value of {' and '.join(blamed)}, which is batched "
            f"({type(error).__name__}). To compile each value apart, {remedy}; to keep it batched, "
            "use jnp.where or jaxsweep.select in place of `if`, `int()` and the like."
        ) from error


def _add_array(digest: Any, value: Any) -> None:
    if jax.dtypes.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    array = np.asarray(value)
    digest.update(f"{array.dtype}{array.shape}".encode())
    digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
