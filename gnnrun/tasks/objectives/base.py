"""The interface of an objective, and what the classification objectives share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from gnnrun.diagnostics import emit_warning
from gnnrun.errors import ConfigError
from gnnrun.evaluation.calibration import select_precision_threshold, select_recall_threshold
from gnnrun.evaluation.intervals import compute_jackknife_intervals
from gnnrun.evaluation.metrics import MetricTensors, compute_f1, to_floats
from gnnrun.storage.output_columns import Columns, build_numeric_columns
from gnnrun.storage.schema import Labels


@dataclass(frozen=True)
class ThresholdTarget:
    """What thresholds are selected for: a precision, a recall or, with neither, the best F1."""

    precision: float | None = None
    recall: float | None = None

    def __post_init__(self) -> None:
        if self.precision and self.recall:
            raise ConfigError("One threshold can't fix both task.precision and task.recall.")

    @property
    def is_set(self) -> bool:
        return bool(self.precision or self.recall)

    def select_thresholds(
        self, names: np.ndarray, logits: np.ndarray, y: np.ndarray, default: np.ndarray
    ) -> np.ndarray:
        """Return [C] the thresholds on ``logits`` [C, K] that meet the target for ``y`` [C, K].

        A label keeps its ``default`` if no target is set, or if it has no positive example.
        """
        thresholds, has_positive = default.copy(), (y > 0).any(1)
        for name in names[~has_positive].tolist() if self.is_set else ():
            message = f"Validation has no example of {name!r} to choose its threshold by."
            emit_warning("threshold_without_positives", message)
        if not (self.is_set and has_positive.any()):
            return thresholds
        names, logits, y = names[has_positive], logits[has_positive], y[has_positive]
        if self.precision is None:
            thresholds[has_positive] = select_recall_threshold(logits, y, self.recall)
            return thresholds
        thresholds[has_positive] = select_precision_threshold(logits, y, self.precision)
        reached = y.mean(1, where=(logits > thresholds[has_positive, None]) & ~np.isnan(y))
        for index in np.flatnonzero(reached < self.precision):
            message = (
                f"No threshold reaches task.precision={self.precision:g} for "
                f"{str(names[index])!r}. The best has {reached[index]:.3f}."
            )
            emit_warning("precision_not_reached", message, "task.precision")
        return thresholds


class Objective(nn.Module, ABC):
    """Turns a model's ``logits`` [K, C] and the labels ``y`` into a loss, predictions and metrics.

    What it fits on the training labels and on validation is in buffers, and so is stored with the
    weights. Their initial values have no effect, and remain if the stored weights lack them.
    """

    dummy_name: str  # what the dummy baseline predicts
    has_threshold = False  # whether the user can request a precision or a recall

    def __init__(self, labels: Labels, target: ThresholdTarget | None) -> None:
        super().__init__()
        self.names, self.width, self.target = labels.names, len(labels.names), target
        if target and target.is_set and not self.has_threshold:
            raise ConfigError(
                "task.precision and task.recall are for two classes, or for several labels at once."
            )
        self.counts = nn.Buffer(torch.zeros(2, self.width))  # `count_labels` of the training split
        self.scale = nn.Buffer(torch.ones(self.width))  # logits * scale + shift are calibrated
        self.shift = nn.Buffer(torch.zeros(self.width))
        self.threshold = nn.Buffer(torch.zeros(self.width))  # on the calibrated logits
        self.register_load_state_dict_pre_hook(_fill_missing_buffers)

    @property
    @abstractmethod
    def metrics(self) -> tuple[str, ...]:
        """The metrics' names, with the primary metric first."""

    @abstractmethod
    def count_labels(self, y: Tensor) -> Tensor:
        """Return [2, C] the numbers of positive and of negative examples in each column."""

    def fit_labels(self, y: Tensor) -> None:
        """Store the statistics of the training labels ``y``."""
        self.counts.copy_(self.count_labels(y))

    def find_missing_labels(self, y: Tensor) -> list[str]:
        """Return the names of the labels that no example in ``y`` has."""
        return list(compress(self.names, (self.count_labels(y)[0] == 0).tolist()))

    @abstractmethod
    def compute_loss(self, logits: Tensor, y: Tensor, smoothing: float = 0.0) -> Tensor:
        """Return the mean loss over the labels that are present, without waiting for the device."""

    @abstractmethod
    def format_predictions(self, logits: Tensor) -> list[str]:
        """Return each example's prediction as text."""

    @abstractmethod
    def build_columns(self, logits: Tensor) -> Columns:
        """Return the columns that ``predict`` writes."""

    @abstractmethod
    def compute_weighted_metrics(self, logits: Tensor, y: Tensor, weight: Tensor) -> MetricTensors:
        """Return the metrics that are fast enough for every epoch, under example weights [K]."""

    def compute_weighted_slow_metrics(
        self, logits: Tensor, y: Tensor, weight: Tensor
    ) -> MetricTensors:
        """Return the remaining metrics, under example weights [K]."""
        return {}

    @abstractmethod
    def compute_details(self, logits: Tensor, y: Tensor) -> dict[str, Any]:
        """Return the tables of `Scores.details`."""

    @abstractmethod
    def score_dummy_baseline(self, y: Tensor) -> dict[str, float | None]:
        """Return the metrics of one constant prediction, which follows from the training labels."""

    def fit_calibration(self, logits: Tensor, y: Tensor) -> None:
        """Fit probabilities and thresholds to the validation split, replacing any earlier fit."""
        self.scale.fill_(1)
        self.shift.zero_()
        self.threshold.zero_()
        if self.target is not None:
            self._fit_buffers(logits.double().numpy(), y.numpy(), self.target)

    def _fit_buffers(self, logits: np.ndarray, y: np.ndarray, target: ThresholdTarget) -> None:
        """Set ``scale``, ``shift`` and ``threshold``, if the objective has probabilities."""

    def apply_calibration(self, logits: Tensor) -> Tensor:
        return logits.double() * self.scale.cpu() + self.shift.cpu()

    def compute_metrics(self, logits: Tensor, y: Tensor) -> dict[str, float | None]:
        return to_floats(self.compute_weighted_metrics(logits, y, make_unit_weights(y)))

    def compute_slow_metrics(self, logits: Tensor, y: Tensor) -> dict[str, float | None]:
        return to_floats(self.compute_weighted_slow_metrics(logits, y, make_unit_weights(y)))

    def compute_intervals(self, logits: Tensor, y: Tensor) -> dict[str, list[float]]:
        """Return the 95% confidence interval of each metric."""

        def compute_all_metrics(weight: Tensor) -> MetricTensors:
            metrics = self.compute_weighted_metrics(logits, y, weight)
            return metrics | self.compute_weighted_slow_metrics(logits, y, weight)

        counts = self.count_labels(y)
        min_class_size = int(counts[counts > 0].min()) if counts.any() else len(y)
        return compute_jackknife_intervals(compute_all_metrics, len(y), min_class_size)


class ClassificationObjective(Objective):
    """An objective whose C columns have probabilities."""

    micro_f1_name = "micro_f1"

    @abstractmethod
    def predict(self, logits: Tensor) -> Tensor:
        """Return the predictions, in the layout of ``y``."""

    @abstractmethod
    def predict_proba(self, logits: Tensor) -> Tensor:
        """Return [K, C] the calibrated probabilities."""

    @abstractmethod
    def _count_outcomes(self, predicted: Tensor, y: Tensor, weight: Tensor) -> list[Tensor]:
        """Return each column's weight of true positives, of predictions and of positives."""

    def compute_weighted_metrics(self, logits: Tensor, y: Tensor, weight: Tensor) -> MetricTensors:
        return self._compute_f1(self.predict(logits), y, weight)

    def _compute_f1(self, predicted: Tensor, y: Tensor, weight: Tensor) -> MetricTensors:
        micro_f1, macro_f1 = compute_f1(*self._count_outcomes(predicted, y, weight))
        return {self.micro_f1_name: micro_f1, "macro_f1": macro_f1}

    def build_columns(self, logits: Tensor) -> Columns:
        scores = build_numeric_columns("score", self.names, self.predict_proba(logits).float())
        return {"prediction": pa.array(self.format_predictions(logits), pa.string())} | scores

    def _get_constant_auroc(self, y: Tensor) -> float | None:
        """Return the AUROC of equal scores: 0.5, if any column has both outcomes in ``y``."""
        return 0.5 if (self.count_labels(y) > 0).all(0).any() else None

    def _build_label_table(self, logits: Tensor, y: Tensor) -> dict[str, dict[str, Any]]:
        counts = self._count_outcomes(self.predict(logits), y, make_unit_weights(y))
        columns = zip(self.names, *(count.long().tolist() for count in counts), strict=False)
        return {
            name: {
                "examples": actual,
                "precision": correct / predicted if predicted else None,
                "recall": correct / actual if actual else None,
                "f1": 2 * correct / (predicted + actual) if predicted + actual else None,
            }
            for name, correct, predicted, actual in columns
        }


def _fill_missing_buffers(objective: Objective, state: dict, prefix: str, *_: Any) -> None:
    for name, buffer in objective.named_buffers():
        state.setdefault(prefix + name, buffer)


def make_unit_weights(y: Tensor) -> Tensor:
    return torch.ones(len(y), dtype=torch.float64)


def average_losses(losses: Tensor, is_known: Tensor) -> Tensor:
    """Return the mean of ``losses`` where the mask ``is_known`` is set; 0 if it is set nowhere."""
    return (losses * is_known).sum() / is_known.sum().clamp_min(1)
