"""Selects the best epoch, and counts the epochs without improvement.

A metric alone can favour untrained weights. AUROC may be 1 after a single epoch, accuracy on rare
classes may never beat the majority class, and F1 is 0 until a positive is predicted. The validation
loss distinguishes such epochs, so it is also used where it is given.
"""

from dataclasses import dataclass

from gnnrun.runs.scores import get_direction, to_signed_score

# Added to the error of a metric such as accuracy, so that a perfect score can be outweighed too.
ERROR_OFFSET = 0.01


@dataclass
class EarlyStopping:
    """The validation history in summary. Each field has a default, for checkpoints without it."""

    epoch: int = 0  # the last one finished
    best_epoch: int = 0  # the one whose weights are kept
    best_value: float | None = None  # the monitored metric in that epoch
    best_loss: float | None = None  # the validation loss in that epoch
    record_value: float | None = None  # the monitored metric at its best, in any epoch
    lowest_loss: float | None = None
    lowest_loss_epoch: int = 0

    @property
    def epochs_without_improvement(self) -> int:
        return self.epoch - max(self.best_epoch, self.lowest_loss_epoch)

    def add_epoch(self, metric: str, value: float | None, loss: float | None) -> None:
        """Record an epoch's validation ``value`` and ``loss``. With no value, the last is best."""
        self.epoch += 1
        record = self.best_value if self.record_value is None else self.record_value
        sets_record = (
            value is None
            or record is None
            or to_signed_score(metric, value) > to_signed_score(metric, record)
        )
        self.record_value = value if sets_record else record
        if sets_record or self._has_lower_cost(metric, value, loss):
            self.best_epoch, self.best_value, self.best_loss = self.epoch, value, loss
        if loss is not None and (self.lowest_loss is None or loss < self.lowest_loss):
            self.lowest_loss, self.lowest_loss_epoch = loss, self.epoch

    def _has_lower_cost(self, metric: str, value: float | None, loss: float | None) -> bool:
        if value is None or loss is None or self.best_value is None or self.best_loss is None:
            return False
        return _compute_cost(metric, value, loss) < _compute_cost(
            metric, self.best_value, self.best_loss
        )


def _compute_cost(metric: str, value: float, loss: float) -> float:
    """Return error² × loss, in which a relative change in the error counts twice as much."""
    error = value if get_direction(metric) == "minimize" else 1 - value + ERROR_OFFSET
    return error**2 * loss
