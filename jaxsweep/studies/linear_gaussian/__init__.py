"""The neural sweep of "The Predictive-Causal Gap": an MLP encoder trained to predict its own output."""

from jaxsweep.studies.linear_gaussian.task import LinearGaussian, Model, Training

__all__ = ["LinearGaussian", "Model", "Training"]
