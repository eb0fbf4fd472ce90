"""Small tasks, and ways to run them in other processes."""

import dataclasses
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest

import jaxsweep
from jaxsweep.cli.main import dispatch

ROOT = Path(__file__).parents[1]


def line(key, slope: float = 1.0, points: int = 3):
    draws = jax.random.normal(key, (points,))
    return {"y": slope * draws.sum(), "draws": draws}


def configurable(key, lr: float = 0.1, wd: float = 0.0, width: int = 1, hidden: tuple = (8,), tag: str = "a"):
    return {"loss": lr + wd + width + sum(hidden) + len(tag)}


@dataclasses.dataclass(frozen=True)
class Descent(jaxsweep.Task):
    """Noisy gradient descent on a regression. Each step's key matters, so a repeated or lost step shows."""

    lr: float = 0.1
    steps: int = 30
    size: int = 4
    noise: float = 0.01

    def data(self, key, shared):
        x = jax.random.normal(key, (16, self.size))
        return x, x.sum(1)

    def init(self, key, data):
        return jnp.zeros(self.size)

    def loss(self, w, data):
        return jnp.mean((data[0] @ w - data[1]) ** 2)

    def step(self, key, w, data):
        w = w - self.lr * jax.grad(self.loss)(w, data) + self.noise * jax.random.normal(key, w.shape)
        return w, {"loss": self.loss(w, data)}

    def evaluate(self, key, w, data):
        return {"loss": self.loss(w, data), "params": {"w": w}}


@dataclasses.dataclass(frozen=True)
class Walk(jaxsweep.Task):
    """A random walk that takes real time, and never forgets a step."""

    scale: float = 1.0
    steps: int = 100
    size: int = 20_000

    def init(self, key, data):
        return jnp.zeros(())

    def step(self, key, position, data):
        return position + self.scale * jax.random.normal(key, (self.size,)).max(), {"position": position}

    def evaluate(self, key, position, data):
        return {"position": position}


def plain_loop(task, seed, shared=None):
    """What the engine must reproduce: the results, and each step's metrics and state."""
    keys = jaxsweep.streams(seed)
    data = task.data(keys[0], shared)
    state, history = task.init(keys[1], data), []
    step = jax.jit(lambda key, state: task.step(key, state, data))
    for index in range(task.steps):
        state, metrics = step(jax.random.fold_in(keys[2], index), state)
        history.append((metrics, state))
    return task.evaluate(keys[3], state, data), history


def interrupt():
    raise KeyboardInterrupt


def start(*arguments, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests"), "PYTHONUNBUFFERED": "1"} | options.pop("env", {})
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def finish(process, status=0, timeout=240):
    try:
        output, _ = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def python(code, status=0, timeout=240, **options):
    return finish(start("-c", textwrap.dedent(code), **options), status, timeout)


def wait_for(pattern, process, timeout=120):
    deadline = time.monotonic() + timeout
    while not list(Path().glob(pattern)):
        if process.poll() is not None or time.monotonic() > deadline:
            process.kill()
            pytest.fail(f"{pattern} never appeared:\n{process.communicate()[0]}")
        time.sleep(0.02)


def command(line):
    """The command line, within this process."""
    return dispatch(line.split())


def write_experiment(name, text):
    path = Path("configs/experiment", f"{name}.yaml")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text), encoding="utf-8")
