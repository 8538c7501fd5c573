"""One class for each example. ``y`` is [K], and C or more for a class that training lacks."""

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

MAX_CONFUSION_CLASSES = 50
DOMINANT_FRACTION = 0.8  # of one class in training, above which accuracy is uninformative
MAX_ACCURACY_LOSS = 0.01  # in favour of underpredicted classes, if accuracy is the primary metric


class MulticlassObjective(ClassificationObjective):
    """Predicts the most probable class, after upweighting the underpredicted classes."""

    dummy_name = "the commonest class"
    micro_f1_name = "accuracy"  # they are equal if each example has one class

    @property
    def metrics(self) -> tuple[str, ...]:
        if self.target and self.counts[0].max() > DOMINANT_FRACTION * self.counts[0].sum():
            return "auroc", "accuracy", "macro_f1"
        return "accuracy", "macro_f1", "auroc"

    def count_labels(self, y: Tensor) -> Tensor:
        class_sizes = torch.bincount(y, minlength=self.width)[: self.width]
        return torch.stack([class_sizes, len(y) - class_sizes])

    def compute_loss(self, logits: Tensor, y: Tensor, smoothing: float = 0.0) -> Tensor:
        classes = y.clamp_max(self.width - 1)
        losses = F.cross_entropy(logits, classes, reduction="none", label_smoothing=smoothing)
        return average_losses(losses, y < self.width)

    def predict(self, logits: Tensor) -> Tensor:
        return (self.apply_calibration(logits) - self.threshold.cpu()).argmax(1)

    def predict_proba(self, logits: Tensor) -> Tensor:
        return self.apply_calibration(logits).softmax(1)

    def format_predictions(self, logits: Tensor) -> list[str]:
        return [self.names[index] for index in self.predict(logits).tolist()]

    def _fit_buffers(self, logits: np.ndarray, y: np.ndarray, target: ThresholdTarget) -> None:
        logits, y = logits[y < self.width], y[y < self.width]
        if len(y) < calibration.MIN_EXAMPLES:
            return
        self.scale[:] = temperature = calibration.fit_temperature(logits, y)
        logits = logits * temperature
        predicted, top = logits.argmax(1), logits.max(1)
        counts = (np.bincount(classes, minlength=self.width) for classes in (predicted, y))
        classes = np.flatnonzero(calibration.is_underpredicted(*counts))
        runner_up = np.where(predicted[:, None] == np.arange(self.width), -np.inf, logits).max(1)
        margins = logits.T[classes] - np.where(predicted == classes[:, None], runner_up, top)
        is_member = y == classes[:, None]
        scale, shift = calibration.fit_platt(margins, is_member)
        calibrated = margins * scale[:, None] + shift[:, None]
        thresholds = (calibration.select_f1_threshold(calibrated, is_member) - shift) / scale

        has_budget = self.metrics[0] == "accuracy"
        min_accuracy = (predicted == y).mean() - MAX_ACCURACY_LOSS if has_budget else 0.0
        for index, threshold in zip(classes, thresholds, strict=True):  # they share the budget
            boosted = logits[:, index] - threshold
            candidate = np.where(boosted > top, index, predicted)
            if threshold < 0 and (candidate == y).mean() >= min_accuracy:
                self.threshold[index], predicted = threshold, candidate
                top = np.maximum(top, boosted)

    def compute_weighted_slow_metrics(
        self, logits: Tensor, y: Tensor, weight: Tensor
    ) -> MetricTensors:
        """Return the mean one-vs-rest AUROC."""
        scores = self.apply_calibration(logits).log_softmax(1).T
        is_member = y == torch.arange(self.width)[:, None]
        return {"auroc": compute_ranking_metrics(scores, is_member, weight)["auroc"]}

    def compute_slow_metrics(self, logits: Tensor, y: Tensor) -> dict[str, float | None]:
        confidence, top_class = self.predict_proba(logits).max(1)
        error = compute_calibration_error(confidence, top_class == y)
        return super().compute_slow_metrics(logits, y) | {"calibration_error": error}

    def score_dummy_baseline(self, y: Tensor) -> dict[str, float | None]:
        most_frequent = torch.full_like(y, int(self.counts[0].argmax()))
        logits = torch.zeros(len(y), self.width)
        metrics = self.compute_metrics(logits, y)
        metrics |= to_floats(self._compute_f1(most_frequent, y, make_unit_weights(y)))
        return metrics | {"auroc": metrics.get("auroc", self._get_constant_auroc(y))}

    def compute_details(self, logits: Tensor, y: Tensor) -> dict[str, Any]:
        labels, size = self._build_label_table(logits, y), self.width
        tables = {"labels": labels}
        if size <= MAX_CONFUSION_CLASSES:  # rows are true classes, and columns are predicted ones
            counts = torch.bincount(y * size + self.predict(logits), minlength=size**2)[: size**2]
            rows = zip(self.names, counts.view(size, size).tolist(), strict=True)
            tables["confusion"] = {n: dict(zip(self.names, row, strict=True)) for n, row in rows}
        thresholds = {name: rule | labels[name] for name, rule in self._get_rules().items()}
        return tables | ({"thresholds": thresholds} if thresholds else {})

    def _get_rules(self) -> dict[str, dict[str, float]]:
        """Return the weights that multiply some classes' probabilities before the argmax."""
        weights = zip(self.names, (-self.threshold.cpu().double()).exp().tolist(), strict=True)
        return {name: {"weight": weight} for name, weight in weights if weight != 1}

    def _count_outcomes(self, predicted: Tensor, y: Tensor, weight: Tensor) -> list[Tensor]:
        zeros = weight.new_zeros(max(self.width, int(y.max()) + 1))
        correct = zeros.index_add(0, y, weight * (predicted == y))
        return [correct, zeros.index_add(0, predicted, weight), zeros.index_add(0, y, weight)]


class BinaryObjective(MulticlassObjective):
    """Predicts the positive class where its probability is above a threshold."""

    has_threshold = True

    @property
    def metrics(self) -> tuple[str, ...]:
        return "auroc", "average_precision", "accuracy", "macro_f1"

    @property
    def positive(self) -> int:
        """The second class, unless the first has under a third of the training examples."""
        first, second = self.counts[0].cpu().tolist()
        return 0 if 2 * first < second else 1

    def _binarize_inputs(self, logits: Any, y: Any) -> tuple[Any, Any]:
        """Return the positive class's margin and mask, [1, K] over the two known classes."""
        margin = logits[:, self.positive] - logits[:, 1 - self.positive]
        return margin[y < 2][None], (y == self.positive)[y < 2][None]

    def _fit_buffers(self, logits: np.ndarray, y: np.ndarray, target: ThresholdTarget) -> None:
        (margin, is_positive), threshold = self._binarize_inputs(logits, y), np.zeros(1)
        if margin.size >= calibration.MIN_EXAMPLES:
            (scale,), (shift,) = calibration.fit_platt(margin, is_positive)
            self.scale[:], self.shift[self.positive] = scale, shift
            margin = margin * scale + shift
            threshold = calibration.select_f1_threshold(margin, is_positive)
        names = np.array(self.names)[[self.positive]]
        (selected,) = target.select_thresholds(names, margin, is_positive, threshold)
        self.threshold[self.positive] = selected

    def compute_weighted_metrics(self, logits: Tensor, y: Tensor, weight: Tensor) -> MetricTensors:
        ranking = compute_ranking_metrics(*self._binarize_inputs(logits, y), weight[y < 2])
        return ranking | super().compute_weighted_metrics(logits, y, weight)

    def compute_weighted_slow_metrics(
        self, logits: Tensor, y: Tensor, weight: Tensor
    ) -> MetricTensors:
        return {}

    def compute_slow_metrics(self, logits: Tensor, y: Tensor) -> dict[str, float | None]:
        probability = self.predict_proba(logits)[:, self.positive]
        return {"calibration_error": compute_calibration_error(probability, y == self.positive)}

    def _get_rules(self) -> dict[str, dict[str, float]]:
        threshold = float(self.threshold[self.positive].double().sigmoid())
        return {self.names[self.positive]: {"threshold": threshold}}
