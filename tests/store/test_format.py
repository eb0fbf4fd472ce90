"""Every release must open `format_1`. Never regenerate it: add a folder for a new format."""

import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import ROOT, python

import jaxsweep

FIXTURE = ROOT / "tests/store/format_1"


@pytest.mark.parametrize("folder", ["store", "out"])
def test_format_1_opens_whole(folder):
    results = jaxsweep.load(FIXTURE / folder)
    assert results.table[["rate", "seed", "status"]].to_numpy().tolist() == [
        [2, 0, "ok"],
        [1e30, 0, "diverged"],
    ]
    assert results.table["final"][0] == 8 and results.table["diverged_step"][1] == 2
    assert results.series()[0]["value"].tolist() == [2, 4, 8]
    assert results.provenance["precision"].tolist() == ["float32"] * 2


def test_format_1_keeps_parameters_and_older_versions():
    np.testing.assert_array_equal(jaxsweep.load(FIXTURE / "store").arrays()["params"]["layers"][1], [8, 8])
    assert jaxsweep.load(FIXTURE / "store", version=1).table["final"].tolist() == [4]


def test_a_store_of_0_2_opens_whole_and_its_runs_are_not_reused():
    def run(key, clip: float = 1.0):
        return {"y": 1.0 * isinstance(clip, float), "params": {"w": jnp.full(2, clip)}}

    shutil.copytree(FIXTURE / "store_of_0_2", "store")
    old = jaxsweep.load("store", "run")
    assert old.table["y"].tolist() == [0, 0] and old.arrays(1)["params"]["w"].tolist() == [2, 2]  # That `y` is wrong.
    assert jaxsweep.load("store", "Descent").counts() == {"pruned": 2, "ok": 1}
    assert jaxsweep.sweep(run, {"clip": [1, 2]}, store="store").table["y"].tolist() == [1, 1]
    assert jaxsweep.load("store", "run", version=1).table.equals(old.table)


def test_a_newer_format_is_refused():
    shutil.copytree(FIXTURE / "store", "store")
    Path("store/jaxsweep-store.json").write_text('{"format": 2}')
    with pytest.raises(jaxsweep.StoreError, match="has format 2"):
        jaxsweep.load("store")


def test_loading_and_reporting_run_no_stored_code_and_need_no_jax():
    Path("planted.py").write_text("raise SystemExit('ran')")
    jaxsweep.sweep(lambda key: {"y": 1.0}, store="store", notes={"study": "planted.STUDY"})
    python("import sys, jaxsweep; jaxsweep.load('store').report('out'); assert 'jax' not in sys.modules")
