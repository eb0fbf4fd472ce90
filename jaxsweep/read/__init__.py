"""Stored runs as results. It needs no JAX, and knows nothing of searches or experiments."""
