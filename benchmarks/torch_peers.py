"""The workloads in PyTorch: an eager loop, and all runs batched by `torch.func` under `torch.compile`."""

import math
import time

import torch
import torch.nn.functional as F
from torch.func import grad_and_value, vmap

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def dense(params, x, activation, prefix=""):
    depth = sum(name.startswith(f"{prefix}Dense") for name in params) // 2
    for layer in range(depth):
        x = torch.addmm(params[f"{prefix}Dense_{layer}.bias"], x, params[f"{prefix}Dense_{layer}.kernel"])
        x = activation(x) if layer < depth - 1 else x
    return x


def mlp(params, data, rows):
    x = data[0].reshape(-1, 2)
    if torch.compiler.is_compiling() and len(params) == 5:
        # As elementwise work, the compiler fuses the two thin layers into one pass.
        w, b = params["Dense_0.kernel"], params["Dense_0.bias"]
        y = (F.relu(x[:, :1] * w[0] + x[:, 1:] * w[1] + b) * params["Dense_1.kernel"][:, 0]).sum(1)
        y = y + params["Dense_1.bias"]
    else:
        y = dense(params, x, F.relu)
    y = y.reshape(data[0].shape[:2])
    return torch.mean((y[1:] - params["alpha"] * y[:-1]) ** 2)


def gru(params, data, rows):
    windows = data[0][rows].transpose(0, 1)
    (w_i, b_i), (w_h, b_h), readout = ((params[k][:, :-1], params[k][:, -1]) for k in ("input", "hidden", "readout"))
    h = windows.new_zeros(len(rows), w_h.shape[1])
    if torch.compiler.is_compiling():  # PyTorch's own GRU cannot be batched over its weights.
        for from_input in F.linear(windows[:-1], w_i, b_i):
            (x_r, x_z, x_n), (h_r, h_z, h_n) = from_input.chunk(3, 1), F.linear(h, w_h, b_h).chunk(3, 1)
            z = torch.sigmoid(x_z + h_z)
            h = (1 - z) * torch.tanh(x_n + torch.sigmoid(x_r + h_r) * h_n) + z * h
    else:  # The kernel behind torch.nn.GRU.
        weights = [part.contiguous() for part in (w_i, w_h, b_i, b_h)]
        h = torch.gru(windows[:-1], h[None], weights, True, 1, 0.0, True, False, False)[1][0]
    return torch.mean((F.linear(h, *readout) - windows[-1]) ** 2)


def world(params, data, rows):
    x, a, next_x = (part[rows] for part in data)
    both = dense(params, torch.cat([x, next_x]), F.silu, "encoder.")
    y, next_y = both.chunk(2)
    predicted = dense(params, torch.cat([y, a], 1), F.silu, "predictor.")
    centred, identity = both - both.mean(0), torch.eye(y.shape[1], device=DEVICE)
    whitening = torch.sum((centred.T @ centred / len(both) - identity) ** 2) + torch.sum(both.mean(0) ** 2)
    return torch.mean((predicted - next_y) ** 2) + whitening


def conv(params, data, rows):
    x = data[0][rows].permute(0, 3, 1, 2)
    for layer in (0, 1):
        kernel = params[f"Conv_{layer}.kernel"].permute(3, 2, 0, 1)
        x = F.relu(F.conv2d(x, kernel, params[f"Conv_{layer}.bias"], stride=layer + 1))
    return F.cross_entropy(dense(params, x.mean((2, 3)), None), data[1][rows])


def _rate(step, steps):
    warmup = round(steps / 10)
    return step / warmup if step < warmup else (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2


def _clipped(gradient):
    norm = torch.stack([part.square().sum() for part in gradient.values()]).sum().sqrt()
    return {name: part / norm.clamp(min=1) for name, part in gradient.items()}


def _train(kind, differentiate, validate, params, data, batches):
    optimizer = torch.optim.AdamW(params.values(), 1e-3, weight_decay=1e-5 * (kind == "world"), fused=True)
    losses, least, best = [], torch.inf, {name: weights.detach().clone() for name, weights in params.items()}
    for step, rows in enumerate(batches):
        if kind == "world":
            optimizer.param_groups[0]["lr"] = 1e-3 * _rate(step, len(batches))
        torch.compiler.cudagraph_mark_step_begin()
        losses.append(differentiate(params, data, rows).detach().flatten()[0].clone())
        optimizer.step()
        if kind == "mlp":
            with torch.no_grad():
                score = validate(params, data[1:], rows)
                better, least = score < least, score.clamp(max=least)
                for name, weights in params.items():
                    chosen = better.reshape(better.shape + (1,) * (weights.ndim - better.ndim))
                    best[name] = torch.where(chosen, weights, best[name])
    return torch.stack(losses).tolist()


def measure(peer, kind, stacked):
    torch.backends.cudnn.allow_tf32 = False
    loss, runs = globals()[kind], 1 if peer == "torch_loop" else len(stacked[2])

    def tensor(array):
        made = torch.tensor(array[0] if peer == "torch_loop" else array, device=DEVICE)
        return made if made.is_floating_point() else made.long()

    def eager(params, data, rows):
        for weights in params.values():
            weights.requires_grad_().grad = None
        value = loss(params, data, rows)
        value.backward()
        if kind == "world":
            torch.nn.utils.clip_grad_norm_(params.values(), 1.0, foreach=True)
        return value

    def one_run(params, data, rows):
        gradient, value = grad_and_value(loss)(params, data, rows)
        return _clipped(gradient) if kind == "world" else gradient, value

    mode = "reduce-overhead" if DEVICE == "cuda" else None  # CUDA graphs.
    all_runs, validate = (torch.compile(vmap(f), mode=mode, fullgraph=True) for f in (one_run, loss))

    def batched(params, data, rows):
        gradient, value = all_runs(params, data, rows)
        for name, weights in params.items():
            weights.grad = gradient[name].contiguous()
        return value

    data, batches = [tensor(part) for part in stacked[1]], tensor(stacked[2])
    functions = (eager, loss) if peer == "torch_loop" else (batched, validate)
    batches = batches if peer == "torch_loop" else batches.transpose(0, 1).contiguous()
    times = [time.perf_counter()]
    for updates in (batches[:3], batches):
        losses = _train(kind, *functions, {name: tensor(array) for name, array in stacked[0].items()}, data, updates)
        times.append(time.perf_counter())
    return {"compile": times[1] - times[0], "train": times[2] - times[1], "runs": runs, "losses": losses}
