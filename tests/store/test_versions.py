import functools
import shutil
import sys
from pathlib import Path

import jax.numpy as jnp
import pytest
from helpers import ROOT, Descent, command, finish, start

import jaxsweep

SETTINGS = {"offset": 0}


def helper(x):
    return x + SETTINGS["offset"]


def edited(edit):
    def run(key, width: int = 1):
        return {"y": helper(jnp.ones(width).sum()) + 100 * edit}

    return run


def sweep(task, widths=1, store="store", **options):
    return jaxsweep.sweep(task, {"width": widths}, store=store, name="run", devices=1, **options)


def loaded(version=None, store="store"):
    return sorted(jaxsweep.load(store, "run", version).table["y"])


def numbers(store="store"):
    return jaxsweep.stored(store)["version"].tolist()


def test_a_version_keeps_its_number_and_a_removal_is_safe_to_repeat(capsys):
    for edit in (1, 2, 3):
        sweep(edited(edit))
    assert jaxsweep.remove("store", "run", 1) > 0 == jaxsweep.remove("store", "run", 1)
    assert numbers() == [2, 3] and loaded(2) == [201]
    with pytest.raises(jaxsweep.StoreError, match="Version 1 of 'run' was removed"):
        loaded(1)
    jaxsweep.remove("store", "run", 3)
    sweep(edited(4))
    assert command("store remove run --version 3 --store store") == 0 and "Nothing is left" in capsys.readouterr().out
    assert numbers() == [2, 4] and loaded() == [401]
    assert jaxsweep.remove("store", "run") > 0 == jaxsweep.remove("store", "run")
    assert not list(Path("store").glob("runs/*"))


def test_a_removal_that_was_cut_off_is_finished_by_the_next(monkeypatch):
    sweep(edited(1)), sweep(edited(2))
    unlink = Path.unlink

    def failing(path, **options):
        if path.parent.name == "run" and path.suffix == ".parquet":
            raise KeyboardInterrupt
        unlink(path, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "unlink", failing)
        jaxsweep.remove("store", "run", 1)
    assert numbers() == [2] and jaxsweep.remove("store", "run", 1) > 0
    assert len(list(Path("store").glob("*/*/*.parquet"))) == 2 and loaded() == [201]


def test_calls_with_the_same_code_load_together():
    sweep(edited(0), 1), sweep(edited(0), 2), sweep(functools.partial(edited(0), width=9), [3, 4]), sweep(edited(0), 1)
    assert numbers() == [1] and loaded() == [1, 2, 3, 4]
    for task in (Descent(steps=2), Descent(steps=3)):
        jaxsweep.sweep(task, store="store", devices=1)
    assert jaxsweep.load("store", "Descent").table["steps"].tolist() == [2, 3]


def test_a_change_starts_a_version_even_if_no_program_is_shared(monkeypatch):
    sweep(edited(0), 1)
    sweep(edited(1), 2)
    with monkeypatch.context() as patch:
        patch.setitem(SETTINGS, "offset", 10)
        sweep(edited(0), 3)
    assert [loaded(number) for number in numbers()] == [[1], [102], [13]]
    sweep(edited(0), 4)
    assert numbers() == [1, 2, 3] and loaded() == [1, 4]


def test_other_data_or_an_edited_value_starts_a_version():
    def run(key, data, width=1, act=helper):
        return {"y": act(width * data)}

    def other(x):
        return -x

    other.__name__ = "helper"
    sweep(run, 1, data=1.0), sweep(run, 2, data=2.0), sweep(functools.partial(run, act=other), 3, data=2.0)
    assert [loaded(number) for number in numbers()] == [[1], [4], [-6]]


def test_versions_hold_across_processes_and_follow_the_users_modules():
    def call(width, factor, comment=""):
        Path("layers.py").write_text(f"def scaled(x):\n    {comment}\n    return {factor} * x\n")
        Path("train.py").write_text(
            "import logging, jaxsweep, layers\n"
            "log, KINDS = logging.getLogger(), {'a', 'b', 'c'}\n"
            f"def run(key, width={width}):\n    log.debug(KINDS)\n    return {{'y': layers.scaled(width)}}\n"
            "jaxsweep.sweep(run, store='store')\n"
        )
        finish(start("-B", "train.py"))

    call(1, 10), call(2, 10, "# A comment."), call(3, 20)
    assert [loaded(number) for number in numbers()] == [[10, 20], [60]]


def test_a_module_that_a_function_imports_for_itself_is_followed(monkeypatch):
    monkeypatch.syspath_prepend(".")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(key, width=1):
        from own_constants import FACTOR

        return {"y": FACTOR * width}

    for width, factor in [(1, 10), (2, 10), (3, 200)]:
        Path("own_constants.py").write_text(f"FACTOR = {factor}")
        sweep(run, width)
        del sys.modules["own_constants"]
    assert [loaded(number) for number in numbers()] == [[10, 20], [600]]


def test_merged_stores_load_together_and_keep_their_numbers():
    sweep(edited(9), 1, "other"), sweep(edited(0), 2, "other")
    sweep(edited(0), 1), sweep(edited(1), 1)
    assert jaxsweep.merge("store", "other") > 0 == jaxsweep.merge("store", "other")
    assert [loaded(number) for number in numbers()] == [[1, 2], [101], [901]] and loaded() == [101]
    jaxsweep.remove("store", "run", 2)
    jaxsweep.merge("copy", "store")
    assert numbers("copy") == [1, 3]


def test_a_repeated_search_adds_nothing():
    def search():
        sweep(edited(0), [1, 2, 3], search=jaxsweep.Optuna("y", False, trials=4, batch=1))
        return sorted(Path("store").glob("*/*/*.parquet"))

    assert search() == search() and numbers() == [1]


def test_a_released_store_keeps_its_numbers_through_changes():
    shutil.copytree(ROOT / "tests/store/format_1/store", "store")
    jaxsweep.remove("store", "Doubling", 1)
    jaxsweep.sweep(lambda key: {"final": 1.0}, store="store", name="Doubling")
    assert numbers() == [2, 3] and jaxsweep.load("store", version=2).table["final"][0] == 8


def test_an_output_folder_keeps_the_parameters_that_no_store_does():
    jaxsweep.sweep(Descent, store="store").report("stored")
    assert "params" not in jaxsweep.load("stored").arrays()
    results = jaxsweep.sweep(Descent)
    results.report("out")
    assert command("report out") == 0
    assert jaxsweep.load("out").arrays()["params"]["w"].tolist() == results.arrays()["params"]["w"].tolist()
