import dataclasses
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import command

import jaxsweep
from jaxsweep.studies import world_models as wm
from jaxsweep.studies.logged_data import estimate_margins, read_transitions
from jaxsweep.studies.logged_data import margins as margins_module
from jaxsweep.studies.logged_data.findings import agreement
from jaxsweep.studies.logged_data.verdict import answer

WORLD = wm.Rotations().world()
COLUMNS = ["x_0", "x_1", "a_0", "a_1", "next_x_0", "next_x_1"]


def simulated(policy, rows=100_000):
    z, eta, xi = np.random.default_rng(0).normal(size=(3, rows, 2))
    a = policy(z, eta)
    mean = z @ WORLD.A.T + a @ WORLD.B.T
    return z, a, mean + xi @ np.linalg.cholesky(np.eye(2) - np.cov(mean.T)).T


@pytest.mark.parametrize("scales", [[0.5, 0.4], [0.6, 1.0]])
def test_known_margins_are_recovered_whatever_the_units(scales):
    policy = wm.Policy(np.array([[0.4, -0.3], [0.3, 0.4]]), np.diag(scales) ** 2)
    z, a, next_z = simulated(lambda z, eta: z @ policy.feedback.T + eta * scales)
    units = np.array([[1e5, 0], [2e-3, 1e-3]])
    margins = estimate_margins(z @ units.T + [3e7, -50], a + 7, next_z @ units.T + [3e7, -50])
    for estimate, truth in [
        (margins.rho_tr, min(scales) ** 2),
        (margins.gamma_rep, wm.representation_margin(WORLD.A, WORLD.B, policy)),
    ]:
        assert estimate.value == pytest.approx(truth, rel=0.1) and estimate.low < estimate.value < estimate.high
    assert margins.direction[np.argmin(scales)] > 0.99
    assert max(margins.departures.values()) < 0.1


def test_the_margins_intervals_cover_the_truth_where_eigenvalues_coincide(monkeypatch):
    monkeypatch.setattr(margins_module, "_RESAMPLES", 100)
    generator, covered = np.random.default_rng(0), []
    for _ in range(100):
        z, a, noise = generator.normal(size=(3, 1000, 2))
        next_z = 0.6 * z + 0.3 * a + 0.55**0.5 * noise  # R is 0.45 I.
        rho, gamma = margins_module.excitation_margin(a), margins_module.representation_margin(np.c_[z, a, next_z], 2)
        covered.append([rho.low <= 1 <= rho.high, gamma.low <= 0.45 - 0.45**2 <= gamma.high])
    assert np.mean(covered, axis=0).min() >= 0.93


@pytest.mark.parametrize(
    "policy",
    [
        lambda z, eta: np.sin(3 * z),
        lambda z, eta: np.sin(20 * z),
        lambda z, eta: 0.5 * np.sign(z),
        lambda z, eta: np.c_[0.01 * eta[:, 0], np.tanh(z[:, 0] * z[:, 1])],
        lambda z, eta: np.c_[eta[:, 0], np.ones(len(z))],
    ],
)
def test_a_deterministic_policy_never_passes_as_well_excited(policy):
    margins = estimate_margins(*simulated(policy))
    assert answer(dataclasses.asdict(margins)).startswith(("No:", "Poorly")) and margins.rho_tr.value < 0.02


@pytest.fixture
def frame():
    return pd.DataFrame(np.random.default_rng(0).normal(size=(300, 6)).round(4), columns=COLUMNS)


def read(text, **names):
    Path("log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return np.hstack(read_transitions("log.csv", **names)[:3])


SAVED = {
    "clean": lambda f: f.to_csv(index=False),
    "with an index": lambda f: f.to_csv(),
    "semicolons and decimal commas": lambda f: f.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": lambda f: f.to_csv(index=False, decimal=","),
    "tabs and CRLF": lambda f: f.to_csv(index=False, sep="\t", lineterminator="\r\n"),
    "CR alone": lambda f: f.to_csv(index=False, lineterminator="\r"),
    "byte-order mark": lambda f: "\ufeff" + f.to_csv(index=False),
    "upper case and spaces": lambda f: f.to_csv(index=False).upper().replace(",", ", "),
    "blank rows": lambda f: "\n" + f.to_csv(index=False).replace("\n", "\n\n  \n,,,,,\n", 3) + "\n\n",
    "title": lambda f: 'Robot log; "day 2", a, x\n\n' + f.to_csv(index=False),
    "numpy's header": lambda f: "# " + f.to_csv(index=False),
    "units": lambda f: f.add_suffix(" (m/s)").to_csv(index=False),
    "trailing delimiters": lambda f: f.to_csv(index=False).replace("\n", ",\n"),
    "shuffled, with notes": lambda f: f[COLUMNS[::-1]].assign(note="1,2").to_csv(index=False),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_csv_as_people_save_it_gives_the_clean_result(how, frame):
    np.testing.assert_array_equal(read(SAVED[how](frame)), frame)


@pytest.mark.parametrize(
    "text, message",
    [
        ("t\nx_0,a_0,next_x_0\n1,2,3\n\n1,,3\n", "row 5, column 'a_0' is missing"),
        ("x_0,a_0,next_x_0\n1,2,3\n1,2\n", "row 3, column 'next_x_0' is missing"),
        ("x_0,a_0,next_x_0\n1,2,3\noops,2,3\n", "row 3, column 'x_0' holds 'oops'"),
        ("x_0,a_0,next_x_0\n1,2,inf\n", "row 2, column 'next_x_0' holds 'inf'"),
        ("x_0;a_0;next_x_0\n1,5;1.234;3\n", "holds '1.234'.* ',' as the decimal mark"),
        ("x_0,a_0,next_x_0\n1,5,2,5,3,5\n", "row 2 has more cells than the header"),
        ("x_0,a_0,next_x_0\n1,2,3\n1,2,3,4\n", "Expected 3 fields in line 3"),
        ("x_0,X_0,a_0,next_x_0\n1,2,3,4\n", "twice"),
        ("x_0,x_2,a_0\n1,2,3\n", "not one numbered series"),
        ("x_0,x_1,a_0,next_x_0\n1,2,3,4\n", "do not match the next states"),
        ("x_0,a_0,next_x_1\n1,2,3\n", "do not match the next states"),
        ("x_0,a_0,next_x_0\n1,2,3\nnan,nan,nan\n", "row 3, column 'x_0' holds 'nan'"),
        ("episode,x_0,a_0\n0,1,2\n1,1,2\n0,1,2\n", "episode '0' comes back in row 4"),
        ("position,force\n1,2\n", "no columns such as x_0. It has position, force"),
        ("x_0,a_0\n1,2\n", "neither next states nor a column 'episode'"),
        ("x_0,a_0,next_x_0\n1,2,3\n".encode("utf-16"), "not UTF-8"),
        ("", "is empty"),
    ],
)
def test_a_bad_csv_gets_a_message_that_names_the_cause(text, message):
    with pytest.raises(jaxsweep.ConfigError, match=message):
        read(text)


def test_parquet_and_npz_equal_csv(frame):
    frame.to_parquet("log.parquet")
    matrices = dict(zip(["x", "a", "next_x"], np.split(frame.to_numpy(), 3, axis=1), strict=True))
    np.savez("log.npz", **matrices)
    pd.DataFrame({name: list(matrix) for name, matrix in matrices.items()}).to_parquet("vectors.parquet")
    for path in ("log.parquet", "log.npz", "vectors.parquet"):
        np.testing.assert_array_equal(np.hstack(read_transitions(path)[:3]), frame)


def test_pickled_arrays_are_refused():
    np.savez("log.npz", x=np.array([{}]))
    with pytest.raises(jaxsweep.ConfigError, match="Cannot read"):
        read_transitions("log.npz")


def test_episodes_never_join_across_their_ends():
    text = "Trial,Angle,Torque\na,1,10\na,2,20\na,3,\nb,5,50\nb,6,\n"
    transitions = read(text, states=["angle"], actions=["torque"], episode="trial")
    assert transitions.tolist() == [[1, 10, 2], [2, 20, 3], [5, 50, 6]]


def test_the_experiment_answers_and_its_seeds_agree():
    pd.DataFrame(np.hstack(simulated(lambda z, eta: eta)), columns=COLUMNS).to_parquet("log.parquet")
    sizes = "model.width=16 model.depth=3 train.steps=800 train.batch=256 train.lr=1e-2"
    assert command(f"+experiment=logged_data data.path=log.parquet scale=smoke {sizes} out=out") == 0
    assert "Yes: both margins are positive" in json.loads(Path("out/summary.json").read_text())["finding"][0]
    results = jaxsweep.load("out")
    means = results.table[["held_out_error", "gamma_rep", "rho_tr"]].mean()
    assert means.tolist() == pytest.approx([0.45, 0.14, 1], rel=0.15)
    assert agreement(results).loc[0, 1] > 0.97
