"""All that differs between a CPU, a GPU and a TPU. Other code reads these records, and never asks which it is on."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax

from jaxsweep import unstable


class Effort(NamedTuple):
    """Settings of the compiler, for work that is expected to take up to so many seconds."""

    name: str
    seconds: float
    options: Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Platform:
    """The defaults are an accelerator's. They are estimates: only those of the CPU have been measured.

    Attributes:
        scale: What an experiment's `scale=auto` stands for.
        has_float64: Without it, runs in double precision go to the host's CPU.
        shares_host_memory: Its devices draw on one pool, which is also the one that results are written from.
        reserves_fraction: Its allocator keeps to `memory_fraction` by itself.
        donates: A step overwrites the state that it is given, which halves the memory that a state takes.
        cache_bytes: About half of a core's cache, where work should be cut to fit that.
        busy_bytes: An operation on fewer bytes takes no less time, so narrower chunks only lose speed.
        bytes_per_second, multiplications_per_second: Cautious rates, to guess a run's time before it is measured.
        remapped_bytes: A call maps its buffers anew, which costs about a hundredth of a second for so many bytes.
        rewrites_kernels: Convolutions and some products gain from `passes.ON_A_CPU_BATCH`.
        lapack_can_hang: Batched linear algebra needs `compile.lapack`.
        lanes_in_turn: Up to this many lanes, what a run does only once compiles faster without `vmap`.
        unroll: How many turns of a short recurrence to unroll, as a loop costs a launch for each.
        fast_products: The narrow float that its matrix units multiply fastest, if there is one.
        rounded_products: What it rounds the factors of a float32 product to, unless told to be exact.
        steps_at_once: Its host decides after each turn whether a loop goes on, unless the loop has a fixed length. So
            short steps are taken in loops of this length.
        efforts: From the quickest to compile to the quickest to run.
    """

    name: str
    scale: str = "paper"
    has_float64: bool = True
    shares_host_memory: bool = False
    reserves_fraction: bool = False
    donates: bool = True
    cache_bytes: int | None = None
    busy_bytes: int = 2**22
    bytes_per_second: float = 5e11
    multiplications_per_second: float = 5e12
    remapped_bytes: float = float("inf")
    rewrites_kernels: bool = False
    lapack_can_hang: bool = False
    lanes_in_turn: int = 0
    unroll: int = 20
    fast_products: str | None = "bfloat16"
    rounded_products: str | None = None
    steps_at_once: int = 1
    efforts: tuple[Effort, ...] = (Effort("full", float("inf"), {}),)

    def effort(self, seconds: float) -> Effort:
        return next(effort for effort in self.efforts if seconds <= effort.seconds)


_LEVEL, _OLD_EMITTERS = "xla_backend_optimization_level", {"xla_cpu_use_fusion_emitters": False}
CPU = Platform(
    "cpu",
    scale="laptop",
    shares_host_memory=True,
    donates=False,
    cache_bytes=2**19,
    busy_bytes=2**9,
    bytes_per_second=5e9,
    multiplications_per_second=2e10,
    remapped_bytes=30e6,
    rewrites_kernels=True,
    lapack_can_hang=True,
    lanes_in_turn=64,
    unroll=1,
    fast_products=None,
    # These compile in about an eighth, a quarter and two fifths of the full time, and run 6, 2 and 1.05 times as long.
    efforts=(
        Effort("least", 0.06, {_LEVEL: 0} | _OLD_EMITTERS),
        Effort("low", 0.5, {_LEVEL: 1} | _OLD_EMITTERS),
        Effort("medium", 30, {_LEVEL: 1}),
        Effort("full", float("inf"), {}),
    ),
)
# By default XLA shares out its autotuning, and waits a day for hosts that are compiling something else, or nothing.
GPU = Platform(
    "gpu",
    reserves_fraction=True,
    rounded_products="tensorfloat32",
    steps_at_once=32,
    efforts=(Effort("full", float("inf"), {"xla_gpu_shard_autotuning": False}),),
)
TPU = Platform("tpu", has_float64=False, rounded_products="bfloat16")
PLATFORMS = {platform.name: platform for platform in (CPU, GPU, TPU)}
_assumed: contextvars.ContextVar[Platform | None] = contextvars.ContextVar("platform", default=None)


def named(name: str) -> Platform:
    """One that JAX has through a plugin is taken for a plain accelerator."""
    return PLATFORMS.get(name) or Platform(name)


def current() -> Platform:
    """The platform that code being traced will run on. Within a sweep, it is that of the sweep's devices."""
    device = unstable.option("jax_default_device") or jax.default_backend()
    return _assumed.get() or named(device if isinstance(device, str) else device.platform)


@contextlib.contextmanager
def assumed(platform: Platform) -> Iterator[None]:
    """Traces code as if for a platform that this machine may not have."""
    token = _assumed.set(platform)
    try:
        yield
    finally:
        _assumed.reset(token)


def host_devices() -> list[Any]:
    """The CPU's devices, or the default ones if JAX was started without it."""
    try:
        return jax.local_devices(backend=CPU.name)
    except RuntimeError:
        return jax.local_devices()
