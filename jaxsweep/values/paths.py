"""Naming the arrays of a tree, and the names that jaxsweep keeps for itself."""

import numpy as np

TreePath = tuple[str | int, ...]
Arrays = dict[TreePath, np.ndarray]

STATE = "_state"
"""Where a pruned run or a checkpoint keeps the state that it goes on from."""

CURVE_STEPS = "_steps"
"""Where, under `curves`, a metric that has a value only now and then keeps the steps of its points."""
