"""Rejax: PPO on CartPole, rates × entropy bonuses"""

import rejax

GRID = {"lr": [3e-4, 1e-3, 3e-3, 1e-2], "entropy": [0.0, 0.01]}
SIZES = {"small": (GRID | {"steps": [8192]}, 2), "large": (GRID | {"steps": [32768]}, 4)}
STATIC, EXPERT = ("steps",), {"loop": ("steps",)}
TOLERANCE = 0.3  # Rounding sends a policy down another path.


def run(key, lr: float = 1e-3, entropy: float = 0.01, steps: int = 8192):
    sizes = {"total_timesteps": steps, "eval_freq": steps, "num_envs": 16, "num_steps": 64, "num_epochs": 4}
    agent = rejax.PPO.create(env="CartPole-v1", learning_rate=lr, ent_coef=entropy, **sizes)
    _, (_, returns) = agent.train(key)
    return {"y": returns[-1].mean()}
