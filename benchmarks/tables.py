"""Measurements as Markdown tables and one plot. A `*` marks a time that is extrapolated from a sample."""

import re

import numpy as np
from matplotlib import ticker
from scipy import stats

from benchmarks.training import PEERS
from benchmarks.user_sweeps import TUNED_ON, UNSEEN
from jaxsweep.report import style


def table(title, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return f"### {title}\n\n" + "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines) if rows else ""


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}" if value >= 0.1 else f"{value:.2f}"


def _gigabytes(measured):
    return f"{measured['memory'] / 1e9:.1f}"


def update_times(workload):
    """Milliseconds for one update of one run. jaxsweep's include making the data, checkpoints and width trials."""
    seconds = {"jaxsweep": workload["cached"]["compute"] / workload["cached"]["runs"]}
    seconds |= {name: workload[key]["train"] / workload[key]["runs"] for key, name in PEERS.items() if key in workload}
    return {name: 1e3 * value / workload["updates"] for name, value in seconds.items()}


def _by_hand(workload):
    """Seconds that a whole script of the faster JAX peer would take for as many runs."""
    peers, runs = [workload[key] for key in ("jax_loop", "jax_vmap") if key in workload], workload["cold"]["runs"]
    seconds = [peer["start"] + peer["compile"] + peer["train"] * runs / peer["runs"] for peer in peers]
    return workload["setup"] + min(seconds, default=np.nan)


def _bound(by_hand):
    """The most that a sweep should take: 5% and a second more than by hand."""
    return 1.05 * by_hand + 1


def _training(workloads, rate):
    speeds, phases = [], []
    for workload in workloads:
        times, cold, cached = update_times(workload), workload["cold"], workload["cached"]
        ours = times.pop("jaxsweep")
        peers = [
            f"{_number(times[name])} ({times[name] / ours:.1f}×)" if name in times else "–" for name in PEERS.values()
        ]
        speeds.append(
            [workload["title"], f"**{_number(ours)}**", *peers, f"{1e3 * workload['operations'] / ours / rate:.0%}"]
        )
        seconds = [cold["start"], cold["plan"], cold["compile"], cached["compile"], cold["compute"], cold["store"]]
        seconds += [cold["report"], cold["swept"], cached["swept"]]
        phases.append(
            [
                workload["title"],
                cold["runs"],
                *(f"{s:.1f}" for s in seconds),
                f"{_by_hand(workload):.1f}*",
                f"{_bound(_by_hand(workload)):.1f}",
                _gigabytes(cold),
            ]
        )
    header = ["Runs", "Start", "Trace", "Compile", "Compile, cached", "Train", "Store", "Report"]
    header += ["All but report", "The same, cached", "Best JAX by hand", "Bound", "GB"]
    yield table(
        "Milliseconds for one update of one run", ["Workload", "jaxsweep", *PEERS.values(), "Share of limit"], speeds
    )
    yield table("Seconds in each phase", ["Workload", *header], phases)


def _sweeps(title, found):
    def compared(row, peer):
        return f"{row[peer]['wall']:.1f} ({row[peer]['wall'] / row['python']['wall']:.1f}×)"

    def mean(peer):
        return f"{np.exp(np.mean([np.log(row[peer]['wall'] / row['python']['wall']) for row in found])):.2f}×"

    peers = ("plain", "expert", "quicker")
    rows = [
        [row["title"], f"{row['python']['runs']:,}", f"**{row['python']['wall']:.1f}**"]
        + [compared(row, peer) for peer in peers]
        + [f"{row['command']['wall']:.1f}"]
        for row in found
    ]
    rows += [["Geometric mean", "", "", *map(mean, peers), ""]] if found else []
    header = ["Sweep", "Runs", "jaxsweep", "Plain", "Expert", "Expert, quicker compiler", "Command line, with report"]
    return table(title, header, rows)


def _longer(found):
    names = {"fresh": "20,000 steps", "more": "Then 22,000 steps"}
    rows = [
        [names[name], *(f"{run[key]:.1f}" for key in ("wall", "compute")), f"{run['kept'] / 1e3:.0f}"]
        for name, run in found.items()
    ]
    return table(
        "Training 32 runs longer", ["Sweep", "Seconds", "of which computing", "KB of state for each run"], rows
    )


def _growth(found):
    rows = [[name, f"{seconds:.2f}"] for name, seconds in found.items()]
    return table("A full store, and a long search", ["Call", "Seconds"], rows)


def _closed_forms(found):
    rows = [[f"`{line}`", _number(run["wall"]), _gigabytes(run), ""] for line, run in found["commands"].items()]
    rows[1][-1] = f"{_number(found['slsqp'])}* ({found['slsqp'] / found['commands']['high_dimensional']['wall']:.0f}×)"
    rows.insert(
        2, ["its computing alone", _number(found["compute"]), "", f"({found['slsqp'] / found['compute']:.0f}×)"]
    )
    rows.insert(
        2, ["its sweep, with compilation", _number(found["total"]), "", f"({found['slsqp'] / found['total']:.0f}×)"]
    )
    return table("Closed forms", ["Whole command", "Seconds", "GB", "SLSQP from 500 starts"], rows)


def _scaling(found):
    def row(each):
        ours, by_hand, command = each["in_python"], each["by_hand"], each["command"]
        seconds = [by_hand["wall"], _bound(by_hand["wall"]), ours["wall"], ours["total"], command["wall"]]
        return [each["task"], f"{each['runs']:,}", *map(_number, seconds), _gigabytes(by_hand), _gigabytes(ours)]

    header = [
        "Function",
        "Runs",
        "`jit(vmap)` script",
        "Bound",
        "`sweep` script",
        "of which `sweep`",
        "Command, with report",
    ]
    return table("Seconds for a plain function, whole process", [*header, "GB by hand", "GB"], list(map(row, found)))


def _multirun(found):
    rows = [
        ["jaxsweep, with its report", _number(found["jaxsweep"])],
        ["of which composition", _number(found["composition"])],
    ]
    for name in ("basic", "joblib"):
        rows.append([f"Hydra's {name} launcher", f"{_number(found[name])}* ({found[name] / found['jaxsweep']:.0f}×)"])
    return table("A multirun of 2695 jobs", ["Launcher", "Seconds"], rows)


def _launcher(found):
    rows = [
        [f"`{grid}`", *(f"{run[name]:.1f}" for name in ("jaxsweep", "basic")), f"{run['basic'] / run['jaxsweep']:.1f}×"]
        for grid, run in found.items()
    ]
    return table(
        "Seconds for 36 jobs of a Hydra application",
        ["Overrides", "jaxsweep's launcher", "Basic launcher", "Ratio"],
        rows,
    )


def _trackers(found):
    rows = [
        [name, f"{run['wall']:.1f}", f"{run['wall'] / found['none']['wall'] - 1:+.1%}"] for name, run in found.items()
    ]
    return table("Seconds for a tracked sweep", ["Tracker", "Seconds", "Against none"], rows)


def _latency(found):
    return table("Quick commands", ["Command", "Seconds"], [[name, _number(value)] for name, value in found.items()])


def _search(found):
    rows = [
        [name, _number(run["wall"]), f"{run['lr']:.2g}", f"{run['loss']:.3e} ± {run['sem']:.0e}"]
        for name, run in found.items()
    ]
    return table("54 learning rates × 2 seeds of the GRU", ["Search", "Seconds", "Best rate", "Validation MSE"], rows)


def _audits(found):
    def amplification(log):
        return log["counterfactual"] / log["logged"]

    def row(log):
        verdict = [log["coverage"], f"{log['free_share']:.1%}", "yes" if log["hidden_state"] else "no"]
        errors = [f"{log['logged']:.2g}", f"{log['counterfactual']:.2g}", f"{amplification(log):,.1f}×"]
        return [log["task"], log["policy"], *verdict, *errors]

    def summary(coverage):
        ratios = [amplification(log) for log in found if log["coverage"] == coverage]
        return [coverage, len(ratios), *(f"{ratio:,.1f}×" for ratio in np.quantile(ratios, [0, 0.5, 1]))]

    header = ["Task", "Policy", "Coverage", "Free share", "Hidden state", "Error", "Counterfactual", "Amplification"]
    rank = stats.spearmanr([log["free_share"] for log in found], list(map(amplification, found))).statistic
    verdicts = list(map(summary, sorted({log["coverage"] for log in found}, key=["good", "poor", "none"].index)))
    sections = [
        table("Amplification for each verdict", ["Coverage", "Logs", "Least", "Median", "Most"], verdicts),
        f"The rank correlation of the free share with the amplification is {rank:.2f}.\n",
        table("Verdicts and errors of each log", header, list(map(row, found))),
    ]
    return "\n".join(sections)


def _large_logs(found):
    def row(log):
        runs = [log["python"], log["command"]]
        sizes = [f"{log['states']} + {log['actions']}", f"{log['episodes']:,}"]
        return [log["title"], *sizes, *(f"{run['wall']:.1f}" for run in runs), max(map(_gigabytes, runs), key=float)]

    header = ["Log", "States + actions", "Episodes", "Python", "Command line", "GB"]
    return table("Seconds to audit a million transitions", header, list(map(row, found)))


def _papers(found):
    rows = [
        [f"`{name}`", f"{part['runs']:,}", *(f"{part[key]:.0f}" for key in ("compile", "compute", "total"))]
        for name, part in sorted(found["parts"].items(), key=lambda item: item[1]["total"])
    ]
    rows.append([f"The whole command, with reports, in {_gigabytes(found)} GB", "", "", "", f"{found['wall']:.0f}"])
    rows.append(["`linear_gaussian` again, from the store, with its report", 0, "", "", f"{found['again']:.1f}"])
    header = ["Experiment", "Runs computed", "Compile", "Train", "Total"]
    return table(f"Seconds for `+experiment=papers scale={found['scale']}`", header, rows)


def markdown(results, workloads):
    hardware = results["hardware"]
    sections = [
        f"{hardware['device']}, {hardware['cores']} core(s), jax {hardware['jax']}. "
        f"The limit, a large float32 matrix product, runs at {hardware['rate'] / 1e9:,.0f} GFLOP/s.\n",
        _sweeps("Seconds for users' sweeps", [row for name in TUNED_ON for row in results.get(name, ())]),
        _sweeps("Seconds for sweeps written after tuning", [row for name in UNSEEN for row in results.get(name, ())]),
        *_training(workloads, hardware["rate"]),
    ]
    for part in (
        _longer,
        _growth,
        _papers,
        _closed_forms,
        _scaling,
        _multirun,
        _launcher,
        _trackers,
        _search,
        _latency,
        _audits,
        _large_logs,
    ):
        if part.__name__[1:] in results:
            sections.append(part(results[part.__name__[1:]]))
    return "\n".join(filter(None, sections))


def plot(sweeps):
    peers = {"plain": "plain script", "expert": "expert's script", "quicker": "the same, with the quicker compiler"}
    labels = [f"{re.split('[:,×]', row['title'])[0].strip()}, {row['size']}" for row in sweeps]
    with style.applied():
        figure, (axes,) = style.panels(size=(7.5, 1.2 + 0.24 * len(sweeps)))
        for series, (peer, name) in enumerate(peers.items()):
            ratios = [row[peer]["wall"] / row["python"]["wall"] for row in sweeps]
            axes.plot(ratios, np.arange(len(sweeps)), style.MARKERS[series], label=name)
        axes.axvline(1, color="black", linewidth=1, label="jaxsweep")
        axes.set_yticks(range(len(sweeps)), labels)
        axes.set(xlabel="time of the whole process, as a multiple of jaxsweep's", ylim=(len(sweeps) - 0.5, -0.5))
        style.log_scale(axes, "x")
        axes.xaxis.set_major_locator(ticker.FixedLocator([0.5, 1, 2, 5, 10]))
        style.legend(figure, 4)
        return style.render(figure)["png"]
