import json
from pathlib import Path

import h5py
import minari
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import jaxsweep
from jaxsweep.studies.logged_data import read_transitions
from jaxsweep.studies.logged_data.actions import Actions

COLUMNS = ["x_0", "x_1", "a_0", "a_1", "next_x_0", "next_x_1"]
LENGTHS = (4, 2, 1, 5, 3, 3, 2, 4, 2, 3, 2, 6)  # More than ten, so that an alphabetical order would show.


@pytest.fixture
def frame():
    return pd.DataFrame(np.random.default_rng(0).normal(size=(300, 6)).round(4), columns=COLUMNS)


def joined(log):
    return np.c_[log.x, log.a, log.next_x]


def read(text, **names):
    Path("log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return joined(read_transitions("log.csv", **names))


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
    "spaces in names": lambda f: f.rename(columns=lambda name: name.replace("_", " ").title()).to_csv(index=False),
    "no separators": lambda f: f.rename(columns=lambda name: name.replace("_", "")).to_csv(index=False),
    "next at the end": lambda f: f.set_axis([*COLUMNS[:4], "x_0_next", "x_1_next"], axis=1).to_csv(index=False),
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
        ("position,force\n1,2\n", "no columns such as x_0, .* It has position, force"),
        ("x_0,a_0\n1,2\n", "neither next states nor a column such as 'episode'"),
        ("episode,obs,action,next_state\n0,1,2,3\n", "'next_state' may hold next states"),
        ("obs,state,action,done\n1,2,3,0\n", "obs or state could be the states"),
        ("obs,action,done\n1,2,0\n1,2,maybe\n", "row 3, column 'done' holds 'maybe'"),
        ("obs,action,done\n1,2,0\n1,2,\n", "row 3, column 'done' is missing"),
        ("step,obs,action,done\n0,1,2,0\n1,1,2,0\n0,1,2,0\n", "'step' goes back in row 4"),
        ("time,obs,action,done\n0,1,2,0\n1,,,\n2,1,2,0\n", "row 3, column 'obs' is missing"),
        ("obs,action,done\n1,2,0\n1,left,0\n1,2,1\n", "row 3, column 'action' holds 'left'"),
        ("step,obs,action,done\n0,1,2,0\n0,1,2,0\n1,1,2,0\n1,1,2,0\n", "several environments took turns"),
        ("x,y,action,done\n1,2,3,0\n", "one coordinate beside 'y'"),
        ("x_0,a_0,next_x_0\n", "has no rows"),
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
        np.testing.assert_array_equal(joined(read_transitions(path)), frame)


def test_pickled_arrays_are_refused():
    np.savez("log.npz", x=np.array([{}]), a=[0], next_x=[0])
    with pytest.raises(jaxsweep.ConfigError, match="Cannot read"):
        read_transitions("log.npz")


def test_episodes_never_join_across_their_ends():
    text = "Trial,Angle,Torque\na,1,10\na,2,20\na,3,\nb,5,50\nb,6,\n"
    transitions = read(text, states=["angle"], actions=["torque"], episode="trial")
    assert transitions.tolist() == [[1, 10, 2], [2, 20, 3], [5, 50, 6]]


@pytest.mark.parametrize("summary", ["sum", "mean"])
def test_a_row_of_totals_is_refused(summary, frame):
    frame.loc["All"] = frame.agg(summary).round(3)
    with pytest.raises(jaxsweep.ConfigError, match=r"row 302 holds the (totals|means)"):
        read(frame.to_csv())


def test_a_system_at_rest_is_not_taken_for_a_row_of_means():
    values = 5 + np.zeros((5000, 3))
    values[0] = 6
    assert len(read(pd.DataFrame(values, columns=["x", "a", "next_x"]).to_csv())) == 5000


def test_no_transition_spans_a_lost_step():
    text = "episode,step,obs,action\n" + "".join(f"0,{step},{step},0\n" for step in (0, 1, 2, 4, 5))
    assert read(text)[:, 0].tolist() == [0, 1, 4]


@pytest.fixture
def episodes():
    """Each has one more state than it has actions."""
    generator = np.random.default_rng(0)
    return [
        (generator.normal(size=(n + 1, 3)).astype("f4"), generator.normal(size=(n, 2)).astype("f4")) for n in LENGTHS
    ]


def by_loop(episodes, with_last):
    return [[*x[t], *a[t], *x[t + 1]] for x, a in episodes for t in range(len(a) if with_last else len(a) - 1)]


def flat(episodes):
    is_last = np.concatenate([np.arange(len(a)) == len(a) - 1 for _, a in episodes])
    is_odd = np.repeat(np.arange(len(episodes)) % 2 == 1, LENGTHS)
    return {
        "observations": np.concatenate([x[:-1] for x, _ in episodes]),
        "actions": np.concatenate([a for _, a in episodes]),
        "terminals": is_last & is_odd,
        "timeouts": (is_last & ~is_odd).astype("f4")[:, None],
    }


@pytest.mark.parametrize("has_next", [False, True])
@pytest.mark.parametrize("form", ["hdf5", "npz", "dict"])
def test_d4rl_needs_no_settings_and_other_fields_are_not_read(form, has_next, episodes):
    source = flat(episodes) | {"infos/goal": np.full(3, np.nan), "metadata/policy": np.zeros((2, 5, 5))}
    if has_next:
        source["next_observations"] = np.concatenate([x[1:] for x, _ in episodes])
    if form == "hdf5":
        with h5py.File("log.hdf5", "w") as file:
            file.update(source | {"metadata/algorithm": "SAC"})
    elif form == "npz":
        np.savez("log.npz", **source, pickled=np.array([{}]))
    log = read_transitions(source if form == "dict" else f"log.{form}")
    assert joined(log).tolist() == by_loop(episodes, has_next)
    assert {"infos/goal", "metadata/policy"} <= set(log.columns["unread"])
    linked = np.flatnonzero(log.previous >= 0)
    assert len(linked) == sum(max(n - 2 + has_next, 0) for n in LENGTHS)
    np.testing.assert_array_equal(log.next_x[log.previous[linked]], log.x[linked])


def test_shuffled_transitions_find_the_ones_before_them(episodes):
    rows = np.random.default_rng(0).permutation(by_loop(episodes, True))
    log = read_transitions(dict(zip(["obs", "act", "next_obs"], np.split(rows, [3, 5], axis=1), strict=True)))
    linked = np.flatnonzero(log.previous >= 0)
    assert len(linked) == sum(LENGTHS) - len(LENGTHS)
    np.testing.assert_array_equal(log.next_x[log.previous[linked]], log.x[linked])


def test_states_and_next_states_that_were_rounded_differently_are_still_linked(episodes):
    x, a, next_x = np.split(np.array(by_loop(episodes, True)), [3, 5], axis=1)
    log = read_transitions({"x": x.round(4), "a": a, "next_x": next_x})
    assert np.sum(log.previous >= 0) == sum(LENGTHS) - len(LENGTHS)


def test_states_may_be_a_dict_or_share_a_prefix():
    steps, rest = np.arange(3), {"action": np.zeros(3), "done": np.zeros(3)}
    nested = read_transitions({"obs": {"place": steps, "next_waypoint": -steps}} | rest)
    named = read_transitions({"arm_x": steps, "arm_v": -steps} | rest, states="arm")
    assert nested.x.tolist() == named.x.tolist() == [[0, 0], [1, -1]]


@pytest.mark.parametrize(
    "arrays, settings, message",
    [
        ({"obs1": np.eye(3), "obs2": np.eye(3)}, {}, "or a state and the next"),
        ({"obs": np.zeros((3, 4, 1))}, {}, "of one environment"),
        ({"obs": np.eye(3), "next_obs": np.eye(3)}, {"episode": "trial"}, "column in the setting 'episode'"),
    ],
)
def test_arrays_that_could_be_misread_are_refused(arrays, settings, message):
    with pytest.raises(jaxsweep.ConfigError, match=message):
        read_transitions(arrays | {"act": np.zeros(3), "done": np.zeros(3)}, **settings)


def test_a_list_picks_entries_of_a_matrix(episodes):
    log = read_transitions(flat(episodes), states=["observations_2", "observations_0"], actions=["actions"])
    np.testing.assert_array_equal(log.next_x, np.array(by_loop(episodes, False))[:, [7, 5]])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("storage", ["hdf5", "arrow", "parquet"])
def test_what_minari_wrote_is_read(storage, episodes, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path.cwd()))
    seen = {"arm": spaces.Box(-9, 9, (3,)), "camera": spaces.Box(0, 255, (32, 32, 3), np.uint8)}
    buffers = [
        EpisodeBuffer(
            observations={"arm": x, "camera": np.zeros((len(x), 32, 32, 3), np.uint8)},
            actions=(a, (a[:, 0] > 0).astype(int)),
            **{name: [False] * len(a) for name in ("rewards", "terminations", "truncations")},
        )
        for x, a in episodes
    ]
    minari.create_dataset_from_buffers(
        "made/up-v0",
        buffers,
        observation_space=spaces.Dict(seen),
        action_space=spaces.Tuple([spaces.Box(-9, 9, (2,)), spaces.Discrete(3)]),
        data_format=storage,
    )
    log = read_transitions("made/up-v0")
    assert np.c_[log.x, log.a[:, :2], log.next_x].tolist() == by_loop(episodes, True)
    np.testing.assert_array_equal(log.a[:, 2], log.a[:, 0] > 0)
    assert "observations/camera" in log.columns["unread"]
    assert len(Actions.of(log).controls[2].choices) == 3  # One of them is never taken.


@pytest.mark.parametrize("version", [2, 3])
def test_lerobot_needs_no_settings_and_names_its_joints(version, episodes):
    tables = [
        pa.table(
            {
                "observation.state": list(x[:-1, :2]),
                "observation.environment_state": list(x[:-1, 2:]),
                "observation.image": [{"bytes": b"", "path": ""}] * len(a),
                "action": pa.FixedSizeListArray.from_arrays(a.ravel(), 2),
                "episode_index": [number] * len(a),
                "frame_index": range(len(a)),
                "next.reward": np.zeros(len(a)),
            }
        )
        for number, (x, a) in enumerate(episodes)
    ]
    files = {f"episode_{number:06}": table for number, table in enumerate(tables)}
    for folder in ("robot/data/chunk-000", "robot/meta"):
        Path(folder).mkdir(parents=True)
    for name, table in files.items() if version == 2 else [("file-000", pa.concat_tables(tables))]:
        pq.write_table(table, f"robot/data/chunk-000/{name}.parquet")
    joints = {"motors": ["hip", "knee"]} if version == 2 else ["hip", "knee"]
    features = {"action": {"shape": [2], "names": joints}, "observation.images.top": {"dtype": "video"}}
    Path("robot/meta/info.json").write_text(json.dumps({"features": features}))
    log = read_transitions("robot")
    assert joined(log).tolist() == by_loop(episodes, False)
    assert log.columns["actions"] == ["action.hip", "action.knee"]
    np.testing.assert_array_equal(read_transitions("robot", actions="action.knee").a, log.a[:, 1:])
    assert log.columns["unread"] == ["next.reward", "observation.image", "observation.images.top"]


@pytest.mark.parametrize(
    "name, message",
    [
        ("absent.csv", "no such file"),
        ("folder", "neither Minari's"),
        ("text.hdf5", "Cannot read"),
        ("text.npz", "Cannot read"),
        ("text.parquet", "Cannot read"),
        ("text.xlsx", "must end in"),
        ("pixels.npz", r"has shape \(9, 4, 4\)"),
        ("pixels.h5", "cannot be read as a vector for each step: observations"),
        ("uneven.npz", "must have one length"),
    ],
)
def test_other_bad_files_get_a_message(name, message):
    Path("folder").mkdir()
    for suffix in ("hdf5", "npz", "parquet", "xlsx"):
        Path(f"text.{suffix}").write_text("no log")
    arrays = {"observations": np.zeros((9, 4, 4)), "actions": np.zeros(9), "done": np.zeros(9)}
    np.savez("pixels.npz", **arrays)
    np.savez("uneven.npz", **arrays | {"observations": np.zeros(10)})
    with h5py.File("pixels.h5", "w") as file:
        file.update(arrays)
    with pytest.raises(jaxsweep.ConfigError, match=message):
        read_transitions(name)


def test_numbers_words_and_one_hot_columns_are_the_same_choice():
    generator = np.random.default_rng(0)
    x, choice = generator.normal(size=300), np.r_[0, 1, 2, generator.integers(3, size=297)]
    forms = [choice, 0.5 * choice - 7, np.array(["left", "Stay", "right"])[choice], 3 * np.eye(3)[choice] - 1]
    for a in forms:
        (control,) = Actions.of(read_transitions({"x": x, "a": a, "next_x": x})).controls
        np.testing.assert_array_equal(control.values, choice)
    mixed = np.c_[x, np.eye(3)[choice], np.eye(2)[choice % 2], x > 0]
    log = read_transitions({"x": x, "a": mixed, "next_x": x})
    assert [len(control.choices) for control in Actions.of(log).controls] == [0, 3, 2, 2]
    assert not any(control.choices for control in Actions.of(log, discrete=False).controls)


def test_a_word_is_one_choice_however_it_is_typed():
    words = ["arrêt", "turn left", "Arre\u0302t", "Turn  left.", "\uff54urn left", " ARRÊT"]
    log = read_transitions({"x": np.arange(6), "a": words, "next_x": np.arange(6)})
    assert log.a[:, 0].tolist() == [0, 1, 0, 1, 1, 0]
