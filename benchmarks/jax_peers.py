"""The workloads in hand-written JAX: a scan for each run, or `vmap` of it, with a device for each core."""

import os
import time

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec


def dense(params, x, activation, prefix=""):
    depth = sum(name.startswith(f"{prefix}Dense") for name in params) // 2
    for layer in range(depth):
        x = x @ params[f"{prefix}Dense_{layer}.kernel"] + params[f"{prefix}Dense_{layer}.bias"]
        x = activation(x) if layer < depth - 1 else x
    return x


def mlp(params, data, rows):
    y = dense(params, data[0].reshape(-1, 2), jax.nn.relu).reshape(data[0].shape[:2])
    return jnp.mean((y[1:] - params["alpha"] * y[:-1]) ** 2)


def gru(params, data, rows):
    windows = data[0][rows].swapaxes(0, 1)

    def affine(name, x):
        return x @ params[name][:, :-1].T + params[name][:, -1]

    def cell(h, from_input):
        (x_r, x_z, x_n), (h_r, h_z, h_n) = jnp.split(from_input, 3, 1), jnp.split(affine("hidden", h), 3, 1)
        z = jax.nn.sigmoid(x_z + h_z)
        return (1 - z) * jnp.tanh(x_n + jax.nn.sigmoid(x_r + h_r) * h_n) + z * h, None

    first = jnp.zeros((len(rows), params["hidden"].shape[1] - 1))
    h, _ = jax.lax.scan(cell, first, affine("input", windows[:-1]), unroll=jax.default_backend() != "cpu")
    return jnp.mean((affine("readout", h) - windows[-1]) ** 2)


def world(params, data, rows):
    x, a, next_x = (part[rows] for part in data)
    both = dense(params, jnp.concatenate([x, next_x]), jax.nn.silu, "encoder.")
    y, next_y = jnp.split(both, 2)
    predicted = dense(params, jnp.concatenate([y, a], 1), jax.nn.silu, "predictor.")
    whitening = jnp.sum((jnp.cov(both.T, bias=True) - jnp.eye(y.shape[1])) ** 2) + jnp.sum(both.mean(0) ** 2)
    return jnp.mean((predicted - next_y) ** 2) + whitening


def conv(params, data, rows):
    x = data[0][rows]
    for layer in (0, 1):
        kernel, layout = params[f"Conv_{layer}.kernel"], ("NHWC", "HWIO", "NHWC")
        x = jax.lax.conv_general_dilated(x, kernel, (layer + 1,) * 2, "VALID", dimension_numbers=layout)
        x = jax.nn.relu(x + params[f"Conv_{layer}.bias"])
    return optax.softmax_cross_entropy_with_integer_labels(dense(params, x.mean((1, 2)), None), data[1][rows]).mean()


def train(kind, params, data, batches):
    """One run. Returns its weights, and the loss of each update."""
    loss, optimizer = globals()[kind], optax.adam(1e-3)
    if kind == "world":
        schedule = optax.warmup_cosine_decay_schedule(0, 1e-3, round(len(batches) / 10), len(batches))
        optimizer = optax.chain(optax.clip_by_global_norm(1), optax.adamw(schedule, weight_decay=1e-5))

    def update(carry, rows):
        params, state, best = carry
        value, gradient = jax.value_and_grad(loss)(params, data, rows)
        updates, state = optimizer.update(gradient, state, params)
        params = optax.apply_updates(params, updates)
        if kind == "mlp":
            score = loss(params, data[1:], rows)
            best = jax.tree.map(lambda new, old: jnp.where(score < best[0], new, old), (score, params), best)
        return (params, state, best), value

    best = (jnp.float32(jnp.inf), params) if kind == "mlp" else None
    return jax.lax.scan(update, (params, optimizer.init(params), best), batches)


def _through_jaxsweep(kind, stacked):
    """The same plain layers as a function for jaxsweep, which shows what the engine gains without `jaxsweep.nn`."""
    import jaxsweep

    def run(key, data, row: jaxsweep.Batched[int]):
        return {"losses": train(kind, *jax.tree.map(lambda leaf: leaf[row], data))[1]}

    results = jaxsweep.sweep(run, {"row": range(len(stacked[2]))}, data=stacked, progress=False)
    seconds = {"compile": results.seconds["compile"], "train": results.seconds["compute"]}
    return seconds | {"runs": len(results), "losses": results.arrays(0)["losses"].tolist()}


def measure(peer, kind, stacked):
    """`stacked` is (params, data, batches) with a first axis of runs."""
    jax.config.update("jax_default_matmul_precision", "highest")
    jax.config.update("jax_num_cpu_devices", len(os.sched_getaffinity(0)))
    if peer == "jax_engine":
        return _through_jaxsweep(kind, stacked)
    began, each = time.perf_counter(), PartitionSpec("run")
    devices = jax.devices()[: np.gcd(jax.device_count(), len(stacked[2]))]
    mesh, runs = Mesh(np.array(devices), ("run",)), len(stacked[2]) if peer == "jax_vmap" else len(devices)
    stacked = jax.device_put(jax.tree.map(lambda leaf: leaf[:runs], stacked), NamedSharding(mesh, each))

    def on_device(*own):
        if peer == "jax_vmap":
            return jax.vmap(lambda *run: train(kind, *run))(*own)
        return jax.lax.map(lambda run: train(kind, *run), own)

    sharded = jax.shard_map(on_device, mesh=mesh, in_specs=each, out_specs=each, check_vma=False)
    compiled = jax.jit(sharded).lower(*stacked).compile()
    compiled_at = time.perf_counter()
    losses = jax.block_until_ready(compiled(*stacked))[1]
    seconds = {"compile": compiled_at - began, "train": time.perf_counter() - compiled_at}
    return seconds | {"runs": runs, "losses": losses[0].tolist()}
