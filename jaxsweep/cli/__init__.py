"""`python -m jaxsweep`. Nothing here imports JAX until an experiment is about to run."""
