"""Any number of labels for each example. ``y`` is [K, C], with NaN for a missing label.

A missing label counts in neither the loss nor the metrics.
"""

from itertools import compress
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gnnrun.evaluation import calibration
from gnnrun.evaluation.metrics import (
    MetricTensors,
    compute_calibration_error,
    compute_ranking_metrics,
    to_floats,
)
from gnnrun.tasks.objectives.base import (
    ClassificationObjective,
    ThresholdTarget,
    average_losses,
    make_unit_weights,
)


class MultilabelObjective(ClassificationObjective):
    """Predicts each label whose probability is above its threshold.

    The labels share the threshold with the best micro-F1. An underpredicted label gets a lower one.
    """

    dummy_name = "the commonest labels"
    has_threshold = True

    @property
    def metrics(self) -> tuple[str, ...]:
        return "micro_f1", "macro_f1", "auroc"

    def count_labels(self, y: Tensor) -> Tensor:
        return torch.stack([(y > 0).sum(0), (y == 0).sum(0)])

    def compute_loss(self, logits: Tensor, y: Tensor, smoothing: float = 0.0) -> Tensor:
        target = (y * (1 - smoothing) + smoothing / 2 if smoothing else y).nan_to_num()
        losses = F.binary_cross_entropy_with_logits(logits, target, reduction="none")
        return average_losses(losses, ~y.isnan())

    def predict(self, logits: Tensor) -> Tensor:
        return self.apply_calibration(logits) > self._get_thresholds()

    def predict_proba(self, logits: Tensor) -> Tensor:
        return self.apply_calibration(logits).sigmoid()

    def _get_thresholds(self) -> Tensor:
        """Return [C] the thresholds; infinite for a label that is constant in training."""
        if self.target is None:
            return self.threshold.cpu()
        has_positive, has_negative = self.counts.cpu() > 0
        thresholds = self.threshold.cpu().masked_fill(has_positive & ~has_negative, -torch.inf)
        return thresholds.masked_fill(has_negative & ~has_positive, torch.inf)

    def format_predictions(self, logits: Tensor) -> list[str]:
        return ["|".join(compress(self.names, mask)) for mask in self.predict(logits).tolist()]

    def _fit_buffers(self, logits: np.ndarray, y: np.ndarray, target: ThresholdTarget) -> None:
        logits, y, thresholds = logits.T.copy(), y.T.astype(float, "C"), np.zeros(self.width)
        is_known = ~np.isnan(y)
        is_fitted = is_known.sum(1) >= calibration.MIN_EXAMPLES
        if is_fitted.any():
            scale, shift = np.ones(self.width), np.zeros(self.width)
            scale[is_fitted], shift[is_fitted] = calibration.fit_platt(
                logits[is_fitted], y[is_fitted]
            )
            self.scale[:], self.shift[:] = torch.from_numpy(scale), torch.from_numpy(shift)
            logits = logits * scale[:, None] + shift[:, None]
            pooled = logits[is_known][None], y[is_known][None]
            thresholds[is_fitted] = shared = calibration.select_f1_threshold(*pooled, macro=False)
            counts = ((logits > shared) & is_known).sum(1), (y > 0).sum(1)
            is_rare = is_fitted & calibration.is_underpredicted(*counts)
            separate = calibration.select_f1_threshold(logits[is_rare], y[is_rare])
            thresholds[is_rare] = np.minimum(separate, shared)
        thresholds = target.select_thresholds(np.array(self.names), logits, y, thresholds)
        self.threshold[:] = torch.from_numpy(thresholds)

    def compute_weighted_slow_metrics(
        self, logits: Tensor, y: Tensor, weight: Tensor
    ) -> MetricTensors:
        """Return the mean AUROC over the labels."""
        return {"auroc": compute_ranking_metrics(logits.T, y.T, weight)["auroc"]}

    def compute_slow_metrics(self, logits: Tensor, y: Tensor) -> dict[str, float | None]:
        is_known = ~y.isnan()
        error = compute_calibration_error(self.predict_proba(logits)[is_known], y[is_known])
        return super().compute_slow_metrics(logits, y) | {"calibration_error": error}

    def score_dummy_baseline(self, y: Tensor) -> dict[str, float | None]:
        """Predict as many of the most frequent labels as give the best micro-F1 in training."""
        positives, known = self.counts[0].cpu(), self.counts.sum(0).cpu()
        order = (positives / known.clamp_min(1)).argsort(descending=True, stable=True)
        scores = positives[order].cumsum(0) / (known[order].cumsum(0) + positives.sum())
        predicted = torch.zeros_like(y, dtype=torch.bool)
        predicted[:, order[: int(scores.argmax()) + 1]] = True
        metrics = to_floats(self._compute_f1(predicted, y, make_unit_weights(y)))
        return metrics | {"auroc": self._get_constant_auroc(y)}

    def compute_details(self, logits: Tensor, y: Tensor) -> dict[str, Any]:
        labels = self._build_label_table(logits, y)
        pairs = zip(self.names, self._get_thresholds().double().sigmoid().tolist(), strict=True)
        thresholds = {name: {"threshold": threshold} | labels[name] for name, threshold in pairs}
        return {"labels": labels, "thresholds": thresholds}

    def _count_outcomes(self, predicted: Tensor, y: Tensor, weight: Tensor) -> list[Tensor]:
        predicted, actual = predicted & ~y.isnan(), y > 0
        return [weight @ mask.double() for mask in (predicted & actual, predicted, actual)]
