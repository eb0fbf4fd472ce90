import dataclasses
import json
import re
import signal
import time
from pathlib import Path

import pytest
from helpers import ROOT, Walk, command, finish, interrupt, python, start, wait_for, write_experiment

import jaxsweep
from jaxsweep import platforms
from jaxsweep.schedule import calls


def test_fifty_kills_lose_and_duplicate_nothing():
    output = finish(start(ROOT / "tests/schedule/killer.py", env={"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}))
    assert int(re.search(r"50 kills, (\d+) torn files", output)[1]) >= 25


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_at_once_and_leaves_a_partial_report(number):
    write_experiment("walk", "task: helpers.Walk\ngrid: {steps: [2, 100000000]}")
    process = start("-m", "jaxsweep", "--config-dir", "configs", "+experiment=walk", "store=store")
    wait_for("store/runs/*/*.parquet", process)
    sent = time.monotonic()
    process.send_signal(number)
    output = finish(process, status=128 + number)
    assert time.monotonic() - sent < 2
    assert "run the same command again" in output and "Traceback" not in output

    assert command("report store --out partial") == 0
    summary = json.loads(Path("partial/summary.json").read_text())
    assert summary["partial"] and summary["runs"] == {"ok": 1, "pending": 1}
    assert "Partial: 1 of 2 runs" in Path("partial/report.html").read_text()


@pytest.mark.parametrize("donates, resumed_at", [(False, 3), (True, 4)])
def test_an_interrupted_task_goes_on_from_its_step(monkeypatch, step_by_step, donates, resumed_at):
    wait, taken = calls.wait, step_by_step.taken

    def interrupted(future):
        if len(taken) == 4 and not Path("stopped").exists():
            Path("stopped").touch()
            raise KeyboardInterrupt
        return wait(future)

    whole = jaxsweep.sweep(Walk(steps=6)).table
    monkeypatch.setitem(platforms.PLATFORMS, "cpu", dataclasses.replace(platforms.CPU, donates=donates))
    taken.clear()
    monkeypatch.setattr(calls, "wait", interrupted)
    with pytest.raises(KeyboardInterrupt):
        jaxsweep.sweep(Walk(steps=6), store="store")
    assert jaxsweep.sweep(Walk(steps=6), store="store").table.equals(whole)
    assert [first for first, _, _ in taken] == [0, 1, 2, 3, *range(resumed_at, 6)]
    assert len(list(Path("store").glob("states/*/*.parquet"))) == 1  # That of its end.


def test_a_script_outlives_a_chunk_that_it_interrupted():
    output = python(
        """
        import os, signal, threading, jax, jax.numpy as jnp, jaxsweep, pytest
        from jaxsweep.schedule import calls

        def run(key, steps: int):
            turn = lambda state: (state[0] + 1, jnp.sin(state[1]) + 1)
            return {"y": jax.lax.while_loop(lambda s: s[0] < steps, turn, (0, jax.random.normal(key, (256,))))[1].sum()}

        def interrupting(*arguments):
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            return start(*arguments)

        start, calls.start, calls._PATIENCE_SECONDS = calls.start, interrupting, 0.1
        with pytest.raises(KeyboardInterrupt):
            jaxsweep.sweep(run, {"steps": 2**31 - 1})
        with pytest.raises(jaxsweep.SweepError, match="still occupies the devices"):
            jaxsweep.sweep(run, {"steps": 1})
        """,
        timeout=60,
    )
    assert "Pass `store` to make a sweep resumable" in output


def test_an_interrupt_waits_for_a_slow_checkpoint():
    python(
        """
        import os, signal, time, helpers, jaxsweep, pathlib, pytest
        from jaxsweep.schedule import events
        from jaxsweep.store.states import StateFolder

        save = StateFolder.add
        StateFolder.add = lambda *given: (time.sleep(1.5), save(*given))
        events.Advanced.__init__ = lambda *given: signal.raise_signal(signal.SIGINT)
        with pytest.raises(KeyboardInterrupt):
            jaxsweep.sweep(helpers.Walk, store="store")
        assert list(pathlib.Path("store").glob("states/*/*.safetensors"))
        """
    )


def test_a_signal_that_python_drops_is_raised_again():
    output = python(
        """
        import signal, time, pytest
        from jaxsweep import signals

        class Dropping:
            def __del__(self):
                signal.raise_signal(signal.SIGTERM)

        with pytest.raises(signals.Stopped), signals.stoppable():
            Dropping()
            time.sleep(60)
        """,
        timeout=30,
    )
    assert output == ""


def test_a_signal_at_start_up_stops_the_command_even_if_an_import_would_swallow_it():
    write_experiment("slow", "task: slow.run")
    Path("configs/slow.py").write_text(
        "import time\ntry:\n    open('importing', 'w'), time.sleep(60)\nexcept BaseException:\n    pass\n"
    )
    process = start("-m", "jaxsweep", "--config-dir", "configs", "+experiment=slow")
    wait_for("importing", process)
    process.terminate()
    assert finish(process, status=128 + signal.SIGTERM, timeout=10).strip().startswith("Stopped.")


def test_a_checkpoint_is_found_although_the_chunks_have_shifted(step_by_step):
    step_by_step.before[2] = interrupt
    with pytest.raises(KeyboardInterrupt):
        jaxsweep.sweep(Walk(steps=3), seeds=2, store="store", devices=1, chunk_size=4)
    jaxsweep.sweep(Walk(steps=3), seeds=6, store="store", devices=1, chunk_size=4)
    assert [last for _, last, _ in step_by_step.taken] == [1, 2, 3, 1, 2, 3]
