"""Two real processes, joined over loopback."""

import os
import pickle
import signal
import socket
import textwrap
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import Walk, finish, python, start, wait_for, write_experiment

import jaxsweep
from jaxsweep.cli.startup import own_gpus
from jaxsweep.schedule import channel


def free_address():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{free.getsockname()[1]}"


def two_hosts(*overrides):
    address = free_address()
    common = ["-m", "jaxsweep", "--config-dir", "configs", "+experiment=walk", f"hosts.coordinator={address}"]
    common += ["hosts.count=2", *overrides]
    # The second host gets folders of its own, to show that it writes nothing.
    return [
        start(
            *common,
            f"hosts.rank={rank}",
            f"store=store_{rank}",
            f"out=out_{rank}",
            env={"JAX_NUM_CPU_DEVICES": "1", "RANK": str(rank)},
        )
        for rank in (0, 1)
    ]


@pytest.fixture(scope="module")
def alone():
    return jaxsweep.sweep(Walk(steps=1000), seeds=13, devices=1, chunk_size=1).table


@pytest.mark.parametrize(
    "rank, number, cause",
    [
        (1, signal.SIGKILL, "it was killed"),
        (1, signal.SIGTERM, "it was interrupted"),
        (0, signal.SIGTERM, "it was interrupted"),
    ],
)
def test_a_host_that_is_stopped_stops_the_other_and_a_rerun_finishes(alone, rank, number, cause):
    write_experiment("walk", "task: helpers.Walk\nseeds: 13\ngrid: {steps: 1000}")
    hosts = two_hosts("chunk_size=1")
    wait_for("store_0/runs/*/*.parquet", hosts[0])
    hosts[rank].send_signal(number)
    output = finish(hosts[1 - rank], status=2, timeout=20)
    assert f"Host {rank} of this sweep stopped: {cause}" in output and "Traceback" not in output
    finish(hosts[rank], status=-number if number == signal.SIGKILL else 128 + number, timeout=20)
    stored = len(jaxsweep.load("store_0"))
    assert 0 < stored <= 13

    outputs = [finish(process) for process in two_hosts("chunk_size=1")]
    assert f"Computed {13 - stored} " in outputs[0] and "Computed" not in outputs[1]
    assert not Path("store_1").exists() and not Path("out_1").exists()
    np.testing.assert_allclose(pd.read_csv("out_0/runs.csv")["position"], alone["position"], rtol=1e-6)


FAULTY = """
import os, signal, jax.numpy as jnp
from helpers import Walk
from jaxsweep.schedule.worker import Worker

jnp.ones(2)  # This starts JAX, which must have joined the other host by now.

def fail(*given):
    raise OSError("the disk is on fire")

def load():
    if os.environ["RANK"] == "1" and WHERE == "signal":
        signal.raise_signal(signal.SIGTERM)
    return fail() if os.environ["RANK"] == "1" and WHERE == "data" else None

if os.environ["RANK"] == "1" and WHERE == "device":
    Worker.complete = fail
"""


@pytest.mark.parametrize("where", ["data", "device", "signal"])
def test_a_fault_on_one_host_stops_both_with_its_cause(where):
    write_experiment("walk", "task: faulty.Walk\ndata: faulty.load\nseeds: 2\ngrid: {steps: 100000000}")
    Path("configs/faulty.py").write_text(f"WHERE = {where!r}\n{FAULTY}")
    first, second = two_hosts()
    status, cause = (143, "it was interrupted") if where == "signal" else (1, "OSError: the disk is on fire")
    finish(second, status=status, timeout=60)
    assert f"Host 1 of this sweep stopped: {cause}" in finish(first, status=2, timeout=20)


def test_hosts_share_a_search_and_large_states_from_python():
    code = """
        import os, sys, jax, numpy as np, helpers, jaxsweep, pytest
        from jaxsweep.schedule import channel, worker

        rank, computed, complete = int(sys.argv[1]), [], worker.Worker.complete
        jax.distributed.initialize(sys.argv[2], 2, rank, coordinator_bind_address=sys.argv[2])
        channel.PART_BYTES = 1000
        worker.Worker.complete = lambda self, chunk, *rest: computed.append(len(chunk)) or complete(self, chunk, *rest)
        task, search = helpers.Descent(steps=6, size=300, noise=0.0), jaxsweep.Halving("loss", factor=2, rungs=2)
        results = jaxsweep.sweep(task, {"lr": [1e-4, 1e-3]}, 4, search=search, store=f"store_{rank}")
        assert results.counts() == {"pruned": 4, "ok": 4} and results.computed == 8 and sum(computed) == 6
        expected = helpers.plain_loop(helpers.Descent(1e-3, 6, 300, 0.0), 3)[0]
        np.testing.assert_allclose(results.table["loss"].iloc[-1], expected["loss"], rtol=1e-4)
        with pytest.raises(jaxsweep.SweepError, match="different code, data or grids"):
            jaxsweep.sweep(helpers.line, {"slope": rank})
        assert len(jaxsweep.sweep(helpers.line, seeds=3)) == 3
        """
    address = free_address()
    for process in [start("-c", textwrap.dedent(code), rank, address) for rank in (0, 1)]:
        finish(process, timeout=90)
    assert not Path("store_1").exists()


def test_a_message_between_hosts_cannot_run_code():
    with pytest.raises(pickle.UnpicklingError, match="cannot hold"):
        channel._loads(pickle.dumps(os.getcwd))


@pytest.mark.parametrize(
    "tasks, extra, own",
    [
        ("1", {}, [0, 1, 2, 3]),
        ("1,2(x3)", {"SLURM_NODEID": "2", "SLURM_LOCALID": "1"}, [2, 3]),
        ("4", {"SLURM_LOCALID": "2"}, [2]),
        ("2", {"SLURM_GPUS_PER_TASK": "4"}, [0, 1, 2, 3]),
    ],
)
def test_the_tasks_of_a_node_divide_its_gpus(tasks, extra, own):
    slurm = {"SLURM_STEP_TASKS_PER_NODE": tasks, "SLURM_NODEID": "0", "SLURM_LOCALID": "0"}
    assert own_gpus({"CUDA_VISIBLE_DEVICES": "4,5,6,7"} | slurm | extra) == own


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
