"""A LeRobot folder, of version 2 or 3: Parquet files under `data`, and their description in `meta/info.json`."""

import dataclasses
import json
from pathlib import Path

from jaxsweep.errors import require
from jaxsweep.studies.logged_data.reading.arrow import open_parquet
from jaxsweep.studies.logged_data.reading.table import Table


def lerobot_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("data/chunk-*/[!.]*.parquet"))


def open_lerobot(folder: Path) -> Table:
    table, described = open_parquet(lerobot_files(folder)), folder / "meta" / "info.json"
    require("episode_index" in table.names, "its Parquet files have no 'episode_index', which LeRobot's have.")
    features = json.loads(described.read_bytes()).get("features", {}) if described.exists() else {}
    parts = {}
    for name, feature in features.items():
        names = feature.get("names")
        if isinstance(names, dict) and len(names) == 1:  # As in {"motors": [...]}.
            (names,) = names.values()
        if isinstance(names, list) and [len(set(map(str, names)))] == feature.get("shape"):
            parts[name] = [f"{name}.{part}" for part in names]
    videos = [name for name in features if name not in (*table.names, *table.others)]
    return dataclasses.replace(table, format="LeRobot", others=[*table.others, *videos], parts=parts)
