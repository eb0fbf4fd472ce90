"""A program's stages batched to a width and compiled, as `jit(shard_map(vmap(stage)))`, and the one cache of them."""

import dataclasses
import re
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxsweep import background
from jaxsweep.compile import kernels, sharing
from jaxsweep.compile.program import Program, Stage
from jaxsweep.platforms import Effort, Platform

EACH, ALL = PartitionSpec("run"), PartitionSpec()
# The arguments of a stage: inputs, shared data, own arrays, carry and span.
_SPECS = (EACH, ALL, EACH, EACH, ALL)
_CARRY = 3
_PROGRAMS_BETWEEN_CLEARINGS = 16
_unknown: set[str] = set()


@dataclasses.dataclass(frozen=True)
class Batch:
    """`lanes` runs on each of some devices, together or `in_turn`. The `uniform` inputs are the same in all of them.

    One that is `plain` is under a plain `jax.jit`, which leaves the program free to place its own work.
    """

    lanes: int
    devices: tuple[Any, ...]
    uniform: frozenset[str]
    in_turn: bool
    platform: Platform = dataclasses.field(compare=False)
    plain: bool = False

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
    seconds: How long it took to compile.
    """

    call: Callable[..., Any]
    memory: int
    output: int
    seconds: float


class Executables:
    """Compiles in the background, and keeps what it has compiled until it is told to `keep` less."""

    def __init__(self) -> None:
        self._futures: dict[tuple[str, Batch, str, str], Future[Executable]] = {}
        self._released = 0

    def request(self, program: Program, batch: Batch, stage: Stage, effort: Effort) -> Future[Executable]:
        key = (program.key, batch, stage.name, effort.name)
        if key not in self._futures:
            self._futures[key] = _compile(program, stage, batch, effort)
        return self._futures[key]

    def keep(self, program: Program, batch: Batch | None) -> None:
        """Forgets a program's executables for every other batch."""
        self._futures = {key: f for key, f in self._futures.items() if key[0] != program.key or key[1] == batch}
        if batch is None:
            self._released += 1
            if self._released % _PROGRAMS_BETWEEN_CLEARINGS == 0:
                jax.clear_caches()  # JAX's own caches would otherwise grow with every program.


def traced(program: Program, stage: Stage, batch: Batch) -> Any:
    """A stage for a whole batch, ready to be lowered."""
    platform = batch.platform
    used_once = stage is not program.hot and batch.lanes <= platform.lanes_in_turn and sharing.SEED not in batch.uniform
    would_hang = platform.lapack_can_hang and batch.lanes > stage.safe_lanes
    in_turn = batch.in_turn or used_once or would_hang
    try:
        return _traced(stage, batch, None if in_turn else sharing.varying_arguments(program, batch.uniform))
    except NotImplementedError:  # JAX cannot batch one of its operations.
        return _traced(stage, batch, None)


def _compile(program: Program, stage: Stage, batch: Batch, effort: Effort) -> Future[Executable]:
    began, x64, lowered = time.perf_counter(), jax.enable_x64.value, traced(program, stage, batch).lower()

    def compile_it() -> Executable:
        with jax.enable_x64(x64):  # The setting holds for one thread only.
            compiled = _compiled(lowered, effort)
        # XLA's own peak figure is wrong on a CPU; this sum matches what is really used.
        sizes = compiled.memory_analysis()
        memory = sizes.temp_size_in_bytes + sizes.argument_size_in_bytes
        memory += sizes.output_size_in_bytes - sizes.alias_size_in_bytes
        return Executable(compiled, memory, sizes.output_size_in_bytes, time.perf_counter() - began)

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


def _traced(stage: Stage, batch: Batch, varying: tuple[Any, ...] | None) -> Any:
    """`varying` marks the arguments' leaves that differ between lanes. Without it, the lanes run in turn."""
    specs = _SPECS[: len(stage.arguments)]
    own = [place for place, spec in enumerate(specs) if spec == EACH]

    def one_by_one(*given: Any) -> Any:
        def lane(sliced: dict[int, Any]) -> Any:
            return stage.alone(*(sliced.get(place, whole) for place, whole in enumerate(given)))

        return jax.lax.map(lane, {place: given[place] for place in own})

    def shapes(tree: Any, spec: PartitionSpec) -> Any:
        leading, sharding = (batch.width,) if spec == EACH else (), None if batch.plain else batch.sharding(spec)
        return jax.tree.map(lambda a: jax.ShapeDtypeStruct(leading + a.shape, a.dtype, sharding=sharding), tree)

    def together(*given: Any) -> Any:
        assert varying is not None
        arguments, axes = list(given), [None] * len(given)
        for place in own:
            arguments[place] = jax.tree.map(lambda a, differs: a if differs else a[0], given[place], varying[place])
            axes[place] = jax.tree.map(lambda differs: 0 if differs else None, varying[place])
        return jax.vmap(stage.in_lane, tuple(axes), axis_size=batch.lanes)(*arguments)

    batched: Callable[..., Any] = one_by_one if varying is None else together
    if batch.platform.rewrites_kernels and stage.rewritable:
        batched = kernels.rewritten(batched)
    if batch.plain:
        return jax.jit(batched).trace(*map(shapes, stage.arguments, specs))
    # With check_vma, the gradient of a parameter that starts as a constant is summed across devices.
    sharded = jax.shard_map(batched, mesh=batch.sharding(EACH).mesh, in_specs=specs, out_specs=EACH, check_vma=False)
    donated = (_CARRY,) if batch.platform.donates and stage.name == "advance" else ()
    jitted = jax.jit(sharded, out_shardings=batch.sharding(EACH), donate_argnums=donated)
    return jitted.trace(*map(shapes, stage.arguments, specs))
