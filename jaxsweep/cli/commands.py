"""`report`, `store` and `audit`: the commands that run no sweep."""

import argparse
import json
import os
import pkgutil
import textwrap
from pathlib import Path

from jaxsweep.cli import terminal
from jaxsweep.errors import ConfigError, require


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m jaxsweep")
    commands = parser.add_subparsers(dest="command", required=True)
    report = commands.add_parser("report", help="rebuild a report")
    report.add_argument("folder", type=Path, help="an output folder, or a store")
    report.add_argument("--name", help="the sweep to report from a store")
    report.add_argument(
        "--version", type=int, nargs="+", help="its version, or several to compare (default: the latest)"
    )
    report.add_argument("--over", nargs="+", help="the axes that are repeats, such as folds")
    report.add_argument("--min", metavar="METRIC", help="the metric to lead with, if lower is better")
    report.add_argument("--max", metavar="METRIC", help="the same, if higher is better")
    report.add_argument("--out", type=Path, help="where to write (default: the output folder itself)")
    report.add_argument("--study", help="the import path of your own jaxsweep.Study")

    actions = commands.add_parser("store", help="manage a store").add_subparsers(dest="action", required=True)
    listing = actions.add_parser("list", help="each sweep's versions and runs")
    merge = actions.add_parser("merge", help="copy in what another store has")
    merge.add_argument("source", type=Path)
    remove = actions.add_parser("remove", help="delete a sweep, except the runs that others use")
    remove.add_argument("name")
    remove.add_argument("--version", type=int, help="only this version")
    for action in (listing, merge, remove):
        action.add_argument("--store", type=Path, default=Path("outputs/store"))

    audit = commands.add_parser("audit", help="say what can be learned from a log of transitions")
    audit.add_argument("path", type=Path, help="a CSV, Parquet, NPZ or HDF5 file, or a Minari or LeRobot folder")
    audit.add_argument("--states", type=_names, help="a prefix, or columns with commas between them")
    audit.add_argument("--actions", type=_names, help="likewise")
    audit.add_argument("--next-states", type=_names, help="likewise, or false to take each from the following row")
    audit.add_argument("--episode", type=_names, help="the column that tells episodes apart, or false for one episode")
    audit.add_argument("--ends", type=_names, help="the columns that are true in an episode's last row")
    audit.add_argument("--discrete", action=argparse.BooleanOptionalAction, help="whether the actions are choices")
    audit.add_argument("--json", action="store_true", help="print the findings as JSON")
    return parser


def _names(text: str) -> str | list[str] | bool:
    if text.casefold() == "false":
        return False
    return [name.strip() for name in text.split(",") if name.strip()] if "," in text else text


def run(arguments: list[str]) -> int:
    given = _parser().parse_args(arguments)
    if given.command == "report":
        _report(given)
        return 0
    if given.command == "audit":
        _audit(given)
        return 0

    from jaxsweep.store import manage

    if given.action == "list":
        stored = manage.stored(given.store)
        print(stored.to_string(index=False) if len(stored) else f"{given.store} holds no sweeps.")
    elif given.action == "merge":
        print(f"Copied {manage.merge(given.store, given.source):,} file(s) into {given.store}.")
    else:
        freed = manage.remove(given.store, given.name, given.version)
        what = given.name if given.version is None else f"version {given.version} of {given.name}"
        print(f"Removed {what}, and freed {freed:,} bytes." if freed else f"Nothing is left of {what}.")
    return 0


def _audit(given: argparse.Namespace) -> None:
    os.environ.setdefault("JAX_PLATFORMS", "cpu")  # Its networks are too small to gain from an accelerator.

    from jaxsweep.studies.logged_data import audit

    found = audit(given.path, given.states, given.actions, given.next_states, given.episode, given.ends, given.discrete)
    if given.json:
        with_nulls = json.loads(json.dumps(found.to_dict()), parse_constant=lambda name: None)  # JSON has no NaN.
        print(json.dumps(with_nulls, indent=1))
    else:
        print("\n\n".join(textwrap.fill(text, 100, break_long_words=False) for text in found.paragraphs().values()))


def _report(given: argparse.Namespace) -> None:
    os.environ["JAX_PLATFORMS"] = "cpu"  # A study's figures may evaluate a closed form.

    from jaxsweep.read.loading import load
    from jaxsweep.report import folder, page
    from jaxsweep.store import snapshot, sweeps, versions

    try:
        study = pkgutil.resolve_name(given.study) if given.study else None
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"--study: cannot import '{given.study}': {error}.") from error
    source = given.folder.expanduser()
    parts = [part for part in sorted(source.glob("*")) if snapshot.exists(part) and not part.is_symlink()]
    if (source / "index.html").exists() and parts:
        out = given.out or source
        summaries = {part.name: load(part)._write_report(out / part.name, study) for part in parts}
        folder.write(out, {"index.html": page.index("Experiments", summaries)})
        print(f"Index: {out / 'index.html'}")
        return
    out = given.out or source
    if not snapshot.exists(source):
        require((source / sweeps.MARKER).exists(), f"{source} is neither an output folder nor a store.")
        names = versions.names(source)
        require(given.name or len(names) < 2, f"Choose a sweep with --name: {', '.join(names)}.")
        require(given.out, "Say where the report of a store should go, with --out FOLDER.")
    version = given.version[0] if given.version and len(given.version) == 1 else given.version
    goal = {metric: way for way in ("min", "max") if (metric := getattr(given, way))}
    results = load(source, given.name, version).declare(given.over, goal or None)
    terminal.findings(results._write_report(out, study), out)
