"""A program's stages batched to a width and compiled, as `jit(shard_map(vmap(stage)))`, and the one cache of them."""

import dataclasses
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxsweep import background
from jaxsweep.compile import kernels
from jaxsweep.compile.program import Program, Stage
from jaxsweep.platforms import Platform

EACH, ALL = PartitionSpec("run"), PartitionSpec()
# The arguments of a stage: inputs, shared data, own arrays, carry and span.
_SPECS = (EACH, ALL, EACH, EACH, ALL)
_CARRY = 3
_PROGRAMS_BETWEEN_CLEARINGS = 8


@dataclasses.dataclass(frozen=True)
class Batch:
    """`lanes` runs on each of some devices."""

    lanes: int
    devices: tuple[Any, ...]
    platform: Platform = dataclasses.field(compare=False)

    @property
    def width(self) -> int:
        return self.lanes * len(self.devices)

    def sharding(self, spec: PartitionSpec) -> NamedSharding:
        return NamedSharding(Mesh(np.array(self.devices), ("run",)), spec)

    def spread(self, tree: Any) -> Any:
        """Up to `width` runs over the devices. Idle lanes repeat the last run."""

        def padded(leaf: np.ndarray) -> np.ndarray:
            return leaf if len(leaf) == self.width else leaf[np.minimum(np.arange(self.width), len(leaf) - 1)]

        return self._placed(jax.tree.map(padded, tree), EACH)

    def replicate(self, tree: Any) -> Any:
        return self._placed(tree, ALL)

    def _placed(self, tree: Any, spec: PartitionSpec) -> Any:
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
        self._futures: dict[tuple[str, Batch, str], Future[Executable]] = {}
        self._released = 0

    def request(self, program: Program, batch: Batch, stage: Stage) -> Future[Executable]:
        key = (program.name, batch, stage.name)
        if key not in self._futures:
            self._futures[key] = _compile(stage, batch, is_hot=stage is program.hot)
        return self._futures[key]

    def keep(self, program: Program, batch: Batch | None) -> None:
        """Forgets a program's executables for every other batch."""
        self._futures = {key: f for key, f in self._futures.items() if key[0] != program.name or key[1] == batch}
        if batch is None:
            self._released += 1
            if self._released % _PROGRAMS_BETWEEN_CLEARINGS == 0:
                jax.clear_caches()  # JAX's own caches would otherwise grow with every program.


def _compile(stage: Stage, batch: Batch, is_hot: bool) -> Future[Executable]:
    began, x64, platform = time.perf_counter(), jax.enable_x64.value, batch.platform
    used_once = not is_hot and batch.lanes <= platform.lanes_in_turn
    would_hang = platform.lapack_can_hang and batch.lanes > stage.safe_lanes
    try:
        lowered = _lower(stage, batch, in_turn=batch.lanes == 1 or used_once or would_hang)
    except NotImplementedError:  # JAX cannot batch one of its operations.
        lowered = _lower(stage, batch, in_turn=True)

    def compile_it() -> Executable:
        with jax.enable_x64(x64):  # The setting holds for one thread only.
            compiled = lowered.compile(dict(platform.compiler_options) or None)
        # XLA's own peak figure is wrong on a CPU; this sum matches what is really used.
        sizes = compiled.memory_analysis()
        memory = sizes.temp_size_in_bytes + sizes.argument_size_in_bytes
        memory += sizes.output_size_in_bytes - sizes.alias_size_in_bytes
        return Executable(compiled, memory, sizes.output_size_in_bytes, time.perf_counter() - began)

    return background.start(compile_it)


def _lower(stage: Stage, batch: Batch, in_turn: bool) -> Any:
    specs = _SPECS[: len(stage.arguments)]
    own = [place for place, spec in enumerate(specs) if spec == EACH]

    def one_by_one(*given: Any) -> Any:
        def lane(sliced: dict[int, Any]) -> Any:
            return stage.alone(*(sliced.get(place, whole) for place, whole in enumerate(given)))

        return jax.lax.map(lane, {place: given[place] for place in own})

    def shapes(tree: Any, spec: PartitionSpec) -> Any:
        leading, sharding = (batch.width,) if spec == EACH else (), batch.sharding(spec)
        return jax.tree.map(lambda a: jax.ShapeDtypeStruct(leading + a.shape, a.dtype, sharding=sharding), tree)

    axes = tuple(0 if spec == EACH else None for spec in specs)
    batched: Callable[..., Any] = one_by_one if in_turn else jax.vmap(stage.in_lane, axes)
    if batch.platform.rewrites_kernels and stage.rewritable:
        batched = kernels.rewritten(batched)
    # With check_vma, the gradient of a parameter that starts as a constant is summed across devices.
    sharded = jax.shard_map(batched, mesh=batch.sharding(EACH).mesh, in_specs=specs, out_specs=EACH, check_vma=False)
    donated = (_CARRY,) if batch.platform.donates and stage.name == "advance" else ()
    jitted = jax.jit(sharded, out_shardings=batch.sharding(EACH), donate_argnums=donated)
    return jitted.lower(*map(shapes, stage.arguments, specs))
