"""Numeric labels. ``y`` is [K], or [K, C] with NaN for a missing value.

The model's outputs are standardized, and the metrics are in the labels' units. With several labels,
each metric is their mean.
"""

from itertools import compress
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor, nn

from gnnrun import ops
from gnnrun.evaluation.metrics import MetricTensors, to_floats
from gnnrun.storage.output_columns import Columns, build_numeric_columns
from gnnrun.storage.schema import Labels
from gnnrun.tasks.objectives.base import (
    Objective,
    ThresholdTarget,
    average_losses,
    make_unit_weights,
)

UNBOUNDED = torch.finfo(torch.float64).max
# The smallest or largest training value is the end of a scale if this many examples have it.
MIN_BOUND_FRACTION, MIN_BOUND_COUNT = 0.01, 3


class RegressionObjective(Objective):
    dummy_name = "the mean"

    def __init__(self, labels: Labels, target: ThresholdTarget | None) -> None:
        super().__init__(labels, target)
        self.mean = torch.tensor(labels.mean, dtype=torch.float64)
        self.std = torch.tensor(labels.std, dtype=torch.float64)
        self.bounds = nn.Buffer(UNBOUNDED * self.std.new_tensor([[-1], [1]]).repeat(1, self.width))

    @property
    def metrics(self) -> tuple[str, ...]:
        return "rmse", "mae", "r2"

    def count_labels(self, y: Tensor) -> Tensor:
        y = y.view(-1, self.width)
        return torch.stack([(y >= 0).sum(0), (y < 0).sum(0)])

    def fit_labels(self, y: Tensor, can_grow: Tensor | None = None) -> None:
        """Also find the ends of bounded scales, except for the labels in the mask ``can_grow``."""
        super().fit_labels(y)
        y = y.view(-1, self.width).double()
        extremes = torch.stack([y.nan_to_num(UNBOUNDED).amin(0), y.nan_to_num(-UNBOUNDED).amax(0)])
        min_count = (MIN_BOUND_FRACTION * (~y.isnan()).sum(0)).clamp_min(MIN_BOUND_COUNT)
        is_bound = (y == extremes[:, None]).sum(1) >= min_count
        is_bound = is_bound if can_grow is None else is_bound & ~can_grow
        self.bounds.copy_(extremes.where(is_bound, self.bounds.cpu()))

    def find_missing_labels(self, y: Tensor) -> list[str]:
        return list(compress(self.names, (self.count_labels(y).sum(0) == 0).tolist()))

    def standardize_labels(self, y: Tensor) -> Tensor:
        """Return ``y`` as [K, C] on the scale of the model's outputs."""
        mean, std = ops.placed(self.mean, y.device), ops.placed(self.std, y.device)
        return ((y.view(-1, self.width) - mean) / std).float()

    def compute_loss(self, logits: Tensor, y: Tensor, smoothing: float = 0.0) -> Tensor:
        y = self.standardize_labels(y)
        return average_losses((logits - y.nan_to_num()).square(), ~y.isnan())

    def predict(self, logits: Tensor) -> Tensor:
        """Return [K, C] values within `bounds`, and at least 0 if no training label is negative."""
        values = logits.double() * self.std + self.mean
        if self.target is None:
            return values
        values = values.clamp(*self.bounds.cpu())
        has_nonnegative, has_negative = self.counts.cpu() > 0
        return torch.where(has_nonnegative & ~has_negative, values.clamp_min(0), values)

    def format_predictions(self, logits: Tensor) -> list[str]:
        return [", ".join(f"{value:.6g}" for value in row) for row in self.predict(logits).tolist()]

    def build_columns(self, logits: Tensor) -> Columns:
        if self.width == 1:
            return {"prediction": pa.array(self.predict(logits)[:, 0].numpy())}
        return build_numeric_columns("prediction", self.names, self.predict(logits))

    def compute_weighted_metrics(self, logits: Tensor, y: Tensor, weight: Tensor) -> MetricTensors:
        by_label, metrics = self._compute_label_metrics(logits, y, weight).values(), {}
        for name in self.metrics:
            defined = [value for row in by_label if (value := row[name]) is not None]
            metrics[name] = torch.stack(defined).mean() if defined else None
        return metrics

    def score_dummy_baseline(self, y: Tensor) -> dict[str, float | None]:
        return self.compute_metrics(torch.zeros(len(y), self.width), y)

    def compute_details(self, logits: Tensor, y: Tensor) -> dict[str, Any]:
        if self.width == 1:
            return {}
        examples = dict(zip(self.names, self.count_labels(y).sum(0).tolist(), strict=True))
        by_label = self._compute_label_metrics(logits, y, make_unit_weights(y)).items()
        return {"labels": {n: {"examples": examples[n]} | to_floats(row) for n, row in by_label}}

    def _compute_label_metrics(
        self, logits: Tensor, y: Tensor, weight: Tensor
    ) -> dict[str, MetricTensors]:
        by_label: dict[str, MetricTensors] = {}
        columns = self.predict(logits).T, y.view(logits.shape).double().T
        for name, predicted, actual in zip(self.names, *columns, strict=True):
            is_known = ~actual.isnan()
            if not is_known.any():
                continue
            fraction, actual = weight[is_known] / weight[is_known].sum(), actual[is_known]
            errors = predicted[is_known] - actual
            mse = fraction @ errors.square()
            variance = fraction @ (actual - fraction @ actual).square()
            by_label[name] = {
                "rmse": mse.sqrt(),
                "mae": fraction @ errors.abs(),
                "r2": 1 - mse / variance if actual.max() > actual.min() else None,
            }
        return by_label
