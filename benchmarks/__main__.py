"""The benchmarks: `python -m benchmarks [PART ...]`. A part that is measured again replaces its old figures."""

import argparse
import functools
import json
import subprocess
import sys
from pathlib import Path

from benchmarks import (
    audits,
    closed_forms,
    engine,
    growth,
    large_logs,
    launcher,
    longer,
    search,
    tables,
    trackers,
    training,
    user_sweeps,
)
from benchmarks.process import ROOT, call

WORKLOADS = ("mlp", "gru", "world", "mlp_deep", "mlp_wide", "gru_other", "world_8", "conv")
SWEEPS = (*user_sweeps.TUNED_ON, *user_sweeps.UNSEEN)

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("parts", nargs="*", help="a sweep, a workload, h100, or another part; a wrong name lists them")
parser.add_argument("--peers", default=",".join(training.PEERS), help="the peers of the training workloads")
parser.add_argument("--rounds", type=int, default=1, help="repeat the workloads and scaling, and keep the medians")
parser.add_argument("--out", type=Path, default=ROOT / "outputs/benchmarks", help="where the results go")
parser.add_argument("--tables-only", action="store_true", help="measure nothing, and write the tables and plot")
given = parser.parse_args()
if given.rounds < 1:
    parser.error("--rounds must be at least 1.")
if "h100" in given.parts:  # It measures nothing, and must set JAX up itself.
    if len(given.parts) > 1:
        parser.error("h100 gives estimates. Run it by itself.")
    sys.exit(subprocess.run([sys.executable, "-m", "benchmarks.h100"], cwd=ROOT).returncode)

out = given.out.absolute()
out.mkdir(parents=True, exist_ok=True)
saved = out / "results.json"
results = json.loads(saved.read_text()) if saved.exists() else {}
if not given.tables_only:
    hardware, earlier = call("training.peak"), results.get("hardware")
    if earlier and earlier["device"] != hardware["device"]:
        parser.error(f"{saved} was measured on {earlier['device']}. Choose another --out.")
    results["hardware"] = hardware
    on_cpu = results["hardware"]["device"].endswith("(CPU)")
    parts = {
        name: functools.partial(training.measure, name, given.peers.split(","), given.rounds) for name in WORKLOADS
    }
    parts |= {name: functools.partial(user_sweeps.measure, name, given.rounds) for name in SWEEPS}
    parts |= {
        "longer": longer.measure,
        "growth": growth.measure,
        "closed_forms": functools.partial(closed_forms.measure, large=on_cpu),
        "scaling": functools.partial(engine.scaling, given.rounds),
        "multirun": engine.multirun,
        "launcher": launcher.measure,
        "trackers": trackers.measure,
        "latency": engine.latency,
        "search": search.measure,
        "audits": audits.measure,
        "large_logs": large_logs.measure,
        "papers": functools.partial(engine.papers, "laptop" if on_cpu else "paper", ROOT / "outputs/papers/benchmark"),
    }
    for name in set(given.parts) - set(parts):
        parser.error(f"Unknown part '{name}'. Valid: {', '.join(parts)}.")
    for name in given.parts or parts:
        print(f"Measuring {name}", flush=True)
        results[name] = parts[name]()
        saved.write_text(json.dumps(results, indent=1))

workloads = [results[name] for name in WORKLOADS if name in results]
(out / "tables.md").write_text(text := tables.markdown(results, workloads))
if sweeps := [row for name in SWEEPS for row in results.get(name, ())]:
    (out / "speed.png").write_bytes(tables.plot(sweeps))
print(text)
