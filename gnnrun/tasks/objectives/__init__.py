"""The loss, the predictions and the metrics for each label type."""

from gnnrun.storage.schema import Labels
from gnnrun.tasks.objectives.base import Objective, ThresholdTarget
from gnnrun.tasks.objectives.multiclass import BinaryObjective, MulticlassObjective
from gnnrun.tasks.objectives.multilabel import MultilabelObjective
from gnnrun.tasks.objectives.regression import RegressionObjective

__all__ = [
    "BinaryObjective",
    "MulticlassObjective",
    "MultilabelObjective",
    "Objective",
    "RegressionObjective",
    "ThresholdTarget",
    "create_objective",
]


def create_objective(labels: Labels, target: ThresholdTarget | None = None) -> Objective:
    """Return the objective for ``labels``. With ``target=None`` it is never calibrated."""
    objective_types: dict[str, type[Objective]] = {
        "number": RegressionObjective,
        "multilabel": MultilabelObjective,
        "class": BinaryObjective if len(labels.names) == 2 else MulticlassObjective,
    }
    return objective_types[labels.kind](labels, target)
