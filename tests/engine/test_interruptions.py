import json
import re
import signal
import time
from pathlib import Path

import pytest
from helpers import ROOT, Walk, command, finish, start, wait_for, write_experiment

import jaxsweep
from jaxsweep.engine import execution


def test_fifty_kills_lose_and_duplicate_nothing():
    output = finish(start(ROOT / "tests/engine/killer.py", env={"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}))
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


def test_an_interrupted_task_goes_on_from_its_step(monkeypatch):
    advance, spans = execution.Execution._advance, []

    def recorded(self, program, arguments, own, carry, first, last):
        spans.append(first)
        if len(spans) == 4:
            raise KeyboardInterrupt
        return advance(self, program, arguments, own, carry, first, last)

    whole = jaxsweep.sweep(Walk(steps=6)).table
    monkeypatch.setattr(execution, "_SEGMENT_SECONDS", 0)
    monkeypatch.setattr(execution.Execution, "_advance", recorded)
    with pytest.raises(KeyboardInterrupt):
        jaxsweep.sweep(Walk(steps=6), store="store")
    assert jaxsweep.sweep(Walk(steps=6), store="store").table.equals(whole)
    assert spans == [0, 1, 2, 3, 3, 4, 5]
    assert not list(Path("store").glob("runs/*/checkpoints/*"))
