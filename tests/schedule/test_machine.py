"""Limits and devices that this machine does not have, as files and mocks."""

import dataclasses
import types
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import Descent, plain_loop, python

import jaxsweep
from jaxsweep import platforms
from jaxsweep.compile import executables
from jaxsweep.schedule import limits, machine


@pytest.mark.parametrize(
    "membership, files",
    [
        (
            "0::/slurm/job/step",
            {"slurm/job/memory.max": "5000", "slurm/job/step/memory.max": "max", "slurm/cpu.max": "50 100"},
        ),
        (
            "4:memory:/slurm/job\n3:cpu,cpuacct:/job",
            {"memory/slurm/memory.limit_in_bytes": "5000", "cpu,cpuacct/cpu.cfs_quota_us": "-1"}
            | {"cpu,cpuacct/job/cpu.cfs_quota_us": "100", "cpu,cpuacct/job/cpu.cfs_period_us": "100"},
        ),
    ],
)
def test_the_limits_of_nested_control_groups_are_read(monkeypatch, membership, files):
    for name, text in {**files, "membership": membership}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    monkeypatch.setattr(limits, "MEMBERSHIP", Path("membership"))
    monkeypatch.setattr(limits, "MOUNTS", Path())
    assert (limits.total_memory(), limits.cores()) == (5000, 1)


def mock_devices(monkeypatch, platform, stats):
    device, real = types.SimpleNamespace(platform=platform, memory_stats=lambda: stats), jax.local_devices
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: real(backend=backend) if backend else [device])


def test_a_device_that_does_not_say_its_memory_gets_a_budget(monkeypatch):
    mock_devices(monkeypatch, "gpu", None)
    assert machine.Machine.of(None, None, False).budget > 0


def test_a_tpu_keeps_to_a_fraction_and_leaves_double_precision_to_its_host(monkeypatch):
    mock_devices(monkeypatch, "tpu", {"bytes_limit": 1000, "bytes_in_use": 500})
    assert machine.Machine.of(None, None, False).budget == 400 and machine.share_of_memory(0.25) == 250
    assert machine.Machine.of(None, None, True).platform is platforms.CPU


def test_a_compiler_that_runs_out_of_memory_narrows_the_chunk(monkeypatch):
    traced = executables.traced

    def limited(program, stage, layout):
        if layout.lanes > 2:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Ran out of memory in memory space hbm.")
        return traced(program, stage, layout)

    monkeypatch.setattr(executables, "traced", limited)
    results = jaxsweep.sweep(Descent, seeds=8, devices=1, chunk_size=8)
    assert results.counts() == {"ok": 8} and set(results.provenance["chunk_width"]) == {2}


def test_a_gpus_record_gives_the_plain_loops_result(monkeypatch):
    monkeypatch.setitem(platforms.PLATFORMS, "cpu", dataclasses.replace(platforms.GPU, name="cpu"))
    results = jaxsweep.sweep(Descent, seeds=5)
    np.testing.assert_allclose(results.arrays(4)["params"]["w"], plain_loop(Descent(), 4)[0]["params"]["w"], rtol=1e-4)


@pytest.mark.parametrize("donates", [False, True])
def test_only_the_latest_state_is_held(monkeypatch, step_by_step, donates):
    held = []

    def count():
        held.append(sum(array.shape == (1, 777) and not array.is_deleted() for array in jax.live_arrays()))

    step_by_step.before |= dict.fromkeys(range(3), count)
    monkeypatch.setitem(platforms.PLATFORMS, "cpu", dataclasses.replace(platforms.CPU, donates=donates))
    jaxsweep.sweep(Descent(steps=3, size=777, lr=0))
    assert held == [1, 1, 1]


def test_writing_stays_within_the_memory_budget():
    python(
        """
        import resource, jax, jax.numpy as jnp, jaxsweep

        def run(key, x: float):
            return {"params": x + jnp.arange(2.5e6)}  # 10 MB

        jaxsweep.sweep(run, {"x": range(2)}, memory="100MB")
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        assert jaxsweep.sweep(run, {"x": range(60)}, memory="100MB").arrays(59)["params"][1] == 60
        grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
        assert grown < 200_000, f"{grown} KB"
        """
    )
