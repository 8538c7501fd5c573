"""The trainer's settings, and the rules that resolve their ``auto`` values (docs/defaults.md)."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from gnnrun.models import EncoderConfig
from gnnrun.preprocessing.dataset_statistics import DatasetStatistics
from gnnrun.storage.graph_data import Dataset
from gnnrun.system.bounds import Auto, Count, NonNegative, Positive, Rate


@dataclass(frozen=True, kw_only=True)
class TrainerConfig:
    """The ``trainer`` section. ``configs/trainer/default.yaml`` describes each setting."""

    epochs: Annotated[Count, Auto(200)]
    patience: Count | None
    monitor: str
    weigh_loss: bool = True
    batch_size: Count | None
    optimizer: Annotated[Literal["adam", "adamw", "muon"], Auto("adamw")]
    lr: Annotated[Positive, Auto(0.01)]
    beta2: Rate
    weight_decay: Annotated[NonNegative, Auto(0.3)]
    decayed: Literal["all", "first_layer"]
    schedule: Literal["constant", "cosine", "linear"]
    warmup: Rate
    clip: Positive | None
    test: bool

    def get_learning_rate(self, progress: float) -> float:
        """Return the learning rate after the fraction ``progress`` of the epochs."""
        if progress < self.warmup:
            return self.lr * progress / self.warmup
        after_warmup = (progress - self.warmup) / (1 - self.warmup)
        if self.schedule == "cosine":
            return self.lr * ((1 + math.cos(math.pi * after_warmup)) / 2)
        return self.lr * (1 - after_warmup) if self.schedule == "linear" else self.lr

    def find_inactive_settings(self, sampled_batch_size: int | None) -> dict[str, str]:
        """Map each setting that has no effect beside the others to the reason."""
        reason = "It is for loader=full. With a sampling loader, set loader.batch_size."
        inactive = {"trainer.batch_size": reason} if sampled_batch_size else {}
        if not self.weight_decay:
            inactive["trainer.decayed"] = "It needs trainer.weight_decay above 0."
        if self.monitor == "loss":
            inactive["trainer.weigh_loss"] = "It needs a trainer.monitor other than loss."
        return inactive

    def find_inactive_on_dataset(self, dataset: Dataset) -> dict[str, str]:
        """Map each setting that has no effect on ``dataset`` to the reason."""
        keys = () if dataset.val else ("trainer.patience", "trainer.weigh_loss")
        inactive = dict.fromkeys(keys, "It needs a validation split, and this run has none.")
        if all(len(graphs) <= 1 for graphs in dataset.splits.values()):
            inactive["trainer.batch_size"] = (
                "It counts graphs, and there is only one. For smaller steps, use loader=neighbor."
            )
        return inactive

    def resolve_auto_settings(
        self,
        statistics: DatasetStatistics,
        encoder: EncoderConfig,
        use_fixed_values: bool,
        sampled_batch_size: int | None,
    ) -> dict[str, Any]:
        """Return the values that depart from the fixed ones, for the resolved ``encoder``."""
        if use_fixed_values or not statistics.has_labels:
            return {}
        if statistics.has_separate_neighborhoods:  # so an epoch has many steps
            return {
                "trainer.epochs": min(max(120_000 // statistics.example_count, 4), 30),
                "trainer.optimizer": "muon",
                "trainer.weight_decay": 0.1,
            }
        values: dict[str, Any] = {}
        if encoder.block == "residual":
            step_count = min(statistics.graph_count, max(8, statistics.node_count // 2_000))
            if sampled_batch_size:
                step_count = math.ceil(statistics.example_count / sampled_batch_size)
            labels_nodes = statistics.has_node_labels
            epochs = min(max((600 if labels_nodes else 3_000) // step_count, 20), 250)
            values = {
                "trainer.epochs": epochs,
                "trainer.optimizer": "muon",
                "trainer.lr": 0.03 if labels_nodes and not sampled_batch_size else 0.01,
                # The decay accumulates over the steps.
                "trainer.weight_decay": min(0.2, float(f"{100 / (epochs * step_count):.1g}")),
            }
        if statistics.has_many_features:
            values = {
                "trainer.epochs": min(values.get("trainer.epochs", 100), 100),
                "trainer.optimizer": "muon",
                "trainer.lr": 0.02,
                "trainer.weight_decay": 0.05,
            }
        return values
