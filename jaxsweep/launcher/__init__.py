"""The Hydra launcher, which computes the jobs of an existing application as one sweep."""
