"""What counts as a change of a task's code."""

import argparse
import textwrap

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from flax import nnx
from omegaconf import OmegaConf
from scipy import sparse

from jaxsweep.values.fingerprints import of_task


def code(source, edit):
    namespace = {"__name__": "script", **{m.__name__: m for m in (argparse, jax, optax)}}
    namespace |= {"np": np, "pd": pd, "nnx": nnx, "OmegaConf": OmegaConf, "sparse": sparse}
    exec(textwrap.dedent(source).replace("EDIT", str(edit)), namespace)
    return of_task(namespace["run"], [])


@pytest.mark.parametrize(
    "source",
    [
        "class Net:\n  @classmethod\n  def size(cls): return EDIT\nrun = lambda: Net.size()",
        "f = jax.custom_vjp(lambda x: x)\nf.defvjp(lambda x: (x, x), lambda x, g: (EDIT * g,))\nrun = lambda: f(1)",
        "f = jax.jit(lambda x: EDIT * x)\nrun = lambda: f(1)",
        "layer = nnx.Linear(2, 2, rngs=nnx.Rngs(EDIT))\nrun = lambda: layer(1)",
        "opt = optax.MultiSteps(optax.sgd(EDIT), 1)\nrun = lambda: opt.init(1)",
        "matrix = EDIT * sparse.eye(2).tocsr()\nrun = lambda: matrix.toarray()",
        "frame = pd.DataFrame({'cEDIT': [1]})\nrun = lambda: frame.sum()",
        "args = argparse.Namespace(scale=EDIT)\nhelper = lambda a: a.scale\nrun = lambda: helper(args)",
        "cfg = OmegaConf.create({'opt': {'lr': EDIT}, 'rest': ['???']})\nrun = lambda: cfg.opt.lr",
    ],
)
def test_an_edit_that_a_run_may_read_is_a_change(source):
    assert code(source, 1) == code(source, 1) != code(source, 2)


@pytest.mark.parametrize(
    "source",
    [
        "args = argparse.Namespace(scale=1, width=EDIT)\nrun = lambda: args.scale + 1",
        "def main(cfg): return lambda: cfg['opt']['lr'] + 1\nrun = main({'opt': {'lr': 1}, 'width': EDIT})",
        "log = [0] * EDIT\nrun = lambda: log.append(1)",
        "def run(width=EDIT):\n  'Edit EDIT.'\n  return width",
        "cfg = OmegaConf.create({'rest': ['???']})\nunread = EDIT\nrun = lambda: print(cfg)",
    ],
)
def test_an_edit_that_it_cannot_read_is_none(source):
    assert code(source, 1) == code(source, 2)
