"""Section S9 of "The Predictive-Causal Gap": one system coordinate driven by N environment modes."""

from jaxsweep.studies.high_dimensional.task import HighDimensional, ManyModes

__all__ = ["HighDimensional", "ManyModes"]
