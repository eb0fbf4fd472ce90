"""A run batched to one width and compiled: `jit(shard_map(vmap(run)))`."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxsweep.engine import background, hosts, kernels
from jaxsweep.engine.trace import Stage, Traced

EACH, ALL = PartitionSpec("run"), PartitionSpec()
# The arguments of a run's functions: inputs, shared data, own data, carry and span.
_SPECS = (EACH, ALL, EACH, EACH, ALL)
_FEW_LANES = 64


class Program:
    """`lanes` runs on each of `devices`. Its functions compile in the background from the start.

    A `trial` is only for timing a task's steps, so its `finish` is not compiled until `adopt` is called.
    """

    def __init__(self, traced: Traced, lanes: int, devices: Sequence[Any], trial: bool = False) -> None:
        self._began = self._ready_at = time.perf_counter()
        self.lanes, self.devices, self.width = lanes, list(devices), lanes * len(devices)
        self.mesh = Mesh(np.array(devices), ("run",))
        self._traced, self._x64 = traced, jax.enable_x64.value
        stages = traced.stages[:2] if trial else traced.stages
        self._compiled = {stage.name: self._compile(stage) for stage in stages}

    def adopt(self) -> None:
        if "finish" not in self._compiled:
            self._compiled["finish"] = self._compile(self._traced.stages[-1])

    def _compile(self, stage: Stage) -> Future[Any]:
        function, arguments = stage.alone, stage.arguments
        specs, on_cpu = _SPECS[: len(arguments)], self.devices[0].platform == "cpu"

        def one_by_one(*given: Any) -> Any:
            def lane(own: list[Any]) -> Any:
                return function(*(o if spec == EACH else g for o, g, spec in zip(own, given, specs, strict=True)))

            stacked = [tree if spec == EACH else None for tree, spec in zip(given, specs, strict=True)]
            return jax.lax.map(lane, stacked)

        def shape(tree: Any, spec: PartitionSpec) -> Any:
            batch, sharding = (self.width,) * (spec == EACH), NamedSharding(self.mesh, spec)
            return jax.tree.map(lambda a: jax.ShapeDtypeStruct(batch + a.shape, a.dtype, sharding=sharding), tree)

        axes = tuple(0 if spec == EACH else None for spec in specs)
        # What a run does only once compiles faster, and needs less memory, without vmap.
        once = stage is not self._traced.hot and self.lanes <= _FEW_LANES
        in_turn = self.lanes == 1 or (on_cpu and (once or self.lanes > stage.safe_lanes))

        def lower(batched: Callable[..., Any]) -> Any:
            if on_cpu and stage.rewritable:
                batched = kernels.rewritten(batched)
            # With check_vma, the gradient of a parameter that starts as a constant is summed across devices.
            sharded = jax.shard_map(batched, mesh=self.mesh, in_specs=specs, out_specs=EACH, check_vma=False)
            jitted = jax.jit(sharded, out_shardings=NamedSharding(self.mesh, EACH))
            return jitted.lower(*map(shape, arguments, specs))

        try:
            lowered = lower(one_by_one if in_turn else jax.vmap(stage.in_lane, axes))
        except NotImplementedError:  # JAX cannot batch one of its operations.
            lowered = lower(one_by_one)

        def compile_it() -> Any:
            with jax.enable_x64(self._x64):
                compiled = lowered.compile()
            self._ready_at = time.perf_counter()
            return compiled

        return background.start(compile_it)

    def memory(self) -> int:
        """The most bytes that it needs at once on one device. Waits for the compiler."""
        # XLA's own peak figure is wrong on a CPU; this sum matches what is really used.
        reports = [background.wait(future).memory_analysis() for future in self._compiled.values()]
        return max(r.temp_size_in_bytes + r.output_size_in_bytes + r.argument_size_in_bytes for r in reports)

    @property
    def build_seconds(self) -> float:
        return self._ready_at - self._began

    def spread(self, tree: Any) -> Any:
        """Up to `width` runs over the devices. Idle lanes repeat the last run."""

        def padded(leaf: np.ndarray) -> jax.Array:
            rows = np.minimum(np.arange(self.width), len(leaf) - 1)
            return hosts.place(leaf[rows], NamedSharding(self.mesh, EACH))

        return jax.tree.map(padded, tree)

    def replicate(self, tree: Any) -> Any:
        return jax.tree.map(lambda leaf: hosts.place(leaf, NamedSharding(self.mesh, ALL)), tree)

    def __call__(self, name: str, *arguments: Any) -> Any:
        compiled = background.wait(self._compiled[name])

        def execute() -> Any:
            with jax.enable_x64(self._x64):  # The setting holds for one thread only.
                return jax.block_until_ready(compiled(*arguments))

        return background.call(execute)
