"""A program's stages laid out and compiled, as `jit(shard_map(vmap(vmap(stage))))`, and the one cache of them."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxsweep import background, unstable
from jaxsweep.compile import passes, sharing
from jaxsweep.compile.program import Program, Stage
from jaxsweep.platforms import Effort, Platform

EACH, ALL = PartitionSpec("run"), PartitionSpec()
# The arguments of a stage: inputs, shared data, own arrays, carry and span.
_SPECS = (EACH, ALL, EACH, EACH, ALL)
_OWN, _CARRY = 2, 3
_SAME, _BY_ROW, _BY_LANE = range(3)  # How an array differs between the lanes of a device.
_PROGRAMS_BETWEEN_CLEARINGS = 16
_unknown: set[str] = set()


@dataclasses.dataclass(frozen=True)
class Layout:
    """Each of some devices computes so many `rows` of runs, and each row has so many `columns` with the same seed.

    Attributes:
        uniform: The inputs that are the same in all lanes.
        in_turn: The lanes run one after the other, and not under `vmap`.
        dealt: Neighbouring runs go to different devices, as they take about as long.
        plain: It is under a plain `jax.jit`, which leaves the program free to place its own work.
    """

    rows: int
    columns: int
    devices: tuple[Any, ...]
    uniform: frozenset[str]
    in_turn: bool
    dealt: bool
    plain: bool
    platform: Platform = dataclasses.field(compare=False)

    @property
    def lanes(self) -> int:
        return self.rows * self.columns

    @property
    def width(self) -> int:
        return self.lanes * len(self.devices)

    def sharding(self, spec: PartitionSpec) -> NamedSharding:
        return NamedSharding(Mesh(np.array(self.devices), ("run",)), spec)

    def spread(self, tree: Any) -> Any:
        """Arrays with a row for each lane, over the devices."""
        return self._placed(tree, EACH)

    def replicate(self, tree: Any) -> Any:
        return self._placed(tree, ALL)

    def _placed(self, tree: Any, spec: PartitionSpec) -> Any:
        if self.plain:
            return jax.tree.map(jnp.asarray, tree)
        sharding = self.sharding(spec)

        def place(leaf: np.ndarray) -> jax.Array:
            array = np.asarray(leaf, jax.dtypes.canonicalize_dtype(leaf.dtype))
            return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

        return jax.tree.map(place, tree)


class Executable(NamedTuple):
    """Attributes:
    memory: The most bytes that it needs at once on one device.
    output: The bytes of its results there.
    effort: The name of the compiler's.
    """

    call: Callable[..., Any]
    memory: int
    output: int
    effort: str


class Executables:
    """Compiles in the background, and keeps what it has compiled until it is told to `release` it."""

    def __init__(self) -> None:
        self._futures: dict[tuple[str, Layout, str, str], Future[Executable]] = {}
        self._released = 0

    def request(self, program: Program, layout: Layout, stage: Stage, effort: Effort) -> Future[Executable]:
        key = (program.key, layout, stage.name, effort.name)
        if key not in self._futures:
            self._futures[key] = _compile(program, stage, layout, effort)
        return self._futures[key]

    def release(self, program: Program) -> None:
        self._futures = {key: future for key, future in self._futures.items() if key[0] != program.key}
        self._released += 1
        if self._released % _PROGRAMS_BETWEEN_CLEARINGS == 0:
            jax.clear_caches()  # JAX's own caches would otherwise grow with every program.


def traced(program: Program, stage: Stage, layout: Layout) -> Any:
    """A stage for all lanes, ready to be lowered."""
    platform, shares_seeds = layout.platform, layout.columns > 1 or sharing.SEED in layout.uniform
    used_once = stage is not program.hot and layout.lanes <= platform.lanes_in_turn and not shares_seeds
    would_hang = platform.lapack_can_hang and layout.lanes > stage.safe_lanes
    try:
        return _traced(program, stage, layout, layout.in_turn or used_once or would_hang)
    except NotImplementedError:  # JAX cannot batch one of its operations.
        return _traced(program, stage, layout, in_turn=True)


def _compile(program: Program, stage: Stage, layout: Layout, effort: Effort) -> Future[Executable]:
    x64, lowered = jax.enable_x64.value, traced(program, stage, layout).lower()

    def compile_it() -> Executable:
        with jax.enable_x64(x64):  # The setting holds for one thread only.
            compiled = _compiled(lowered, effort)
        # XLA's own peak figure is wrong on a CPU; this sum matches what is really used.
        sizes = compiled.memory_analysis()
        memory = sizes.temp_size_in_bytes + sizes.argument_size_in_bytes
        memory += sizes.output_size_in_bytes - sizes.alias_size_in_bytes
        return Executable(compiled, memory, sizes.output_size_in_bytes, effort.name)

    return background.start(compile_it)


def _compiled(lowered: Any, effort: Effort) -> Any:
    """XLA's options come and go between its versions, and one that it does not have is left out."""
    try:
        return lowered.compile({name: value for name, value in effort.options.items() if name not in _unknown} or None)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        unknown = re.search(r"No such compile option: '(\w+)'", str(error))
        if not unknown or unknown[1] not in effort.options:
            raise
        _unknown.add(unknown[1])
        return _compiled(lowered, effort)


def _traced(program: Program, stage: Stage, layout: Layout, in_turn: bool) -> Any:
    """Inputs, carries and results have a row for each lane. An `own` array has only the axes along which it differs."""
    specs, grid = _SPECS[: len(stage.arguments)], (layout.rows, layout.columns)
    outer, inner = (sharing.varying_arguments(program, layout.uniform | more) for more in (set(), {sharing.SEED}))
    levels: list[Any] = [*jax.tree.map(lambda by_row, by_lane: by_row + by_lane, outer, inner), _SAME]
    closed = (
        stage.traced.jaxpr if in_turn or layout.lanes == 1 else passes.applied(passes.ON_A_LANE, stage.traced.jaxpr)
    )

    def compact(array: jax.Array, level: int) -> jax.Array:
        return array.reshape(*grid, *array.shape[1:])[(slice(None),) * level + (0,) * (_BY_LANE - level)]

    def batched(*given: Any) -> Any:
        arguments = [
            tree
            if spec == ALL
            else jax.tree.map((lambda own, _: own[0]) if place == _OWN else compact, tree, levels[place])
            for place, (tree, spec) in enumerate(zip(given, specs, strict=True))
        ]
        function, flat = unstable.as_function(closed), jax.tree.leaves(levels[: len(given)])
        for least, size in ((_BY_LANE, layout.columns), (_BY_ROW, layout.rows)):
            function = _mapped(function, [level >= least for level in flat], size, in_turn)
        leaves = [leaf.reshape(layout.lanes, *leaf.shape[2:]) for leaf in function(*jax.tree.leaves(arguments))]
        outputs = jax.tree.unflatten(jax.tree.structure(stage.traced.out_info), leaves)
        if stage.name != "start":
            return outputs
        return [compact(leaf, level)[None] for leaf, level in zip(outputs[0], levels[_OWN], strict=True)], outputs[1]

    def shapes(place: int) -> Any:
        def shape(leaf: Any, level: int) -> jax.ShapeDtypeStruct:
            leading = (
                (len(layout.devices), *grid[:level]) if place == _OWN else (layout.width,) * (specs[place] == EACH)
            )
            sharding = None if layout.plain else layout.sharding(specs[place])
            return jax.ShapeDtypeStruct((*leading, *leaf.shape), leaf.dtype, sharding=sharding)

        return jax.tree.map(shape, stage.arguments[place], levels[place])

    function = _with_passes(batched) if layout.platform.rewrites_kernels else batched
    if layout.plain:
        return jax.jit(function).trace(*map(shapes, range(len(specs))))
    # With check_vma, the gradient of a parameter that starts as a constant is summed across devices.
    sharded = jax.shard_map(function, mesh=layout.sharding(EACH).mesh, in_specs=specs, out_specs=EACH, check_vma=False)
    donated = (_CARRY,) if layout.platform.donates and stage.name == "advance" else ()
    return jax.jit(sharded, out_shardings=layout.sharding(EACH), donate_argnums=donated).trace(
        *map(shapes, range(len(specs)))
    )


def _mapped(function: Callable[..., Any], has_axis: Sequence[bool], size: int, in_turn: bool) -> Callable[..., Any]:
    """`vmap` over the first axis of some arguments, or a loop over it."""

    def at(index: Any, *given: Any) -> Any:
        return function(*(leaf[index] if has else leaf for leaf, has in zip(given, has_axis, strict=True)))

    if size == 1:
        return lambda *given: [leaf[None] for leaf in at(0, *given)]
    if in_turn:
        return lambda *given: jax.lax.map(lambda index: at(index, *given), jnp.arange(size, dtype=jnp.uint32))
    return jax.vmap(function, tuple(0 if has else None for has in has_axis), axis_size=size)


def _with_passes(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        outputs = unstable.as_function(passes.applied(passes.ON_A_CPU_BATCH, closed))(*jax.tree.leaves(arguments))
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    return call
