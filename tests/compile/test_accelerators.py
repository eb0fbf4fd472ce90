"""What a GPU or a TPU would be given, lowered for them and run on the CPU."""

import dataclasses
import os
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import Descent, command, plain_loop, python, write_experiment

import jaxsweep
from benchmarks import accelerators
from jaxsweep import nn, platforms
from jaxsweep.cli import slurm
from jaxsweep.compile import jaxprs
from jaxsweep.schedule import machine


@pytest.mark.parametrize("name", accelerators.EXPERIMENTS)
def test_every_experiment_lowers_for_cuda_and_for_tpu(name):
    """A GPU and a TPU get the same formulations, so one trace serves for both. A TPU leaves float64 to its host."""
    first = accelerators.programs(name, "paper", platforms.GPU, 2, 50 * 10**9)[0]
    float64 = first.assignment.program.settings.float64
    with jax.enable_x64(float64):
        for traced in first.traced(jax.devices()).values():
            for target in ["cuda"] if float64 else ["cuda", "tpu"]:
                text = traced.lower(lowering_platforms=(target,)).as_text()
                assert "stablehlo" in text and "lapack" not in text and "callback" not in text


@pytest.fixture
def as_a_gpu(monkeypatch):
    monkeypatch.setitem(platforms.PLATFORMS, "cpu", dataclasses.replace(platforms.GPU, efforts=platforms.CPU.efforts))


@dataclasses.dataclass(frozen=True)
class Validated(Descent):
    validate_every: int | None = None

    def validate(self, key, w, data):
        return {"size": jnp.abs(w).sum()}


@pytest.mark.parametrize("validate_every", [None, 45])
def test_steps_in_loops_of_a_fixed_length_are_the_same_steps(validate_every, as_a_gpu, monkeypatch):
    lengths, scan = [], jax.lax.fori_loop
    monkeypatch.setattr(
        jax.lax, "fori_loop", lambda first, last, *rest: lengths.append(last) or scan(first, last, *rest)
    )
    task = Validated(steps=100, validate_every=validate_every)
    results = jaxsweep.sweep(task, seeds=[3])
    np.testing.assert_allclose(results.series()[0]["loss"], [each["loss"] for each, _ in plain_loop(task, 3)[1]], 1e-3)
    assert any(isinstance(length, int) and length > 1 for length in lengths)


def test_narrow_layers_give_the_wide_ones_gradient_to_their_precision():
    x = jax.random.normal(jax.random.key(0), (200, 2))
    wide, narrow = (nn.MLP(64, 4, 2, jax.nn.silu, "he", products) for products in (None, jnp.bfloat16))
    params = wide.init(jax.random.key(1), x)
    ours, theirs = (jax.grad(lambda p, each=each: (each.apply(p, x) ** 2).mean())(params) for each in (narrow, wide))
    for own, exact in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert own.dtype == jnp.float32 and 0 < jnp.linalg.norm(own - exact) < 0.03 * jnp.linalg.norm(exact)


@pytest.mark.parametrize(
    "platform, asked, expected",
    [
        (platforms.GPU, None, "float32, with tensorfloat32 products"),
        (platforms.TPU, None, "float32, with bfloat16 products"),
        (platforms.GPU, "highest", "float32"),
        (platforms.CPU, None, "float32"),
    ],
)
def test_rounded_products_are_recorded(platform, asked, expected):
    with jax.default_matmul_precision(asked):
        traced = jax.make_jaxpr(lambda x: x @ x)(np.eye(2, dtype=np.float32))
    assert jaxprs.precision(traced.jaxpr, platform.rounded_products) == expected


def test_the_cpu_stays_available_beside_the_platform_that_was_asked_for():
    code = "import jax, jaxsweep.schedule.machine as m; m.use_every_core(); print(jax.config.jax_platforms)"
    assert python(code, env={"JAX_PLATFORMS": "cuda"}).split()[-1] == "cuda,cpu"


def test_a_cache_entry_that_a_kill_left_without_its_time_is_dropped():
    for name in ("whole-cache", "whole-atime", "half-cache"):
        Path(name).touch()
    machine._mend_cache(Path())
    assert sorted(os.listdir()) == ["whole-atime", "whole-cache"]


def test_an_unquoted_time_in_yaml_is_hours_and_minutes(monkeypatch):
    limits = []
    monkeypatch.setattr(slurm, "submit", lambda settings, *_: limits.append(slurm._minutes(settings["time"])))
    write_experiment("e", "# @package _global_\ntask: helpers.line\nslurm: {time: 2:00:00}")
    assert command("--config-dir configs +experiment=e") == 0 and limits == [120]
