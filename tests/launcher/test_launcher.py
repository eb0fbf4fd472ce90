"""`hydra/launcher=jaxsweep` against Hydra's own launcher, on applications that know nothing of jaxsweep."""

import random
import re
import signal
import textwrap
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from helpers import ROOT, finish, start, wait_for

import jaxsweep

CONFIG = """
defaults: [{shape: square}, _self_]
seed: 0
lr: 0.1
alias: ${twice:${lr}}
hydra: {callbacks: {note: {_target_: __main__.Note}}, job: {chdir: true, env_set: {OWN: "job ${hydra:job.num}"}}}
"""
HEADER = """
import json, logging, os, pathlib, sys, time, hydra, jax, jax.numpy as jnp, numpy as np
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from omegaconf import OmegaConf
OmegaConf.register_new_resolver("twice", lambda x: 2 * x)
print("imported")

class Note(Callback):
    def __init__(self):
        self.ended = []
    def on_job_start(self, config, **_):
        self.lr = config.lr
        print("start", config.lr)
    def on_job_end(self, config, job_return, **_):
        self.ended.append((self.lr, job_return.status.name))
        print("end", self.ended)
    def on_multirun_end(self, config, **_):
        print("all", self.ended)

def descend(w, key, lr, log=lambda index, w: None):
    def step(w, index):
        log(index, w)
        return w - lr * (w - 1) + 0.01 * jax.random.normal(jax.random.fold_in(key, index), w.shape), None
    return jax.lax.scan(step, w, jnp.arange(5000))[0]

def now_and_then(callback):
    return lambda index, w: jax.lax.cond(index % 2000 == 0, lambda: callback(index, w[0]), lambda: None)

@hydra.main("conf", "config", version_base="1.3")
def main(cfg):
    key = jax.random.key(cfg.seed)
    w = jax.random.normal(key, (2,))
"""
# Each changes `w` by a long call, or does something with it that only a real job can do.
LONG = {
    "jit": "w = jax.jit(lambda w: descend(w, key, cfg.lr))(w)",
    "vmap": "w = jax.vmap(jax.jit(lambda k: descend(w, k, cfg.alias)))(jax.random.split(key, 2)).mean(0)",
    "scan": "w = descend(w, key, cfg.lr)",
    "pmap": 'w = jax.pmap(lambda w: jax.lax.pmean(descend(w, key, cfg.lr), "i"), "i")(w[None])[0]',
    "again": """
        train = jax.jit(lambda w, key, n: (descend(w, key, cfg.lr), jax.random.split(key)[0], n + 1))
        count = 0
        for _ in range(2):
            w, key, count = train(w, key, count)
            print("evaluated", float(w.sum()), count.weak_type, jax.random.key_data(key))
    """,
    "callback": """
        heard = []
        log = now_and_then(lambda *values: jax.debug.callback(lambda i, x: heard.append((int(i), float(x))), *values))
        w = jax.jit(lambda w: descend(w, key, cfg.lr, log))(w)
        jax.effects_barrier()
        print(heard)
    """,
    "print": """
        w = descend(w, key, cfg.lr, now_and_then(lambda *values: jax.debug.print(f"{cfg.lr} {{}} {{}}", *values)))
        jax.effects_barrier()
    """,
    "io": """
        write = lambda index, x: print(int(index), float(x), file=open("heard.txt", "a"))
        w = descend(w, key, cfg.lr, now_and_then(lambda *values: jax.experimental.io_callback(write, None, *values)))
        jax.effects_barrier()
    """,
}
PYTHON = [
    "np.savetxt('w.txt', hydra.utils.instantiate(cfg.shape)(w)); os.makedirs('checkpoints')",
    "logging.getLogger('app').info('loss %.3f', w.sum()); print(OmegaConf.to_yaml(cfg), file=sys.stderr)",
    "print(HydraConfig.get().job.num, pathlib.Path.cwd().name, os.environ['OWN'], jax.device_count())",
    "w = 2 * w if w[0] > 1 else w + np.random.default_rng(cfg.seed).normal(); os.system('echo from a program')",
]
NUMBER = re.compile(r"-?\d+\.\d+(?:e[-+]?\d+)?")


def write(body, before=""):
    Path("conf/shape").mkdir(parents=True, exist_ok=True)
    Path("conf/config.yaml").write_text(CONFIG)
    Path("conf/shape/square.yaml").write_text("{_target_: jax.numpy.square, _partial_: true}")
    Path("conf/shape/wave.yaml").write_text("{_target_: jax.numpy.sin, _partial_: true}")
    lines = "\n".join(map(textwrap.dedent, [body] if isinstance(body, str) else body))
    Path("app.py").write_text(f"{HEADER}{textwrap.indent(lines, '    ')}\n{before}\nmain()\n")


def launched(overrides, launcher="jaxsweep", out=None):
    return start("app.py", "-m", f"hydra/launcher={launcher}", f"hydra.sweep.dir={out or launcher}", *overrides.split())


def launch(overrides, status=0, **options):
    return finish(launched(overrides, **options), status, timeout=120)


def assert_same_text(ours, theirs):
    """Apart from Hydra's own lines, the times in a log, and rounding."""

    def own(text):
        return re.sub(
            r"^\[[-\d :,]+\]", "", re.sub(r"^.*(\[HYDRA\]|\[jax\._src).*\n", "", text, flags=re.M), flags=re.M
        )

    assert NUMBER.sub("#", own(ours)) == NUMBER.sub("#", own(theirs))
    numbers = (list(map(float, NUMBER.findall(own(text)))) for text in (ours, theirs))
    np.testing.assert_allclose(*numbers, rtol=1e-4, atol=1e-3)


def assert_same_files(ours, theirs):
    def listed(out):
        return sorted(path.relative_to(out) for path in Path(out).glob("[0-9]/**/*") if path.name != "hydra.yaml")

    assert listed(ours) == listed(theirs) != []
    for name in listed(ours):
        if Path(ours, name).is_file():
            assert_same_text(Path(ours, name).read_text(), Path(theirs, name).read_text())


@pytest.mark.parametrize("case", range(3))
def test_a_generated_application_gives_the_same_under_both_launchers_and_from_the_store(case):
    calls = list(LONG.values())[case::3]
    body = [*calls, *PYTHON]
    random.Random(case).shuffle(body)
    write([*body, "return {'loss': float(w.sum()), 'w': w[None]}"], before="TABLE = jnp.arange(3)" * (case == 1))
    overrides = ["lr=0.1,0.2 seed=0,1", "lr=0.1,0.2,0.3,0.4", "shape=square,wave seed=3,4"][case]
    basic = launched(overrides, "basic")
    ours, theirs = launch(overrides), finish(basic)
    assert_same_text(ours, theirs), assert_same_files("jaxsweep", "basic")
    count = 4 * (len(calls) + (LONG["again"] in calls))
    assert re.search(rf"\] [1-9]\d* of {count} long calls were batched", ours.splitlines()[-1])
    assert jaxsweep.load("outputs/store").counts() == {"ok": 4} and jaxsweep.load("jaxsweep").arrays()["w"].shape == (
        1,
        2,
    )

    again = launch(overrides, out="again")
    assert_same_text(again, theirs), assert_same_files("again", "basic")
    assert f"{count} came from the store" in again.splitlines()[-1] and len(jaxsweep.stored("outputs/store")) == 1


def test_jobs_that_raise_die_or_stay_in_python_hold_up_no_other():
    write(
        """
        def check(index, x):
            assert cfg.seed != 2, "from a callback"
        if cfg.seed == 0:
            while not pathlib.Path("../5/done").exists():
                time.sleep(0.1)
        if cfg.seed == 1:
            os.kill(os.getpid(), 9)
        log = now_and_then(lambda *values: jax.debug.callback(check, *values, ordered=cfg.seed == 4))
        w = descend(w, key, cfg.lr, log)
        if cfg.seed == 3:
            raise KeyError("from Python")
        pathlib.Path("done").touch()
        """
    )
    output = launch("seed=0,1,2,3,4,5 ~hydra.callbacks.note", status=1)
    table = pd.read_csv("jaxsweep/runs.csv")
    assert table["status"].tolist() == ["ok", "failed", "failed", "failed", "ok", "ok"]
    causes = ["killed by SIGKILL", "from a callback", "from Python"]
    assert all(cause in said for cause, said in zip(causes, table["exception"][1:4], strict=True))
    assert re.search(r"ran alone because app.py, line \d+, `log = .*`, has an ordered effect", output)


def test_a_team_whose_leader_dies_goes_on_and_an_exit_keeps_its_code():
    write(
        """
        die = lambda index, x: cfg.seed == 0 and os._exit(7)
        w = descend(w, key, cfg.lr, now_and_then(lambda *values: jax.debug.callback(die, *values)))
        if cfg.seed == 3:
            sys.exit(42)
        return w[0]
        """
    )
    launch("seed=0,1,2,3", status=42)
    assert jaxsweep.load("outputs/store").table["status"].tolist() == ["failed", "ok", "ok"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_launcher_leaves_no_process_behind(number):
    write("os.system('touch ../begun; sleep 1000')")
    launcher = launched("seed=0,1,2")
    wait_for("jaxsweep/begun", launcher)
    time.sleep(0.2)
    descendants = psutil.Process(launcher.pid).children(recursive=True)
    launcher.send_signal(number)
    finish(launcher, -number, timeout=20)
    left = psutil.wait_procs(descendants, 5)[1]
    assert len(descendants) >= 3 and all(each.status() == psutil.STATUS_ZOMBIE for each in left)


def test_jobs_keep_to_the_memory_in_waves_and_batches_make_one_report():
    write(["print('process', os.getpid())", LONG["scan"], "return w[0]"])
    output = launch("lr=0.1,0.2,0.3 seed=0,1 hydra.sweeper.max_batch_size=4 hydra.launcher.memory=300MB")
    assert len(set(re.findall(r"process (\d+)", output))) == 1 and jaxsweep.load("jaxsweep").counts() == {"ok": 6}


def test_seeds_by_other_names_a_jobs_own_seeds_and_settings_made_before_jax_is_imported():
    Path("app.py").write_text(
        textwrap.dedent("""
        import os, hydra
        @hydra.main(version_base="1.3")
        def main(cfg):
            os.environ["JAX_ENABLE_X64"] = "1"
            import jax.numpy as jnp
            return {"return": (1 + cfg.tiny * jnp.arange(1, cfg.NUM_SEEDS + 1) - 1) + 0 * cfg.arch.SEED}
        main()
        """)
    )
    launch("+tiny=1e-10,2e-10 +arch.SEED=0,1 +NUM_SEEDS=2 hydra.launcher.goal={return:max}")
    results = jaxsweep.load("jaxsweep")
    assert results.axes == ["tiny"] and results.table["seed"].tolist() == [0, 1, 2, 3] * 2
    np.testing.assert_allclose(results.best("return").table["return"], [2e-10, 4e-10] * 2, 1e-5)


def test_the_example_learns():
    words = ["-m", "hydra/launcher=jaxsweep", "hydra.sweep.dir=out", "lr=1e-4,1e-2", "seed=0,1"]
    finish(start(ROOT / "examples/hydra_app/train.py", *words))
    assert jaxsweep.load("out").best("error").table["error"].mean() < 0.15
