"""Watching a sweep while it runs: through its store, and through trackers that write only local files."""

import collections
import json
import threading
import time
import unittest.mock
from pathlib import Path

import numpy as np
import pytest
from helpers import Descent, interrupt

import jaxsweep
from jaxsweep.listen.tracking import sender, trackers
from jaxsweep.schedule import worker

GRID = {"lr": [0.01, 0.05], "steps": 12}


@pytest.fixture
def before_step(monkeypatch, step_by_step):
    """Each step has a checkpoint. It gives what is to be done before each."""
    monkeypatch.setattr(worker, "CHECKPOINT_SECONDS", (0, 0))
    return step_by_step.before


def test_the_store_shows_the_curves_so_far(before_step):
    seen = []
    before_step |= {0: lambda: seen.append(jaxsweep.load("store")), 8: lambda: seen.append(jaxsweep.load("store"))}
    whole = jaxsweep.sweep(Descent, GRID, 2, store="store").curves()
    assert seen[0].curves().empty and seen[0].report("out").exists()
    so_far = seen[1].curves()
    assert len(seen[1]) == 0 and 7 <= so_far["step"].max() <= 8
    np.testing.assert_array_equal(so_far, whole[whole["step"] <= so_far["step"].max()])
    assert len(seen[1].where(lr=0.01).curves()) == len(so_far) / 2
    seen[1].report("out")
    assert Path("out/figures/curves_so_far.png").exists() and seen[1].plot().axes[0].lines


def from_tensorboard():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    for folder in Path("outputs/tensorboard/Descent").glob("lr=*"):
        read = EventAccumulator(str(folder), purge_orphaned_data=False).Reload()
        points = [(point.step, point.value) for point in read.Scalars("loss")]
        yield folder.name, points, read.Scalars("result/loss")[0].value


def from_mlflow():
    import mlflow

    client = mlflow.MlflowClient("sqlite:///mlflow.db")
    for run in client.search_runs([client.get_experiment_by_name("Descent").experiment_id]):
        assert run.info.status == "FINISHED" and f"lr={run.data.params['lr']}," in run.info.run_name
        points = [(point.step, point.value) for point in client.get_metric_history(run.info.run_id, "loss")]
        yield run.info.run_name, sorted(points), run.data.metrics["result/loss"]


def wandb_records(file):
    """A .wandb file is a LevelDB log, and these are too short to be split over its blocks."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, place = file.read_bytes(), 7
    while place < len(content):
        end = place + 7 + int.from_bytes(content[place + 4 : place + 6], "little")
        yield Record.FromString(content[place + 7 : end])
        place = end


def from_wandb():
    import wandb

    wandb.teardown()
    runs = collections.defaultdict(lambda: [None, [], None])
    for file in sorted(Path("wandb").glob("offline-run-*/*.wandb")):
        run = runs[file.stem]
        for record in wandb_records(file):
            values = {
                item.key or item.nested_key[0]: json.loads(item.value_json)
                for item in (*record.history.item, *record.summary.update)
            }
            run[0] = record.run.display_name or run[0]
            run[1] += [(values["_step"], values["loss"])] if record.HasField("history") else []
            run[2] = values.get("result/loss", run[2])
    return runs.values()


READERS = {"tensorboard": from_tensorboard, "mlflow:sqlite:///mlflow.db": from_mlflow, "wandb": from_wandb}


@pytest.mark.parametrize("track", READERS)
def test_a_resumed_sweep_continues_one_tracker_run_for_each_of_its_own(track, before_step, monkeypatch, capsys):
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    for name, value in (
        offline | dict.fromkeys(["WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"], str(Path.cwd()))
    ).items():
        monkeypatch.setenv(name, value)

    def once_all_have_begun():
        for _ in range(1200):
            if any(len(path.read_text().split("\n")) > 4 for path in Path().rglob(".sent-*")):
                interrupt()
            threading.Event().wait(0.05)

    before_step[5] = once_all_have_begun
    with pytest.raises(KeyboardInterrupt):
        jaxsweep.sweep(Descent, GRID, 2, store="store", track=track)
    for _ in range(2):
        results = jaxsweep.sweep(Descent, GRID, 2, store="store", track=track)
    found = {name: (points, result) for name, points, result in READERS[track]()}
    assert len(list(READERS[track]())) == 4 and "failed" not in capsys.readouterr().err
    for run, series in zip(results.table.itertuples(), results.series(), strict=True):
        points, result = found[f"lr={run.lr},seed={run.seed}"]
        np.testing.assert_allclose(points, np.c_[series["step"], series["loss"]], 1e-6)
        assert result == pytest.approx(run.loss)


def test_a_tracker_that_fails_or_hangs_stops_nothing_and_catches_up_later(monkeypatch, capsys):
    monkeypatch.setattr(sender, "PATIENCE_SECONDS", 0.2)
    heard, state, never = [], ["broken"], threading.Event()

    def track(run, step, metrics):
        if state == ["broken"]:
            raise SystemExit("no network")
        heard.append((run["lr"], run["seed"], step, metrics.get("status")))

    grid = {"lr": [0.01, 1e30], "steps": 2}
    assert len(jaxsweep.sweep(Descent, grid, 3, store="store", track=[track, lambda *_: never.wait(20)])) == 6
    said = capsys.readouterr().err
    assert said.count("failed with SystemExit: no network") == said.count("is still busy") == 1
    state.clear()
    jaxsweep.sweep(Descent, grid, 3, store="store", track=track)
    assert [each[2:] for each in heard if each[:2] == (0.01, 2)] == [(1, None), (2, None), (None, "ok")]
    assert sum(each[3] == "diverged" for each in heard) == 3


def test_an_unknown_tracker_is_refused():
    with pytest.raises(jaxsweep.ConfigError, match="Did you mean 'tensorboard'"):
        jaxsweep.sweep(Descent, track="tensorbord")


def test_only_the_runs_that_halving_gave_up_are_called_pruned():
    heard, search = [], jaxsweep.Halving("loss", rungs=3)

    def track(run, step, metrics):
        heard.extend([(run["lr"], metrics["status"])] if step is None else [])

    results = jaxsweep.sweep(Descent, {"lr": [0.001, 0.01, 0.1]}, search=search, track=track, store="store")
    assert sorted(heard) == [(0.001, "pruned"), (0.01, "pruned"), (0.1, "ok")] and results.counts()["ok"] == 1


def test_what_was_deleted_in_mlflow_blocks_nothing_and_no_names_collide(before_step, monkeypatch):
    import mlflow

    class Shares(Descent):
        def evaluate(self, key, w, data):
            return {"share<1": w[0], "share>1": w[1]}

    def sweep(grid):
        jaxsweep.sweep(Shares, grid, store="store", name="s", track="mlflow:sqlite:///deleted.db")

    def active():
        return client.search_runs([each.experiment_id for each in client.search_experiments()])

    def interrupt_once_sent():
        while len(active()) < 2:
            time.sleep(0.1)
        time.sleep(0.5)
        interrupt()

    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    client, before_step[5] = mlflow.MlflowClient("sqlite:///deleted.db"), interrupt_once_sent
    with pytest.raises(KeyboardInterrupt):
        sweep(GRID)
    client.delete_run(active()[0].info.run_id)
    sweep(GRID)
    assert [(len(run.data.metrics), len(client.get_metric_history(run.info.run_id, "loss"))) for run in active()] == [
        (3, 12)
    ] * 2
    client.delete_experiment(client.get_experiment_by_name("s").experiment_id)
    sweep(GRID | {"lr": 0.02})
    assert len(active()) == 1


def test_wandb_has_few_runs_open_and_a_disabled_one_has_taken_nothing(monkeypatch):
    opened, most = [], []

    def init(**options):
        run = unittest.mock.Mock(disabled=options["config"]["off"], finish=lambda **_: opened.remove(run))
        opened.append(run), most.append(len(opened))
        return run

    def send(status, off=False):
        return tracker.send(trackers.Update("", {"off": off}, None, {1: {"loss": 1.0}}, status, {}))

    monkeypatch.setattr("wandb.init", init)
    tracker = trackers.chosen("wandb", "sweep")
    assert send("ok", off=True) is None
    assert not all(send(None) for _ in range(100)) and all(send("ok") for _ in range(100)) and max(most) < 20


def test_the_last_wait_says_how_many_runs_are_left(monkeypatch, capsys):
    monkeypatch.setattr(sender, "PROGRESS_SECONDS", 0)
    jaxsweep.sweep(lambda key: {"y": 1.0}, seeds=4, track=lambda *_: time.sleep(0.6))
    assert "run(s) left to take" in capsys.readouterr().err
