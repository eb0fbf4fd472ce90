"""Two real processes, joined over loopback."""

import socket
from pathlib import Path

import numpy as np
import pandas as pd
from helpers import Walk, finish, python, start, wait_for, write_experiment

import jaxsweep


def two_hosts(*overrides):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    common = ["-m", "jaxsweep", "--config-dir", "configs", "+experiment=walk", f"hosts.coordinator={address}"]
    common += ["hosts.count=2", *overrides]
    # The second host gets folders of its own, to show that it writes nothing.
    return [
        start(
            *common,
            f"hosts.rank={rank}",
            f"store=store_{rank}",
            f"out=out_{rank}",
            env={"JAX_NUM_CPU_DEVICES": "1"},
        )
        for rank in (0, 1)
    ]


def test_a_killed_host_stops_the_other_and_a_rerun_gives_the_single_device_table():
    write_experiment("walk", "task: helpers.Walk\nseeds: 13\ngrid: {steps: 1000}")
    first, second = two_hosts("chunk_size=2")
    wait_for("store_0/runs/*/*.parquet", first)
    second.kill()
    assert "Another process of this sweep stopped" in finish(first, status=2)
    second.communicate()
    stored = len(jaxsweep.load("store_0"))
    assert 0 < stored < 13

    outputs = [finish(process) for process in two_hosts("chunk_size=2")]
    assert f"Computed {13 - stored} " in outputs[0] and "Computed" not in outputs[1]
    assert not Path("store_1").exists() and not Path("out_1").exists()
    assert set(jaxsweep.load("store_0").provenance["devices"]) == {2}
    alone = jaxsweep.sweep(Walk(steps=1000), seeds=13, devices=1, chunk_size=1).table
    np.testing.assert_allclose(pd.read_csv("out_0/runs.csv")["position"], alone["position"], rtol=1e-6)


def test_a_plain_run_opens_no_connection_even_inside_a_slurm_job():
    slurm = {"SLURM_JOB_ID": "1", "SLURM_NTASKS": "2", "SLURM_PROCID": "0", "SLURM_LOCALID": "0"}
    write_experiment("line", "task: helpers.line")
    python(
        """
        import jax, psutil, helpers
        assert helpers.command("--config-dir configs +experiment=line") == 0
        assert not jax.distributed.is_initialized() and not psutil.Process().net_connections("inet")
        """,
        env=slurm | {"SLURM_STEP_NODELIST": "localhost"},
    )
