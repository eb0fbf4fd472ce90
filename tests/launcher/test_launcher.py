"""`hydra/launcher=jaxsweep` against Hydra's own launcher, on applications that know nothing of jaxsweep."""

import runpy
import sys
import textwrap
from pathlib import Path

import hydra.core.utils
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, finish, start
from hydra.core.global_hydra import GlobalHydra
from hydra.experimental.callback import Callback
from omegaconf import OmegaConf

import jaxsweep

CONFIG = """
defaults: [{shape: square}, _self_]
seed: 0
lr: 0.1
size: 3
alias: ${lr}
doubled: ${twice:${lr}}
name: plain
folder: ${hydra:runtime.output_dir}
hydra: {callbacks: {note: {_target_: launched.Note}}, job: {chdir: false}}
"""
HEADER = """
import json, logging, pathlib, hydra, jax, jax.numpy as jnp, numpy as np
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf
OmegaConf.register_new_resolver("twice", lambda x: 2 * x, replace=True)
@hydra.main("conf", "config", version_base="1.3")
def main(cfg):
    __import__("launched").calls.append(1)
    noise = jax.random.normal(jax.random.key(cfg.seed), (cfg.size,))
"""


class Launched:
    """Stands in for a module, so that the application and its callback can reach the test."""

    def __init__(self):
        self.calls, self.returns = [], []
        returns = self.returns

        class Note(Callback):
            def on_job_end(self, config, job_return, **_):
                returns.append(job_return)

        self.Note = Note


@pytest.fixture
def launch(monkeypatch):
    monkeypatch.setattr(hydra.core.utils, "configure_log", lambda *_: None)  # It would replace pytest's handlers.

    def launch(body, overrides, launcher="jaxsweep"):
        Path("conf/shape").mkdir(parents=True, exist_ok=True)
        Path("conf/config.yaml").write_text(CONFIG)
        Path("conf/shape/square.yaml").write_text("{_target_: jax.numpy.square, _partial_: true}")
        Path("conf/shape/wave.yaml").write_text("{_target_: jax.numpy.sin, _partial_: true}")
        Path("app.py").write_text(HEADER + textwrap.indent(textwrap.dedent(body), "    ") + "\nmain()\n")
        monkeypatch.setitem(sys.modules, "launched", launched := Launched())
        words = ["-m", f"hydra/launcher={launcher}", f"hydra.sweep.dir={launcher}", *overrides.split()]
        monkeypatch.setattr(sys, "argv", ["app.py", *words])
        GlobalHydra.instance().clear()
        runpy.run_path(str(Path("app.py").absolute()), run_name="__main__")
        return [each.return_value for each in launched.returns], len(launched.calls)

    return launch


GRID = "shape=square,wave lr=0.1,0.2,0.4 seed=0,1,5"


def test_jobs_share_traces_and_give_what_they_give_alone(launch):
    body = """
        print(OmegaConf.to_yaml(cfg))
        loss = hydra.utils.instantiate(cfg.shape)(noise * float(cfg.alias)).sum().block_until_ready()
        logging.info(f"loss {loss:.3f}")
        assert isinstance(1.0, float) and jnp.zeros(1, dtype=float).dtype == jnp.float32
        return {"loss": float(loss), "lr": loss.item() + 1, "noise": noise, "more": {"count": 3}}
    """
    (ours, traces), (theirs, _) = launch(body, GRID), launch(body, GRID, "basic")
    assert len(ours) == 18 and traces == 4  # One for each shape, and a check of each.
    for own, alone in zip(ours, theirs, strict=True):
        assert own.keys() == alone.keys() and type(own["loss"]) is float and own["more"] == {"count": 3}
        np.testing.assert_allclose(
            [own["loss"], own["lr"], *own["noise"]], [alone["loss"], alone["lr"], *alone["noise"]], 1e-5
        )
    table = pd.read_csv("jaxsweep/runs.csv")
    assert list(table)[:5] == ["shape", "lr", "seed", "status", "loss"] and set(table["seed"]) == {0, 1, 5}
    for name in ("config", "overrides", "hydra"):
        own, alone = (OmegaConf.load(f"{launcher}/13/.hydra/{name}.yaml") for launcher in ("jaxsweep", "basic"))
        assert own.hydra.job == alone.hydra.job if name == "hydra" else own == alone
    assert Path("jaxsweep/report.html").exists()

    launch(body, "shape=wave lr=0.4,0.8 seed=5,1")
    assert jaxsweep.load("jaxsweep").computed == 2


@pytest.mark.parametrize(
    "body, overrides",
    [
        ("return noise.sum() * cfg.doubled", "lr=0.1,0.2,0.2"),
        ("return noise.sum() * len(cfg.name)", "lr=0.5,0.125 name=lr${lr}"),
        ("return noise.sum() * (2 if cfg.lr > 0.3 else 1)", "lr=0,0.2,0.4 size=2,3"),
        ("return np.random.default_rng(cfg.seed).normal() * cfg.lr", "lr=0.1,0.2 seed=3,4000000000"),
        ("return noise.sum() + cfg.lr + HydraConfig.get().job.num", "lr=0.1,0.2,0.3"),
        ("return [noise[0] + cfg.lr, noise[1]]", "lr=0.1,0.2 seed=${hydra:job.num}"),
        ("return jnp.array(cfg.get('sizes', [7])).sum() + noise[0]", "+sizes=[1,2],[3]"),
        ("return noise[0] + len(f'{cfg.seed}') + len(str(cfg.lr))", "lr=0.5,0.125 seed=1,100"),
        ("cfg.lr = 0.5 * cfg.lr; return noise[0] + cfg.alias", "lr=0.1,0.2"),
        ("return noise[0] + isinstance(cfg.seed, int) + 2 * (type(cfg.lr) is float)", "lr=0.1,0.2 seed=0,1"),
        ("return jnp.float32((cfg.seed * 1000003 + 17) % 1009) + 1 / (1 - cfg.lr)", "lr=0.9999999,0.5 seed=1,12345"),
        ("return noise[0] + int(cfg.folder[-1])", "seed=0,1,2"),
    ],
    ids=[
        "resolver",
        "text",
        "branch",
        "numpy seed",
        "job number",
        "seed from job",
        "lists",
        "formatting",
        "assignment",
        "types",
        "arithmetic",
        "folder",
    ],
)
def test_what_differs_between_jobs_is_never_shared(launch, body, overrides):
    np.testing.assert_allclose(launch(body, overrides)[0], np.array(launch(body, overrides, "basic")[0]), 1e-5)


def test_each_job_writes_its_own_files(launch):
    launch("pathlib.Path('lr.txt').write_text(f'{cfg.lr}'); return noise.sum()", "lr=0.1,0.2 hydra.job.chdir=true")
    assert [Path(f"jaxsweep/{job}/lr.txt").read_text() for job in (0, 1)] == ["0.1", "0.2"]


@pytest.mark.parametrize(
    "line, remedy",
    [
        ("if noise.sum() > 0: return 1", "jnp.where"),
        ("return np.asarray(noise).sum()", "jax.numpy in place of NumPy"),
        ("return float(f'{noise.sum():.3f}')", "return it in a dict"),
        ("return json.dumps(float(noise.sum()))", "return it in a dict"),
        ("pathlib.Path('loss.txt').write_text(f'{noise.sum():.3f}'); return 1", "Return the result instead"),
    ],
)
def test_what_cannot_be_traced_is_shown_with_its_remedy(launch, capsys, line, remedy):
    with pytest.raises(SystemExit):
        launch(line, GRID)
    message = capsys.readouterr().err
    assert f"app.py, line 10:\n\n    {line}\n" in message and remedy in message and "Traceback" not in message
    assert len(sys.modules["launched"].calls) <= 2


def test_an_error_that_the_application_catches_and_a_returned_time_are_refused_too(launch, capsys):
    guarded = "try:\n    return np.asarray(noise).sum()\nexcept Exception:\n    return 1e9"
    for body, said in {
        guarded: "line 11",
        "return {'y': noise, 't': __import__('time').perf_counter() % 1}": "another 't'",
    }.items():
        with pytest.raises(SystemExit):
            launch(body, "seed=0,1")
        assert said in capsys.readouterr().err


def test_a_job_that_fails_leaves_the_others_in_the_report(launch):
    with pytest.raises(SystemExit):
        launch("return noise.reshape(2, -1).sum()", "size=4,3,2")
    assert pd.read_csv("jaxsweep/runs.csv")["status"].tolist() == ["ok", "failed", "ok"]


def test_batches_of_jobs_make_one_report(launch):
    launch("return noise.sum() * cfg.lr", "lr=0.1,0.2,0.3 seed=0,1 hydra.sweeper.max_batch_size=4")
    assert jaxsweep.load("jaxsweep").counts() == {"ok": 6}


def test_a_structured_config_and_double_precision_set_in_the_function():
    Path("app.py").write_text(
        textwrap.dedent("""
        import dataclasses, hydra, jax, jax.numpy as jnp
        from hydra.core.config_store import ConfigStore
        @dataclasses.dataclass
        class Config:
            tiny: float = 0.0
        ConfigStore.instance().store("config", Config)
        @hydra.main(None, "config", version_base="1.3")
        def main(cfg):
            jax.config.update("jax_enable_x64", True)
            return float((jnp.ones(()) + hydra.utils.OmegaConf.to_object(cfg).tiny) - 1)
        main()
        """).replace("hydra.utils.OmegaConf", "__import__('omegaconf').OmegaConf")
    )
    finish(start("app.py", "-m", "hydra/launcher=jaxsweep", "hydra.sweep.dir=out", "tiny=1e-10,2e-10"))
    np.testing.assert_allclose(pd.read_csv("out/runs.csv")["value"], [1e-10, 2e-10], 1e-5)


def test_the_example_learns():
    words = ["-m", "hydra/launcher=jaxsweep", "hydra.sweep.dir=out", "lr=1e-4,1e-2", "seed=0,1"]
    output = finish(start(ROOT / "examples/hydra_app/train.py", *words))
    assert jaxsweep.load("out").best("error").table["error"].mean() < 0.15 and len(output.splitlines()) < 12
