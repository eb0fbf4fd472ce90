"""Grids as people write them: into configs, as rows, and from an earlier ranking."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import pandas as pd
import pytest
from helpers import command, configurable, write_experiment
from omegaconf import OmegaConf

import jaxsweep
from jaxsweep import ConfigError

BASE = {"opt": {"lr": 0.1, "wd": 0.5}, "hidden": [2, 3]}


def nested(key, cfg: dict = BASE):
    assert not isinstance(cfg["hidden"], tuple)
    return {"y": cfg["opt"]["lr"] * sum(cfg["hidden"]) + cfg["opt"]["wd"]}


def load(rows: int = 2, scale: float = 1.0):
    return scale * jnp.ones(rows)


def fed(key, data, lr: float = 1.0):
    return {"loss": lr * data.sum()}


def test_dotted_axes_lead_into_a_dict():
    grid = {"cfg.opt.lr": [0.1, 0.2, 0.3], "cfg.hidden": [[1], [4, 4]]}
    table = jaxsweep.sweep(nested, grid).table
    assert table["y"].tolist() == pytest.approx([lr * size + 0.5 for lr in (0.1, 0.2, 0.3) for size in (1, 8)])
    assert BASE["opt"]["lr"] == 0.1 and len(jaxsweep.preview(nested, grid)) == 1
    with pytest.raises(ConfigError, match=r"Unknown field 'cfg.opt.rl'. Did you mean 'cfg.opt"):
        jaxsweep.sweep(nested, {"cfg.opt.rl": 1})


def test_a_block_that_names_no_part_keeps_that_of_its_own_config():
    other = {"opt": {"lr": 7.0, "wd": 0.0}, "hidden": [1]}
    table = jaxsweep.sweep(nested, [{"cfg.opt.lr": 2.0}, {"cfg": other}]).table
    assert table[["cfg.opt.lr", "y"]].to_numpy().tolist() == [[2, 10.5], [7, 7]]


@pytest.mark.parametrize("label, is_batched", [("fixed", True), ("lr${opt.lr}", False)])
def test_interpolations_in_a_dict_config_follow_the_axis(label, is_batched):
    calls = []

    def run(key, cfg):
        calls.append(cfg)
        return {"y": cfg.opt.lr + cfg.opt.wd + len(cfg.label)}

    config = OmegaConf.create({"opt": {"lr": 0.1, "wd": "${.lr}"}, "label": label, "unset": "???"})
    OmegaConf.set_readonly(config, True)
    rates = [0.5, 0.25, 0.125]
    table = jaxsweep.sweep(run, {"cfg": config, "cfg.opt.lr": rates}).table
    expected = [2 * lr + len(label.replace("${opt.lr}", str(lr))) for lr in rates]
    assert table["y"].tolist() == expected and config.opt.lr == 0.1
    assert (type(calls[-1].opt.lr) is float and len(calls) == 4) == is_batched  # A stand-in and its witnesses


def chosen(key, act=jnp.tanh, hidden: tuple = (8,), clip: float | None = None, mean: int = 0, gain: float = 1.0):
    return {"loss": gain * (act(1.0) + sum(hidden) + (clip or 0) + mean) + jax.random.uniform(key) / 100}


@pytest.mark.parametrize("form", [lambda rows: rows, lambda rows: rows[["act", "hidden", "clip", "mean (field)"]]])
def test_a_rankings_rows_are_a_grid(form):
    grid = {
        "act": [jnp.tanh, lambda x: -x],
        "hidden": [(1, 2), (9,)],
        "clip": [None, 0.5],
        "mean": [0, 20],
        "gain": 3.0,
    }
    first = jaxsweep.sweep(chosen, grid, store="store")
    top = first.ranking("loss").head(3)
    again = jaxsweep.sweep(chosen, form(top), seeds=2, store="store")
    assert again.computed == 3 and again.where(seed=0).table["loss"].tolist() == top["mean"].tolist()
    assert set(jaxsweep.sweep(chosen, top.assign(gain=5.0)).table["gain"]) == {5}
    with pytest.raises(ConfigError, match="only the label of act=<lambda>"):
        jaxsweep.sweep(chosen, jaxsweep.load("store").ranking("loss").head(1))


def test_a_stored_rankings_rows_are_a_grid_too():
    jaxsweep.sweep(configurable, {"hidden": [(1, 2), (9,)], "tag": ["a", "[b]"], "wd": [0, 1]}, store="store")
    top = jaxsweep.load("store").ranking("loss").head(5)
    for grid in (top, top.to_dict("records")):
        assert jaxsweep.sweep(configurable, grid, store="store").computed == 0


def run_yaml(text, words=""):
    write_experiment("e", text)
    assert command(f"--config-dir configs +experiment=e out=out {words}") == 0
    return pd.read_csv("out/runs.csv")


@pytest.mark.parametrize(
    "grid, words, expected",
    [
        ("[{lr: 1, wd: 2}, {lr: 3, wd: [4, 5]}]", "", [(1, 2), (3, 4), (3, 5)]),
        ("[{lr: 1, wd: '${.lr}'}, {lr: 3, wd: 0}]", "lr=7", [(7, 7), (7, 0)]),
        ("{zip: {lr: {logspace: [0, 2, 3]}, wd: {range: [4, 7]}}}", "", [(1, 4), (10, 5), (100, 6)]),
        (
            "{zip: {lr: [1, 2], hidden: [[1], [2, 2]]}, wd: {geomspace: [1, 4, 2]}}",
            "",
            [(1, 1), (1, 4), (2, 1), (2, 4)],
        ),
    ],
)
def test_rows_and_zipped_axes(grid, words, expected):
    table = run_yaml(f"task: helpers.configurable\ngrid: {grid}", words)
    assert list(zip(table["lr"], table["wd"], strict=True)) == expected


def test_zipped_axes_need_one_length():
    with pytest.raises(ConfigError, match="zip needs lists of one length, and has 2 of lr, 1 of wd"):
        run_yaml("task: helpers.configurable\ngrid: {zip: {lr: [1, 2], wd: [1]}}")


@pytest.mark.parametrize(
    "text, words", [("", "-m seeds=range(5,8)"), ("", "seeds=5,6,7"), ("seeds: {range: [5, 8]}", "")]
)
def test_a_range_of_seeds(text, words):
    assert run_yaml(f"task: helpers.line\n{text}", words)["seed"].tolist() == [5, 6, 7]


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    return "test_configs"


def test_the_command_line_leads_into_a_config(module):
    grid = json.dumps({"cfg": {"opt": {"lr": 1.0, "wd": 0.0, "own": 1}, "hidden": [1]}})
    table = run_yaml(f"task: {module}.nested\ngrid: {grid}", "-m cfg.opt.lr=2,3 cfg.hidden=[5,5] cfg.opt.own=4")
    assert table["y"].tolist() == [20, 30]


def test_swept_data_is_a_column(module):
    text = f"task: {module}.fed\ndata: {module}.load"
    table = run_yaml(text, "-m data.rows=2,3 lr=1,10 data.scale=2")
    assert table.set_index(["data.rows", "lr"])["loss"].to_dict() == {(2, 1): 4, (2, 10): 40, (3, 1): 6, (3, 10): 60}
    run_yaml(text, "-m data.rows=3,4 lr=1,10 data.scale=2")
    assert jaxsweep.load("out").computed == 2 and len(jaxsweep.load("outputs/store")) == 6


def test_a_value_may_use_hydras_resolver():
    assert run_yaml("task: helpers.configurable", "tag=${hydra:runtime.cwd}")["tag"][0] == str(Path.cwd())


def test_optuna_searches_each_blocks_own_fields():
    blocks = [
        jaxsweep.Block({"tag": "a", "lr": jaxsweep.Uniform(0, 1)}, "short"),
        jaxsweep.Block({"tag": "long", "wd": jaxsweep.Uniform(0, 1)}, "long"),
    ]
    results = jaxsweep.sweep(configurable, blocks, search=jaxsweep.Optuna("loss", trials=40, batch=5))
    short, long = results.block("short").table, results.block("long").table
    assert len(short) > 2 * len(long) > 0 and set(short["wd"]) == {0} and set(long["lr"]) == {0.1}


def test_optuna_searches_lists_and_config_groups():
    for name in ("a", "bb"):
        Path("configs/kind").mkdir(parents=True, exist_ok=True)
        Path(f"configs/kind/{name}.yaml").write_text(f"# @package _global_\ntag: {name}")
    words = "-m +kind=a,bb hidden=[8],[8,8] lr=interval(0,1) search=optuna search.metric=loss search.trials=16"
    table = run_yaml("task: helpers.configurable", words)
    assert len(table) == 16 and table["tag"].nunique() == table["hidden"].nunique() == 2
