_target_: optax.sgd
learning_rate: ${lr}
momentum: 0.9
