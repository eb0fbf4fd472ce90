import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import command, finish, python, start, write_experiment

import jaxsweep
from jaxsweep.errors import one_line

BLOCKS = """
    task: helpers.line
    seeds: 2
    blocks:
      low: {grid: {slope: [1, 2]}}
      high: {grid: {slope: 9, points: 5}}
    scales:
      laptop: {reduced: fewer points., grid: {points: 2}}
"""
OWN = "--config-dir configs +experiment=own"


@pytest.fixture(autouse=True)
def own_experiment(in_a_new_folder):
    write_experiment("own", BLOCKS)


def runs(folder="out"):
    return pd.read_csv(f"{folder}/runs.csv")


def test_a_run_writes_a_dated_folder_and_says_its_scale(capsys):
    assert command(OWN) == 0
    assert capsys.readouterr().out.startswith("own. Laptop scale: fewer points. For full size, add scale=paper.")
    written = {path.name for path in Path("outputs/own/latest").iterdir()}
    assert {"runs.csv", "summary.json", "report.html", "figures", "config.yaml"} <= written
    assert runs("outputs/own/latest")["points"].tolist() == [2] * 6
    assert len(jaxsweep.load("outputs/store")) == 6


def test_an_override_beats_every_block_and_the_scale():
    assert command(f"{OWN} points=7 slope=[3,4] seeds=[5] out=2027_01_02") == 0
    assert runs("2027_01_02")[["slope", "points", "seed"]].to_numpy().tolist() == [[3, 7, 5], [4, 7, 5]]


def test_a_multirun_is_one_table_in_shared_programs(capsys):
    assert command(f"-m {OWN} slope=range(1,6) points=2,3 dry_run=true") == 0
    assert "20 runs in 2 program(s); 0 are stored" in capsys.readouterr().out
    assert not Path("outputs").exists()
    assert command(f"-m {OWN} slope=range(1,6) points=2,3 out=out") == 0
    assert len(runs()) == 20


def test_several_experiments_keep_their_grids_and_get_an_index():
    write_experiment("other", "task: helpers.line\ngrid: {slope: [5, 6]}")
    assert command(f"-m {OWN},other out=out") == 0
    assert (len(runs("out/own")), len(runs("out/other"))) == (6, 2)
    assert 'href="other/report.html"' in Path("out/index.html").read_text()


def test_a_copied_folder_rebuilds_its_report():
    command(f"{OWN} out=out store=store")
    shutil.move("out", "moved")
    shutil.rmtree("store")
    page = Path("moved/report.html").read_bytes()
    Path("moved/report.html").unlink()
    assert command("report moved") == 0
    assert Path("moved/report.html").read_bytes() == page


def test_out_never_overwrites_someone_elses_file():
    Path("out").mkdir()
    Path("out/runs.csv").write_text("mine")
    with pytest.raises(jaxsweep.StoreError, match="jaxsweep did not write it"):
        command(f"{OWN} out=out store=store")
    assert Path("out/runs.csv").read_text() == "mine" and not Path("store").exists()


def test_a_failed_group_gives_a_report_and_a_nonzero_status():
    assert command(f"{OWN} points=[2,-1] out=out") == 1
    assert json.loads(Path("out/summary.json").read_text())["runs"] == {"ok": 6, "failed": 6}


@pytest.mark.parametrize(
    "line, message",
    [
        ("+experiment=linear_gausian", "Did you mean 'linear_gaussian'"),
        ("+experiment=linear_gaussian scale=papr", "Did you mean 'paper'"),
        ("+experiment=linear_gaussian train.lrr=1", "Did you mean 'train.lr'"),
        ("+experiment=linear_gaussian sedes=2", "Did you mean 'seeds'"),
        ("+experiment=linear_gaussian train.lr=fast", "train.lr must be a number"),
        ("+experiment=linear_gaussian train.lr=nan", "train.lr is NaN"),
        ("+experiment=linear_gaussian train.lr=[]", "empty axis"),
        ("+experiment=linear_gaussian train.lr=[1,", "Cannot read"),
        ("+experiment=linear_gaussian train.lr=1,2", "Add -m"),
        ("+experiment=linear_gaussian system.a_e=1.2", "system.a_e=1.2 is unstable"),
        ("+experiment=linear_gaussian seeds=[4294967296]", "A seed must be"),
        ("+experiment=linear_gaussian seeds=100000", "the limit is 5,000,000"),
        ("+experiment=linear_theory system.q_s=0", "system.q_s=0.0 is a noise variance"),
        ("+experiment=duffing_gru system.sigma_e=-1", "system.sigma_e=-1.0 must be positive"),
        (
            "+experiment=coverage system.q=0.95",
            "system.q=0.95 and system.sigma=0.0.*not positive semi-definite",
        ),
        ("+experiment=coverage system.map=spiril", "Did you mean 'spiral'"),
        ("+experiment=papers train.epoch=3", "Did you mean 'train.epochs'"),
        ("+experiment=logged_data", "Give a value for data.path"),
        ("+experiment=linear_theory platform=gpu", "asks for a GPU, and JAX found only a CPU"),
        ("+experiment=linear_theory slurm.partiton=a", "Did you mean 'slurm.partition'"),
        ("+experiment=linear_theory slurm.time=soon", "slurm.time must be"),
        ("+experiment=linear_theory grid.beta=1", "Override a field by its own name"),
        ("+experiment=linear_theory beta=1 fields.beta=2", "overridden twice"),
        ("+experiment=linear_theory beta={linspace:[0,1,-2]}", "linspace takes"),
        ("-m +experiment=linear_theory beta=range(1,4,0)", "step of zero"),
        ("+experiment=linear_theory scale=null", "Unknown scale"),
        ("+experiment=[coverage,representation]", "Unknown experiment"),
        ("+experiment=linear_theory out=outputs/store", "different folders"),
        ("--config-dir configs +experiment=no_study", "study: cannot import"),
        ("--config-dir configs +experiment=broken", "Broken YAML"),
    ],
)
def test_bad_input_gets_one_line_before_any_work(line, message):
    write_experiment("broken", "task: [unclosed")
    write_experiment("no_study", "task: helpers.line\nstudy: missing.STUDY")
    with pytest.raises(jaxsweep.SweepError, match=message) as caught:
        command(line)
    assert "\n" not in one_line(caught.value) and not Path("outputs/store").exists()


def test_an_error_has_no_traceback():
    output = finish(start("-m", "jaxsweep", "+experiment=papres"), status=2)
    assert output.startswith("Error: Unknown experiment 'papres'") and output.count("\n") == 1


def test_the_list_of_experiments_needs_no_jax():
    output = python("import sys; from jaxsweep.cli.main import dispatch; dispatch([]); assert 'jax' not in sys.modules")
    assert "linear_gaussian" in output and "logged_data" in output


@pytest.mark.parametrize("flags, shown", [("--help", "dry_run=true"), (f"{OWN} slope=3 --cfg job", "slope: 3")])
def test_hydras_own_flags_work(flags, shown):
    assert shown in finish(start("-m", "jaxsweep", *flags.split()))


def test_hydras_own_launcher_runs_each_job_apart():
    finish(start("-m", "jaxsweep", *f"-m {OWN} hydra/launcher=basic slope=1,2 out=out".split()))
    assert [set(runs(f"out/{job}")["slope"]) for job in (0, 1)] == [{1}, {2}]
