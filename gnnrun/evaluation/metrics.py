"""Metrics over weighted examples.

Every weight is 1: `compute_jackknife_intervals` needs the gradients with respect to them. That is
one reason for using torch. The other is that scikit-learn's input checks alone take longer than an
epoch on a small graph.
"""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

MetricTensors = dict[str, Tensor | None]  # None where a metric is undefined

NUM_CALIBRATION_BINS = 10
CHUNK_SIZE = 2**17  # elements of a temporary tensor, so that it stays in the cache


def to_floats(metrics: Mapping[str, Tensor | None]) -> dict[str, float | None]:
    return {name: None if value is None else float(value) for name, value in metrics.items()}


def compute_f1(true_positives: Tensor, predicted: Tensor, actual: Tensor) -> tuple[Tensor, Tensor]:
    """Return micro-F1 and macro-F1 from counts [C], over the classes that are predicted or true."""
    sizes = predicted + actual
    occurs = sizes > 0
    if not occurs.any():
        return 1 + sizes.sum(), 1 + sizes.sum()
    macro_f1 = (2 * true_positives[occurs] / sizes[occurs]).mean()
    return 2 * true_positives.sum() / sizes.sum(), macro_f1


def compute_ranking_metrics(scores: Tensor, y: Tensor, weight: Tensor) -> MetricTensors:
    """Return the mean AUROC and average precision of C binary problems. A tie counts half.

    ``scores`` is [C, K], ``y`` is [C, K] with 0, 1, or NaN for a missing label, and ``weight`` is
    [K]. A problem without both a positive and a negative example is left out.
    """
    defined = ((y > 0).any(1) & (y == 0).any(1)).nonzero()[:, 0]
    if not len(defined):
        return {"auroc": None, "average_precision": None}
    chunks = defined.split(CHUNK_SIZE // len(weight) + 1)
    metrics = torch.cat([_integrate_curves(scores[i], y[i], weight) for i in chunks], dim=1)
    return dict(zip(("auroc", "average_precision"), metrics.mean(1), strict=True))


def _integrate_curves(scores: Tensor, y: Tensor, weight: Tensor) -> Tensor:
    """Return [2, C] each row's AUROC and average precision."""
    order = torch.from_numpy((-scores.detach().numpy()).argsort(1))  # faster than torch's sort
    scores, y, weight = scores.gather(1, order), y.gather(1, order), weight.take(order)
    tie_group = F.pad((scores[:, 1:] != scores[:, :-1]).cumsum(1), (1, 0))
    positives, negatives = (
        torch.zeros_like(weight).scatter_add(1, tie_group, weight * mask)
        for mask in (y > 0, y == 0)
    )
    true_positives, false_positives = positives.cumsum(1), negatives.cumsum(1)
    ordered_pairs = (negatives * (true_positives - positives / 2)).sum(1)
    precision = true_positives / (true_positives + false_positives + 1e-100)
    sums = torch.stack([ordered_pairs / false_positives[:, -1], (positives * precision).sum(1)])
    return sums / true_positives[:, -1]


def compute_calibration_error(probability: Tensor, outcome: Tensor) -> float | None:
    """Return the expected calibration error of ``probability`` [K] for the binary ``outcome``."""
    if not len(probability):
        return None
    bins = (probability * NUM_CALIBRATION_BINS).long().clamp(0, NUM_CALIBRATION_BINS - 1)
    errors = torch.bincount(bins, probability.double() - outcome.double())
    return float(errors.abs().sum() / len(probability))
