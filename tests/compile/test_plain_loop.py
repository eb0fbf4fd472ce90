"""Generated tasks, each swept and held equal to a plain loop that gets real Python values, one run at a time."""

import copy
import dataclasses
import enum
import functools
import itertools
import math
import numbers
import random
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax.training.train_state import TrainState

import jaxsweep


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


class Pair(NamedTuple):
    w: Any
    count: Any


class Kind(NamedTuple):
    """A kind of field: its annotation, some values, and a number that a run gets out of it."""

    hint: Any
    values: list
    read: Any


def halvings(x):
    """A loop that ends only in the lanes that take its branch."""
    loop = lambda: jax.lax.while_loop(lambda y: (y > 0.01) | (y < 0), lambda y: y - 0.5 * jnp.abs(y), x)  # noqa: E731
    return jax.lax.cond(x > 0, loop, lambda: x)


def caught(x):
    try:
        return 2.0 if x > 0.3 else 1.0
    except Exception:
        return 1.0


FIELDS = {
    "typed": Kind(Any, [None, 0.25, 0.5], lambda x: x if isinstance(x, float) else 1),
    "window": Kind(float, [0.0, 0.5, 1.0], lambda x: 3 if isinstance(x, numbers.Real) and 0 < x < 1 else 1),
    "exact_type": Kind(float, [0.0, 0.5, 0.75], lambda x: 3 if type(x) is float and x > 0.6 else 1),
    "is_array": Kind(float, [0.25, 0.5, 1.0], lambda x: 1 if isinstance(x, jax.Array) or x > 0.3 else 3),
    "text": Kind(float, [0.5, 0.125], lambda x: len(f"{x}") + len("%s" % x) + len(str([x]))),  # noqa: UP031
    "count": Kind(float, [0.01, 0.03, 0.1], lambda x: jnp.ceil(0.3 / x) / 30),
    "decay": Kind(float, [0.999999, 0.9999999, 0.5], lambda x: jnp.minimum(1e6 * (1 - x), 2) + (x > 0.6) - x % 0.3),
    "numpy": Kind(float, [0.999999, 0.5], lambda x: jnp.minimum(1e6 * (np.ones(2) - np.sqrt(1.0) * x), 2).sum()),
    "bound": Kind(float, [0.5, math.inf], lambda x: jnp.clip(2.0, -x, x)),
    "caught": Kind(float, [0.25, 0.5], caught),
    "popped": Kind(dict, [{"a": 0.5, "b": [1]}, {"a": 1.5, "b": []}], lambda x: x.pop("a", 9) + len(x["b"])),
    "appended": Kind(list, [[1], [2, 3]], lambda x: x.append(1) or sum(x) / 8),
    "rate": Kind(float, [0.1, 0.25, 0.5], lambda x: x),
    "start": Kind(float, [-1.0, 0.5, 2.0], halvings),
    "size": Kind(int, [1, 3], lambda n: jnp.arange(n).sum() / 4),
    "fold": Kind(int, [1, 2, 5], lambda n: jax.lax.fori_loop(0, 2, lambda i, x: x + (i < n) / n, 0.0)),
    "mask": Kind(int, [0, 1], lambda n: jnp.dot(np.arange(3) == n, jnp.array([0.5, 1, 2]))),
    "index": Kind(jaxsweep.Batched[int], [0, 2], lambda n: jnp.array([0.5, 1, 2])[n]),
    "tested": Kind(float, [0.0, 0.25, 0.5], lambda x: math.exp(x) if x else 2),
    "settings": Kind(dict, [{"a": 0.5}, {"a": 1.5}], lambda x: x["a"]),
    "cut": Kind(jaxsweep.Static[float], [0.5, 1.5], int),
    "weight": Kind(jaxsweep.Weight, [0.0, 0.5], lambda x: 1 if jaxsweep.is_zero(x) else x),
    "mode": Kind(jaxsweep.Batched[Literal["a", "b"]], ["a", "b"], lambda x: jaxsweep.select(x, {"a": 0.5, "b": -1.0})),
    "colour": Kind(jaxsweep.Batched[Colour], list(Colour), lambda x: jnp.where(x == Colour.RED, 0.25, 0.75)),
    "flag": Kind(bool, [True, False], lambda x: 0.5 if x else 0.125),
    "vector": Kind(jax.Array, [np.array([0.5, 1.0]), np.array([1.0, 0.25])], lambda x: x[0] - x[1]),
    "rows": Kind(jax.Array, [np.array([0, 2]), np.array([1, 1])], lambda x: jnp.array([0.5, 1, 2])[x].prod()),
    "hidden": Kind(tuple, [(1,), (2, 3)], lambda x: len(x) / 2),
    "act": Kind(Any, [jnp.sin, lambda x: x / 2], lambda f: f(0.5)),
}
# For each kind of state: how to make it from weights and a rate, to read the weights, and to move them.
STATES = {
    "array": (lambda w, lr: w, lambda s: s, lambda s, d: s - d),
    "bfloat16": (lambda w, lr: w.astype(jnp.bfloat16), lambda s: s, lambda s, d: s - d.astype(s.dtype)),
    "dict": (
        lambda w, lr: {"w": w, "total": 0, "least": jnp.inf},
        lambda s: s["w"] + s["total"],
        lambda s, d: {"least": jnp.minimum(s["least"], d.sum()), "total": s["total"] + d[0], "w": s["w"] - d},
    ),
    "named": (lambda w, lr: Pair(w, jnp.int32(0)), lambda s: s.w * s.count, lambda s, d: Pair(s.w - d, s.count + 1)),
    "keyed": (
        lambda w, lr: (w, jax.random.key(3)),
        lambda s: s[0] + jax.random.uniform(s[1]),
        lambda s, d: [s[0] - d, jax.random.split(s[1])[0]],
    ),
    "closure": (
        lambda w, lr: TrainState.create(apply_fn=lambda w: lr * w, params={"w": w}, tx=optax.sgd(lr, 0.5)),
        lambda s: s.apply_fn(s.params["w"]),
        lambda s, d: s.apply_gradients(grads={"w": d}),
    ),
}
GENERATORS = ["threefry2x32", "rbg", "unsafe_rbg"]
CASES = len(FIELDS) + len(STATES)


def generated_task(names, state, has_steps):
    make, read, move = STATES[state]

    class Generated(jaxsweep.Task):
        @functools.cached_property
        def scale(self):
            return 1 + sum(FIELDS[name].read(getattr(self, name)) for name in names) / 4

        def data(self, key, shared):
            return shared + 0 * self.scale, jax.random.normal(key, (3,))

        def init(self, key, data):
            return make(jax.random.normal(key, (3,)) + data[0], self.lr)

        def step(self, key, state, data):
            state = move(state, self.lr * self.scale * (data[1] + jax.random.uniform(key, (3,))))
            return state, {"first": read(state)[0]}

        def evaluate(self, key, state, data):
            return {"y": self.scale * jax.random.normal(key) + data[1][0], "params": self.lr * read(state)}

    if not has_steps:
        Generated.step = jaxsweep.Task.step
    fields = [("lr", float), ("steps", int), *((name, FIELDS[name].hint) for name in names)]
    return dataclasses.make_dataclass("Generated", fields, bases=(Generated,), frozen=True)


def alone(task, values, seeds, shared):
    """Each seed's results and curve. The fields are what the user wrote, and not arguments of `jax.jit`."""

    @jax.jit
    def run(keys):
        one, curve = task(**copy.deepcopy(values)), []
        data = one.data(keys[0], shared)
        state = one.init(keys[1], data)
        for index in range(one.steps if task.step is not jaxsweep.Task.step else 0):
            state, metrics = one.step(jax.random.fold_in(keys[2], index), state, data)
            curve.append(metrics["first"])
        return one.evaluate(keys[3], state, data), curve

    return [run(jaxsweep.streams(seed)) for seed in seeds]


@pytest.mark.filterwarnings("ignore:.*never reads steps")
@pytest.mark.parametrize("case", range(CASES))
def test_a_generated_sweep_equals_a_plain_loop(case):
    draw = random.Random(case)
    names = list(dict.fromkeys([list(FIELDS)[case % len(FIELDS)], draw.choice(list(FIELDS))]))
    state = list(STATES)[(case + case // len(FIELDS)) % len(STATES)]
    task = generated_task(names, state, has_steps=draw.random() < 0.8)
    grid = {"lr": draw.choice([[0.3], [0.1, 0.2, 0.4]]), "steps": draw.choice([[3], [3], [2, 4]])}
    grid |= {names[0]: FIELDS[names[0]].values} | {name: [draw.choice(FIELDS[name].values)] for name in names[1:]}
    seeds, shared = draw.sample(range(2**32), draw.randint(2, 3)), np.arange(3, dtype=np.float32)
    options = {"devices": draw.choice([1, 2, 4]), "chunk_size": draw.choice([None, 1, 3, 8, 16])}

    with jax.default_prng_impl(draw.choice(GENERATORS)):
        if draw.random() < 0.3:  # Some of the runs go on from a stored state.
            jaxsweep.sweep(task, grid | {"steps": 1}, seeds[:-1], data=shared, store="store", **options)
        results = jaxsweep.sweep(task, grid, seeds, data=shared, store="store", **options)
        points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
        expected = [run for values in points for run in alone(task, values, seeds, shared)]

    assert results.counts() == {"ok": len(expected)}
    close = {"rtol": 0.02, "atol": 0.02} if state == "bfloat16" else {"rtol": 1e-4, "atol": 1e-5}
    found = zip(results.table["y"], results.each("params"), results.series(), expected, strict=True)
    for y, params, curves, (returned, curve) in found:
        assert params.dtype == returned["params"].dtype
        np.testing.assert_allclose(y, returned["y"], rtol=1e-4, atol=1e-5)
        np.testing.assert_allclose(params.astype(float), np.asarray(returned["params"], float), **close)
        np.testing.assert_allclose(curves.get("first", []), np.array(curve, float), **close)
