_target_: optax.adam
learning_rate: ${lr}
