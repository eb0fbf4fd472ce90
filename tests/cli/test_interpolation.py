import pandas as pd
import pytest
from helpers import command, write_experiment

import jaxsweep
from jaxsweep.cli.compose import Composer
from jaxsweep.cli.plan import plan

TASK = "task: helpers.configurable\n"
SWEEPER = f"# @package _global_\n{TASK}hydra:\n  sweeper:\n    params:\n      lr: 1,2\n      wd: range(3,5)\n"


def sweeps(yaml, line):
    write_experiment("e", yaml)
    words = line.split()
    with Composer("configs") as composer:
        jobs = composer.jobs(["+experiment=e", *(word for word in words if word != "-m")], "-m" in words)
        return plan(jobs, composer.experiment, [])


def rows(yaml, line, columns=("lr", "wd")):
    (sweep,) = sweeps(yaml, line)
    return pd.DataFrame(sweep.runs("laptop").columns())[list(columns)].to_numpy().tolist()


@pytest.mark.parametrize(
    "yaml, line, expected",
    [
        ("", "lr=[1,2] wd=${lr}", [[1, 1], [2, 2]]),
        ("", "-m lr=1,2 wd=${lr}", [[1, 1], [2, 2]]),
        ("", "wd=${lr}", [[0.1, 0.1]]),
        ("", "lr=[1,2] wd=[0,${lr}]", [[1, 0], [1, 1], [2, 0], [2, 2]]),
        ("", "-m lr=1,2 wd=0,${lr}", [[1, 0], [2, 0], [1, 1], [2, 2]]),
        ("grid: {lr: [1, 2]}", "wd=${lr}", [[1, 1], [2, 2]]),
        ("grid: {lr: [1, 2], wd: '${.lr}'}", "", [[1, 1], [2, 2]]),
        ("grid: {lr: 9, wd: '${.lr}'}", "-m lr=1,2", [[1, 1], [2, 2]]),
        ("grid: {lr: 9, wd: '${experiment.grid.lr}'}", "fields.lr=1", [[1, 1]]),
        ("grid: {lr: 9, wd: '${.lr}'}", "wd=[1,2]", [[9, 1], [9, 2]]),
        ("grid: {lr: 9, wd: '${.lr}'}\nscales: {laptop: {grid: {lr: 1}}}", "", [[1, 1]]),
        ("grid: {wd: '${lr}'}\nblocks: {a: {grid: {lr: 1}}, b: {grid: {lr: 2}}}", "", [[1, 1], [2, 2]]),
        (
            "blocks: {a: {grid: {lr: [1, 2]}}, b: {grid: {lr: '${...a.grid.lr}', wd: 5}}}",
            "",
            [[1, 0], [2, 0], [1, 5], [2, 5]],
        ),
        ("grid: {lr: [1, 2], wd: '${oc.decode:${.lr}e-1}'}", "", [[1, 0.1], [2, 0.2]]),
        ("grid: {lr: [1, 2], wd: '${oc.select:lr,7}'}", "", [[1, 1], [2, 2]]),
    ],
)
def test_an_interpolation_follows_its_field(yaml, line, expected):
    assert rows(TASK + yaml, line) == expected


def test_an_interpolation_follows_a_random_axis_into_lists_and_text():
    line = (
        "lr={log_uniform:[0.1,1]} width={uniform:[1,9]} samples=5 wd=${lr} hidden=[${width},2] tag=${scale}_${hidden.0}"
    )
    found = rows(TASK, line, ["lr", "wd", "width", "hidden", "tag"])
    assert len(found) == 5
    assert all((wd, hidden, tag) == (lr, f"[{n}, 2]", f"auto_{n}") for lr, wd, n, hidden, tag in found)
    assert all(0 <= wd <= 2 for _, wd in rows(TASK, "lr=2 wd={uniform:[0,${lr}]} samples=9"))


def test_a_loaders_argument_follows_an_override():
    yaml = TASK + "grid: {width: 9}\ndata: {_target_: numpy.ones, shape: '${..grid.width}'}"
    assert [sweep.experiment.data["shape"] for sweep in sweeps(yaml, "-m width=1,2")] == [1, 2]


@pytest.mark.parametrize(
    "yaml, line, message",
    [
        ("", "lr=${wd} wd=${lr}", "follow each other in a circle"),
        ("", "wd=${lrr}", "Did you mean 'lr'"),
        ("", "lr=[1,2] wd={uniform:[0,${lr}]} samples=2", "ends of a random axis"),
        ("data: {_target_: numpy.ones, shape: '${width}'}", "width=[1,2]", "data.shape follows width"),
    ],
)
def test_an_interpolation_that_cannot_follow_is_refused(yaml, line, message):
    with pytest.raises(jaxsweep.ConfigError, match=message):
        rows(TASK + yaml, line)


def test_an_interpolation_follows_a_search():
    write_experiment("e", TASK + "grid: {lr: {uniform: [0, 1]}, wd: '${.lr}'}")
    assert command("--config-dir configs +experiment=e search=optuna search.metric=loss search.trials=4 out=out") == 0
    table = pd.read_csv("out/runs.csv")
    assert len(table) == 4 and table["wd"].equals(table["lr"])


def test_the_sweepers_params_are_swept_unless_they_are_overridden():
    assert rows(SWEEPER, "-m") == rows(SWEEPER + "  mode: MULTIRUN", "") == [[1, 3], [1, 4], [2, 3], [2, 4]]
    assert rows(SWEEPER, "-m lr=7") == [[7, 3], [7, 4]]
    with pytest.warns(jaxsweep.SweepWarning, match="Add -m"):
        assert rows(SWEEPER, "") == [[0.1, 0]]
