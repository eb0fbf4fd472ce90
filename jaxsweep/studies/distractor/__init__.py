"""The two papers joined: when does exploration close the predictive-causal gap?"""

from jaxsweep.studies.distractor.system import Distractor, predictable_share

__all__ = ["Distractor", "predictable_share"]
