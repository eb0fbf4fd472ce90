"""Logs of Gymnasium's tasks, each step with what a uniformly random action would have led to."""

import gymnasium
import numpy as np


def _swing_up(x):
    angle, speed = np.arctan2(x[1], x[0]), x[2]
    energy = speed**2 / 30 + x[0] - 1
    return [-10 * angle - 2 * speed if x[0] > 0.85 else -2 * speed * energy]


def _network(inputs, outputs):
    """A fixed random network, in place of a trained controller."""
    generator = np.random.default_rng(0)
    first, second = generator.normal(size=(inputs, 32)) / inputs**0.5, generator.normal(size=(32, outputs)) / 4
    return lambda x: np.tanh(np.tanh(x @ first) @ second)


CLASSIC = {
    "Pendulum-v1": _swing_up,
    "CartPole-v1": lambda x: int(x @ [0.1, 0.3, 3, 1] > 0),
    "Acrobot-v1": lambda x: 2 * int(x[5] - x[4] > 0),
    "MountainCar-v0": lambda x: 2 * int(x[1] > 0),
    "MountainCarContinuous-v0": lambda x: [np.tanh(100 * x[1] + 0.1)],
}
CONTROLLERS = CLASSIC | {
    "Hopper-v5": _network(11, 3),
    "HalfCheetah-v5": _network(17, 6),
    "Walker2d-v5": _network(17, 6),
}
# The share of random choices, or the noise's standard deviation as a share of an amount's limit.
POLICIES = {"random": None, "noisy": 0.4, "faintly noisy": 0.05, "deterministic": 0.0}


def _act(space, controller, noise, x):
    if noise is None:
        return space.sample()
    if isinstance(space, gymnasium.spaces.Discrete):
        return space.sample() if space.np_random.random() < noise else controller(x)
    intended = np.clip(controller(x), space.low, space.high)
    noisy = intended + noise * space.high * space.np_random.normal(size=space.shape)
    return np.clip(noisy, space.low, space.high).astype(space.dtype)


def _what_if(task, twin, action):
    twin.reset()
    if hasattr(task, "set_state"):
        twin.set_state(task.data.qpos, task.data.qvel)
    else:
        twin.state = task.state
    return twin.step(action)[0]


def collect(name, policy, steps, seed=0):
    """Arrays with D4RL's names, and `other_actions` and `other_outcomes`."""
    task, twin = gymnasium.make(name, max_episode_steps=200), gymnasium.make(name).unwrapped
    task.action_space.seed(seed)
    x, rows = task.reset(seed=seed)[0], []
    for _ in range(steps):
        action, other = _act(task.action_space, CONTROLLERS[name], POLICIES[policy], x), task.action_space.sample()
        outcome = _what_if(task.unwrapped, twin, other)
        next_x, _, terminated, truncated, _ = task.step(action)
        rows.append((x, action, next_x, terminated, truncated, other, outcome))
        x = task.reset()[0] if terminated or truncated else next_x
    names = ("observations", "actions", "next_observations", "terminals", "timeouts", "other_actions", "other_outcomes")
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))
