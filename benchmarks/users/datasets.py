"""Made-up data that several sweeps share."""

import numpy as np


def classes(rows=2000, features=32, count=4):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(rows, features)).astype(np.float32)
    scores = np.tanh(x @ generator.normal(size=(features, 16))) @ generator.normal(size=(16, count))
    return {"x": x, "y": scores.argmax(1).astype(np.int32)}
