"""The nonlinear experiment of "The Predictive-Causal Gap": a GRU that predicts a driven Duffing oscillator."""

from jaxsweep.studies.duffing_gru.system import Duffing, duffing_drift
from jaxsweep.studies.duffing_gru.task import DuffingGRU, Model, Training

__all__ = ["Duffing", "DuffingGRU", "Model", "Training", "duffing_drift"]
