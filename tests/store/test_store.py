import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from helpers import command, finish, line, python, start

import jaxsweep
from jaxsweep.store import arrays, files


def sweep(slopes, store="store", name="line"):
    return jaxsweep.sweep(line, {"slope": slopes}, store=store, name=name, devices=1)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_two_processes_share_a_store():
    code = "import helpers, jaxsweep; jaxsweep.sweep(helpers.line, {{'slope': {}}}, 50, store='store', chunk_size=2)"
    for process in [start("-c", code.format(slopes)) for slopes in ([1, 2, 3], [2, 3, 4])]:
        finish(process)
    table = jaxsweep.load("store").table.sort_values(["slope", "seed"])
    np.testing.assert_allclose(table["y"], jaxsweep.sweep(line, {"slope": [1, 2, 3, 4]}, 50).table["y"], rtol=1e-5)


@pytest.mark.parametrize("suffix", ["parquet", "safetensors"])
@pytest.mark.parametrize("damage", [lambda b: b[:-20], lambda b: b[:-9] + bytes([b[-9] ^ 1]) + b[-8:], lambda b: b""])
def test_damaged_runs_are_computed_again(suffix, damage):
    sweep([1])
    (path,) = Path("store").glob(f"runs/*/*.{suffix}")
    whole = jaxsweep.sweep(line, {"points": [3, 4]}, store="store", devices=1)
    draws = whole.arrays(0)["draws"]
    path.write_bytes(damage(path.read_bytes()))
    with pytest.warns(jaxsweep.SweepWarning, match="is damaged"):
        assert jaxsweep.load("store").counts() == {"ok": 1, "pending": 1}
    with pytest.warns(jaxsweep.SweepWarning, match="is damaged"):
        again = jaxsweep.sweep(line, {"points": [3, 4]}, store="store", devices=1)
    assert again.computed == 1 and again.table.equals(whole.table)
    np.testing.assert_array_equal(again.arrays(0)["draws"], draws)


def test_a_write_that_finds_no_room_harms_nothing():
    sweep([1])
    before = contents("store/runs")
    python(
        """
        import resource, helpers, jaxsweep, pytest
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
        with pytest.raises(jaxsweep.StoreError, match="Cannot write to .* free some space"):
            jaxsweep.sweep(helpers.line, {"points": 1_000_000}, store="store", name="large")
        """
    )
    assert {
        path: content for path, content in contents("store/runs").items() if "widths" not in path.parts
    }.items() <= before.items()
    assert jaxsweep.load("store", "line").counts() == {"ok": 1}


def test_a_read_only_store_can_be_read_and_refuses_new_runs():
    sweep([1])
    for path in [Path("store"), *Path("store").rglob("*")]:
        path.chmod(0o555)
    Path().chmod(0o755)
    python(
        """
        import os, helpers, jaxsweep, pytest
        jaxsweep.sweep(helpers.line)
        jaxsweep.load("store").table
        if os.geteuid() == 0:  # Permissions do not bind root.
            os.seteuid(65534)
        assert len(jaxsweep.load("store")) == 1
        with pytest.raises(jaxsweep.StoreError, match="Cannot write to store.*Permission denied"):
            jaxsweep.sweep(helpers.line, {"slope": 2}, store="store")
        """
    )
    for path in [Path("store"), *Path("store").rglob("*")]:
        path.chmod(0o755)


def test_each_run_records_how_it_was_made():
    recorded = jaxsweep.sweep(line, seeds=4, chunk_size=2).provenance.iloc[0]
    assert (recorded["precision"], recorded["chunk_width"]) == ("float32", 2)
    assert recorded["device"].endswith("(CPU)") and recorded["jax"] and recorded["jaxsweep"]


def test_merging_brings_in_another_machines_runs(capsys):
    sweep([1, 2])
    sweep([2, 3], store="copied")
    assert command("store merge copied --store store") == 0
    shutil.rmtree("copied")
    assert sorted(jaxsweep.load("store").table["slope"]) == [1, 2, 3]
    assert sweep([1, 2, 3]).computed == 0
    assert command("store list --store store") == 0
    assert capsys.readouterr().out.splitlines()[-1].split()[:4] == ["line", "1", "3", "0"]


def test_removing_deletes_only_what_is_named_and_unshared():
    sweep([1], name="kept")
    sweep([1, 2], name="doomed")
    Path("store/notes.txt").write_text("mine")
    with pytest.raises(jaxsweep.ConfigError, match="Did you mean 'doomed'"):
        jaxsweep.remove("store", "domed")
    assert command("store remove doomed --store store") == 0
    assert jaxsweep.stored("store")["name"].tolist() == ["kept"]
    assert jaxsweep.load("store").arrays()["draws"].shape == (3,) and Path("store/notes.txt").exists()
    assert sweep([1, 2]).computed == 1


def test_a_name_cannot_leave_the_store():
    sweep([1], name="../../outside")
    assert os.listdir() == ["store"] and jaxsweep.load("store").name == "../../outside"


def test_a_transposed_array_is_stored_unscrambled():
    array = np.arange(6.0).reshape(2, 3).T
    Path("file").write_bytes(b"".join(arrays.encoded([{("a",): array}])))
    np.testing.assert_array_equal(arrays.read(Path("file"))["a",], array)


def test_the_safetensors_library_reads_what_is_written_in_parts():
    whole = {
        ("flags",): np.arange(9) % 2 == 0,
        ("w", 0): np.arange(18.0).reshape(9, 2),
        ("n",): np.arange(9, dtype="u2"),
    }
    content = b"".join(
        arrays.encoded([{path: a[rows] for path, a in whole.items()} for rows in (slice(4), slice(4, 9))])
    )
    np.testing.assert_equal(safetensors.numpy.load(content), {json.dumps(path): a for path, a in whole.items()})


@pytest.fixture
def many_calls():
    for slope in range(12):
        sweep([slope])


def test_a_call_opens_only_the_files_that_it_needs(many_calls, monkeypatch):
    hashed, digest, read = [], files.file_digest, files.read_frame
    monkeypatch.setattr(files, "file_digest", lambda path: hashed.append(path) or digest(path))
    monkeypatch.setattr(files, "read_frame", lambda path, *rest: opened.add(path) or read(path, *rest))
    opened = set()
    assert sweep([3, 100]).computed == 1
    assert sorted(path.suffix for path in hashed) == [
        ".parquet",
        ".parquet",
        ".safetensors",
    ]  # One is the last manifest.
    assert len(opened) <= 5


@pytest.mark.parametrize("damage", [lambda b: b[:-20], lambda b: b[:-100] + bytes(100), lambda b: b""])
def test_a_damaged_index_loses_nothing(many_calls, damage):
    (path,) = Path("store").glob("runs/*/index.npy")
    path.write_bytes(damage(path.read_bytes()))
    assert jaxsweep.load("store").counts() == sweep(list(range(12))).counts() == {"ok": 12}
