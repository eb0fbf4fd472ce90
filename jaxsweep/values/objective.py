"""Which way a metric is better. Whatever ranks, tunes or compares runs asks here."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from jaxsweep.errors import require, require_flag
from jaxsweep.values.aims import NORMALIZED, RANGE, Aims

_LOWER = {"loss", "error", "err", "mse", "rmse", "mae", "nll", "risk", "regret", "cost", "perplexity", "residual"}
_LOWER |= {"brier", "divergence", "fid", "kl", "ppl", "wer"}
_HIGHER = {"accuracy", "acc", "return", "reward", "auc", "auroc", "f1", "r2", "success", "elbo", "likelihood"}
_HIGHER |= {"bleu", "iou", "psnr", "recall", "ssim"}
# With one of these words, a name may mean the opposite, as `steps_to_success` and `loss_reduction` do.
_DOUBTFUL = {"neg", "negative", "minus", "inverse", "non", "not", "std", "var", "variance", "gap", "diff", "delta"}
_DOUBTFUL |= {"to", "until", "before", "scale", "weight", "ratio", "drop", "reduction", "decrease", "improvement"}
_DOUBTFUL |= {"gain", "increase", "change", "time", "second"}
_QUALIFIERS = {"train", "val", "valid", "validation", "eval", "test", "mean", "final", "best"}
_VALIDATION = ("val", "valid", "validation")


def words(name: str) -> set[str]:
    """Those of a name, in the singular too."""
    found = set(_split(name))
    return found | {word.removesuffix("s") for word in found}


def _split(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def is_for_validation(metric: str) -> bool:
    return bool(words(metric).intersection(_VALIDATION))


def _named(metric: str) -> str | None:
    """What a name says, if it leaves no doubt.

    >>> list(map(_named, ["val/accuracy", "testLoss", "test_score", "anomaly_score", "neg_reward", "top1"]))
    ['max', 'min', 'max', None, None, None]
    """
    own = words(metric)
    lower, higher = bool(own & _LOWER), bool(own & _HIGHER) or set(_split(metric)) - _QUALIFIERS == {"score"}
    return None if lower == higher or own & _DOUBTFUL else "min" if lower else "max"


class Objective(NamedTuple):
    """`way` is "min", "max", or None if nothing says it. Unless it `is_declared`, it comes from the name."""

    metric: str
    way: str | None
    is_declared: bool

    @classmethod
    def of(cls, about: Mapping[str, Any], metric: str, maximize: bool | None = None) -> "Objective":
        """From what is known `about` a sweep. A metric with a reference gives way to its normalised form."""
        reference = (Aims.read(about).reference or {}).get(raw := metric.removeprefix(NORMALIZED))
        if reference is None:
            return cls.raw(about, metric, maximize)
        own = cls.raw(about, raw)
        needs = (
            f"A reference of 'range' needs to know which way {raw} is better. Pass goal={{{raw!r}: 'max'}} or 'min'."
        )
        require(own.way or reference != RANGE, needs)
        return cls(NORMALIZED + raw, "max", own.is_declared or reference != RANGE)

    @classmethod
    def raw(cls, about: Mapping[str, Any], metric: str, maximize: bool | None = None) -> "Objective":
        """The caller's word comes first, then the sweep's `goal`, its search, its task, and the metric's name."""
        if maximize is not None:
            require_flag(maximize, "maximize")
            return cls(metric, "max" if maximize else "min", True)
        of_task = dict.fromkeys(about.get("minimized", ()), "min") | dict.fromkeys(about.get("maximized", ()), "max")
        declared = (of_task | about.get("searched", {}) | (Aims.read(about).goal or {})).get(metric)
        return cls(metric, declared or _named(metric), declared is not None)

    @property
    def maximize(self) -> bool:
        """Raises if that is not known, as a guess could name the worst run the best."""
        require(
            self.way,
            f"Nothing says whether a higher or a lower {self.metric} is better. Pass maximize=True or maximize=False, "
            f"or give the sweep goal={{{self.metric!r}: 'max'}} or 'min'.",
        )
        return self.way == "max"


def tuning_metric(about: Mapping[str, Any], metric: str, metrics: list[str]) -> str:
    """The one by which settings are chosen before `metric` is reported: the first goal, or a test metric's twin.

    >>> tuning_metric({}, "test/error", ["test/error", "val/error", "val/loss"])
    'val/error'
    """
    goals = [name for name in Aims.read(about).goal or () if name in metrics]
    twins = [[twin if word == "test" else word for word in _split(metric)] for twin in _VALIDATION]
    return next(iter([*goals, *(name for name in metrics if _split(name) in twins), metric]))
