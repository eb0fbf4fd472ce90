"""The Hydra launcher. Each job runs once, in a real process, and only its long jitted calls are batched."""
