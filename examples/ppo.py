"""A whole PPO training loop on a cart-pole, as one plain function. Run it with `python examples/ppo.py`."""

import jax
import jax.numpy as jnp
import optax

import jaxsweep
from jaxsweep.nn import MLP

ENVIRONMENTS, HORIZON, TIME_LIMIT = 16, 64, 200


def reset(key):
    return jax.random.uniform(key, (ENVIRONMENTS, 4), minval=-0.05, maxval=0.05)


def cart_pole(state, action):
    """The dynamics of Barto, Sutton and Anderson (1983). Also returns whether the pole or the cart is out."""
    _, velocity, angle, spin = state.T
    push = (20.0 * action - 10 + 0.05 * spin**2 * jnp.sin(angle)) / 1.1
    turning = (9.8 * jnp.sin(angle) - jnp.cos(angle) * push) / (2 / 3 - 0.05 * jnp.cos(angle) ** 2 / 1.1)
    state = state + 0.02 * jnp.stack([velocity, push - 0.05 * turning * jnp.cos(angle) / 1.1, spin, turning], 1)
    return state, (jnp.abs(state[:, 0]) > 2.4) | (jnp.abs(state[:, 2]) > 0.21)


def ppo(key, lr: float = 3e-3, clip: float = 0.2, discount: float = 0.99, trace: float = 0.95, updates: int = 60):
    actor, critic = MLP(32, 3, 2, jnp.tanh), MLP(32, 3, 1, jnp.tanh)
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(lr))

    def log_probability(params, states, actions):
        return -optax.softmax_cross_entropy_with_integer_labels(actor.apply(params["actor"], states), actions)

    def value(params, states):
        return critic.apply(params["critic"], states)[..., 0] / (1 - discount)

    def loss(params, states, actions, before, advantages, targets):
        ratio = jnp.exp(log_probability(params, states, actions) - before)
        gain = jnp.minimum(ratio * advantages, ratio.clip(1 - clip, 1 + clip) * advantages)
        return jnp.mean(((value(params, states) - targets) * (1 - discount)) ** 2 - gain)

    def update(carry, key):
        params, optimizer_state, episodes = carry

        def act(episodes, key):
            (state, age), keys = episodes, jax.random.split(key)
            action = jax.random.categorical(keys[0], actor.apply(params["actor"], state))
            following, fell = cart_pole(state, action)
            done = fell | (age + 1 == TIME_LIMIT)
            surprise = 1 + discount * ~fell * value(params, following) - value(params, state)
            episodes = jnp.where(done[:, None], reset(keys[1]), following), jnp.where(done, 0, age + 1)
            return episodes, (state, action, surprise, done, age + 1)

        def accumulate(later, step):
            return (step[0] + discount * trace * ~step[1] * later,) * 2

        episodes, (states, actions, surprises, done, returns) = jax.lax.scan(
            act, episodes, jax.random.split(key, HORIZON)
        )
        _, advantages = jax.lax.scan(accumulate, jnp.zeros(ENVIRONMENTS), (surprises, done), reverse=True)
        standard = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        batch = (
            states,
            actions,
            log_probability(params, states, actions),
            standard,
            advantages + value(params, states),
        )

        def epoch(_, learner):
            changes, optimizer_state = optimizer.update(jax.grad(loss)(learner[0], *batch), learner[1])
            return optax.apply_updates(learner[0], changes), optimizer_state

        learner = jax.lax.fori_loop(0, 4, epoch, (params, optimizer_state))
        return (*learner, episodes), returns.mean(where=done)

    keys = jax.random.split(key, 4)
    params = {"actor": actor.init(keys[0], jnp.zeros(4)), "critic": critic.init(keys[1], jnp.zeros(4))}
    first = (params, optimizer.init(params), (reset(keys[2]), jnp.zeros(ENVIRONMENTS, int)))
    (params, *_), returns = jax.lax.scan(update, first, jax.random.split(keys[3], updates))
    return {"final_return": jnp.nanmean(returns[-10:]), "curves": {"return": returns}, "params": params}


results = jaxsweep.sweep(ppo, {"lr": [1e-4, 1e-3, 1e-2], "clip": [0.1, 0.3]}, seeds=5, store="outputs/store")
print(results.ranking("final_return", maximize=True))
print(results.report("outputs/ppo"))
