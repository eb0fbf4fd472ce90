"""The time and memory that an audit of a million transitions takes."""

import os
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.process import call, timed

TRANSITIONS = 1_000_000
# The file, the numbers of states and of actions, and the steps in an episode.
LOGS = {
    "D4RL's HDF5": ("log.hdf5", 17, 6, 1000),
    "NPZ": ("log.npz", 17, 6, 1000),
    "CSV": ("log.csv", 17, 6, 1000),
    "LeRobot": ("lerobot", 14, 14, 500),
    "Minari": ("minari", 17, 6, 1000),
    "Minari, short episodes": ("minari", 4, 1, 25),
    "D4RL's HDF5, wide": ("log.hdf5", 111, 8, 1000),
    "Minari, very wide": ("minari", 348, 17, 1000),
}


def _episodes(states, actions, length):
    """Of a nonlinear system under a noisy controller, each with one more state than actions."""
    generator, count = np.random.default_rng(0), TRANSITIONS // length
    shapes = ((states, states), (actions, states), (states, actions))
    drift, effect, gain = (generator.standard_normal(shape, np.float32) / shape[0] ** 0.5 for shape in shapes)
    x, a = np.empty((count, length + 1, states), np.float32), np.empty((count, length, actions), np.float32)
    x[:, 0] = generator.normal(size=(count, states))
    for step in range(length):
        a[:, step] = np.tanh(x[:, step] @ gain) + 0.5 * generator.normal(size=(count, actions))
        moved = 0.7 * x[:, step] + 0.3 * np.tanh(x[:, step] @ drift) + 0.3 * a[:, step] @ effect
        x[:, step + 1] = moved + 0.1 * generator.standard_normal((count, states), np.float32)
    return x, a


def _write_minari(path, x, a):
    import minari
    from gymnasium.spaces import Box
    from minari.data_collector import EpisodeBuffer

    os.environ["MINARI_DATASETS_PATH"] = str(path.parent)
    unused = dict.fromkeys(("rewards", "terminations", "truncations"), np.zeros(a.shape[1], bool))
    episodes = [EpisodeBuffer(observations=seen, actions=done, **unused) for seen, done in zip(x, a, strict=True)]
    spaces = [Box(-np.inf, np.inf, part.shape[2:]) for part in (x, a)]
    minari.create_dataset_from_buffers("log-v0", episodes, observation_space=spaces[0], action_space=spaces[1])
    path.with_name("log-v0").rename(path)


def _write_lerobot(path, x, a):
    import pyarrow as pa
    import pyarrow.parquet as pq

    for number, (seen, done) in enumerate(zip(x, np.concatenate([a, a[:, -1:]], axis=1), strict=True)):
        columns = {"observation.state": list(seen), "action": list(done), "episode_index": [number] * len(seen)}
        folder = path / f"data/chunk-{number // 1000:03}"
        folder.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), folder / f"episode_{number:06}.parquet")


def write(path, states, actions, length):
    import h5py
    import pyarrow as pa
    import pyarrow.csv

    path, (x, a) = Path(path), _episodes(states, actions, length)
    if not path.suffix:
        {"minari": _write_minari, "lerobot": _write_lerobot}[path.name](path, x, a)
        return {}
    parts = {"observations": x[:, :-1], "actions": a, "next_observations": x[:, 1:]}
    arrays = {name: part.reshape(TRANSITIONS, -1) for name, part in parts.items()}
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    elif path.suffix == ".hdf5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    else:
        columns = {f"{name}_{place}": each for name, array in arrays.items() for place, each in enumerate(array.T)}
        pyarrow.csv.write_csv(pa.table(columns), path)
    return {}


def audited(path):
    from jaxsweep.studies.logged_data import audit

    return {"transitions": audit(path).transitions}


def measure():
    rows = []
    for title, (name, states, actions, length) in LOGS.items():
        with tempfile.TemporaryDirectory() as folder:
            path = f"{folder}/{name}"
            call("large_logs.write", path, states, actions, length)
            python, command = call("large_logs.audited", path), timed("-m", "jaxsweep", "audit", path)
        assert python["transitions"] == TRANSITIONS
        sizes = {"title": title, "states": states, "actions": actions, "episodes": TRANSITIONS // length}
        rows.append(sizes | {"python": python, "command": command})
    return rows
