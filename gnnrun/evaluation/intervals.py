"""95% confidence intervals over a split's examples. They cover no other seed or split."""

import math
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

Z = 1.96


def compute_jackknife_intervals(
    compute_metrics: Callable[[Tensor], Mapping[str, Tensor | None]],
    num_examples: int,
    min_class_size: int,
) -> dict[str, list[float]]:
    """Return [low, high] for each metric that ``compute_metrics`` gives from example weights.

    The norm of a metric's gradient with respect to the [``num_examples``] weights is its standard
    error (the infinitesimal jackknife). That needs no resampling, and so no seed.
    ``min_class_size`` is the number of examples of the rarest class.
    """
    if num_examples < 2:
        return {}
    intervals = {}
    with torch.enable_grad():
        weight = torch.ones(num_examples, dtype=torch.float64, requires_grad=True)
        for name, metric in compute_metrics(weight).items():
            if metric is None:
                continue
            (influence,) = torch.autograd.grad(metric, weight, retain_graph=True)
            value, error = metric.item(), float(influence.nan_to_num().norm())
            if name in ("rmse", "mae"):
                intervals[name] = _compute_log_interval(value, error)
            elif name == "r2":
                intervals[name] = [1 - end for end in _compute_log_interval(1 - value, error)[::-1]]
            else:
                trials = num_examples if name in ("accuracy", "micro_f1") else min_class_size
                intervals[name] = compute_wilson_interval(value, error, trials)
    return intervals


def compute_wilson_interval(proportion: float, error: float, default_trials: int) -> list[float]:
    """Return Wilson's interval, for the trial count at which ``proportion`` has this ``error``.

    A proportion of 0 or 1 has no standard error, and uses ``default_trials``.
    """
    proportion = min(max(proportion, 0.0), 1.0)
    trials = proportion * (1 - proportion) / error**2 if error > 1e-9 else default_trials
    centre = proportion * trials + Z**2 / 2
    margin = Z * math.sqrt(trials * proportion * (1 - proportion) + Z**2 / 4)
    low, high = (centre - margin) / (trials + Z**2), (centre + margin) / (trials + Z**2)
    return [max(min(low, proportion), 0.0), min(max(high, proportion), 1.0)]


def _compute_log_interval(value: float, error: float) -> list[float]:
    """Return an interval that is symmetric on a log scale, and so stays above 0."""
    factor = math.exp(Z * error / value) if value > 0 else 1.0
    return [value / factor, value * factor]
