"""What the tasks with labels share: the loss, the metrics, the baselines and the output table."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa
import torch
from torch import Tensor

from gnnrun import ops
from gnnrun.diagnostics import emit_warning
from gnnrun.errors import ConfigError, DataError
from gnnrun.evaluation.node_features import NodeFeaturizer
from gnnrun.evaluation.trees import predict_tree_logits
from gnnrun.storage.examples import Examples, concat_labels
from gnnrun.storage.graph_data import Dataset, GraphData
from gnnrun.storage.output_columns import build_embedding_columns, with_columns
from gnnrun.storage.schema import Schema
from gnnrun.tasks.objectives import ThresholdTarget, create_objective
from gnnrun.tasks.task import Baseline, Encode, PredictOptions, Scores, Task

TREE_BASELINES = {"trees on features": False, "trees with neighbours": True}


class LabelledTask(Task):
    """A subclass names its `example_type`, and computes logits from the encoder's outputs."""

    example_type: type[Examples]
    needs_labels = True

    def __init__(
        self,
        schema: Schema,
        label_smoothing: float,
        calibrate: bool = True,
        precision: float | None = None,
        recall: float | None = None,
    ) -> None:
        super().__init__()
        if schema.labels is None:
            raise DataError(f"task={self.level} needs labels. Set dataset.label, or try task=link.")
        self.schema, self.label_schema, self.smoothing = schema, schema.labels, label_smoothing
        target = ThresholdTarget(precision, recall)
        if target.is_set and not calibrate:
            raise ConfigError("task.precision and task.recall need task.calibrate=true.")
        self.labels = create_objective(schema.labels, target if calibrate else None)

    @staticmethod
    def find_inactive_on_dataset(dataset: Dataset) -> dict[str, str]:
        """Map each setting that has no effect on ``dataset`` to the reason."""
        keys = () if dataset.val else ("task.precision", "task.recall")
        inactive = dict.fromkeys(keys, "It needs a validation split, and this run has none.")
        if dataset.schema.labels and dataset.schema.labels.kind == "number":
            inactive["task.label_smoothing"] = "It is for classes, and the label is a number."
        return inactive

    @property
    def metrics(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.labels.metrics

    def compute_logits(self, out: Tensor, data: GraphData) -> Tensor:
        """Return [K, C] for the examples of ``data``. By default that is the encoder's output."""
        return out

    def embed_examples(self, hidden: Tensor, out: Tensor, data: GraphData) -> Tensor:
        """Return [K, D] the input of the last linear map, from the node embeddings ``hidden``."""
        return hidden

    @abstractmethod
    def build_prediction_examples(
        self, graphs: Sequence[GraphData]
    ) -> tuple[list[GraphData], pa.Table]:
        """Return ``graphs`` with every example that can be predicted, and a table of their ids."""

    def build_tree_features(self, x: Tensor, data: GraphData, with_neighbours: bool) -> Tensor:
        """Return [K, F] the tree baselines' inputs, from ``x`` for ``data.output_nodes``."""
        return x

    def prepare(self, dataset: Dataset) -> Dataset:
        splits = {
            split: [data for data in graphs if len(data.get_examples(self.example_type))]
            for split, graphs in dataset.splits.items()
        }
        if splits["train"]:
            y = self.get_labels(*splits["train"])
            if not self.labels.counts.any():  # a trained model keeps what it was fitted on
                self._fit_labels(y, splits["train"])
            if missing := self.labels.find_missing_labels(y):
                message = f"No training example has the label {', '.join(map(repr, missing))}."
                emit_warning("labels_missing_in_training", message)
        for split in ("val", "test"):
            if self._is_auroc_undefined(splits[split]):
                message = f"auroc is null on the {split} split, which has only one class."
                emit_warning("auroc_undefined", message)
        return dataset.with_splits(splits)

    def _fit_labels(self, y: Tensor, graphs: Sequence[GraphData]) -> None:
        """Fit to the labels ``y`` of the training ``graphs``, once, before training."""
        self.labels.fit_labels(y)

    def get_primary_metric(self, dataset: Dataset) -> str:
        return "accuracy" if self._is_auroc_undefined(dataset.val) else self.metrics[0]

    def _is_auroc_undefined(self, graphs: Sequence[GraphData]) -> bool:
        if self.metrics[0] != "auroc" or not graphs:
            return False
        return int(self.labels.count_labels(self.get_labels(*graphs))[0].count_nonzero()) < 2

    def get_labels(self, *graphs: GraphData) -> Tensor:
        """Return the concatenated labels of the examples of ``graphs``."""
        y = concat_labels([data.get_examples(self.example_type) for data in graphs])
        assert y is not None, "these examples have no labels"
        return y

    def compute_loss(self, out: Tensor, data: GraphData) -> Tensor:
        y = ops.placed(self.get_labels(data), out.device)
        return self.labels.compute_loss(self.compute_logits(out, data), y, self.smoothing)

    def collect_outputs(self, out: Tensor, data: GraphData) -> tuple[Tensor, ...]:
        return self.compute_logits(out, data).cpu(), self.get_labels(data)

    def compute_metrics(self, *outputs: Tensor) -> Scores:
        logits, y = outputs
        return Scores(
            self.labels.compute_metrics(logits, y),
            len(y),
            float(self.labels.compute_loss(logits, y)),
            details=partial(self.labels.compute_details, logits, y),
            intervals=partial(self.labels.compute_intervals, logits, y),
            slow_metrics=partial(self.labels.compute_slow_metrics, logits, y),
        )

    def fit_calibration(self, *outputs: Tensor) -> None:
        self.labels.fit_calibration(*outputs)

    def score_dummy_baseline(self, graphs: Sequence[GraphData]) -> Baseline | None:
        if not self.labels.counts.any():  # a run of format 1 stored no label counts
            return None
        y = self.get_labels(*graphs)
        return Baseline(self.labels.dummy_name, Scores(self.labels.score_dummy_baseline(y), len(y)))

    def score_baselines(
        self, dataset: Dataset, seed: int
    ) -> Iterator[tuple[str, dict[str, Scores]]]:
        """Yield the scores of boosted trees, which are calibrated as a model is."""
        featurizer = NodeFeaturizer(self.schema, dataset.train)
        y = {split: self.get_labels(*graphs) for split, graphs in dataset.splits.items() if graphs}
        for name, neighbours in TREE_BASELINES.items():
            x = {s: self.build_tree_inputs(featurizer, dataset.splits[s], neighbours) for s in y}
            if logits := predict_tree_logits(self.label_schema, x, y, seed):
                if "val" in logits:
                    self.fit_calibration(logits["val"], y["val"])
                yield name, {s: self.compute_metrics(logits[s], y[s]) for s in logits}

    def build_tree_inputs(
        self, featurizer: NodeFeaturizer, graphs: Sequence[GraphData], with_neighbours: bool
    ) -> Tensor:
        """Return [K, F] `build_tree_features` for all examples of ``graphs``, in order."""
        batches = featurizer.iter_features(graphs, with_neighbours)
        return torch.cat([self.build_tree_features(*batch, with_neighbours) for batch in batches])

    def predict(
        self, encode: Encode, graphs: Sequence[GraphData], options: PredictOptions
    ) -> pa.Table:
        return self.build_prediction_table(encode, *self.build_prediction_examples(graphs), options)

    def build_prediction_table(
        self, encode: Encode, graphs: Sequence[GraphData], ids: pa.Table, options: PredictOptions
    ) -> pa.Table:
        """Return ``ids``, which has a row for each example of ``graphs``, with the predictions."""
        logits, embeddings = [], []
        for hidden, out, data in encode(graphs):
            logits.append(self.compute_logits(out, data).cpu())
            if options.embeddings:
                embeddings.append(self.embed_examples(hidden, out, data).cpu())
        columns = self.labels.build_columns(torch.cat(logits))
        if options.embeddings:
            columns |= build_embedding_columns(torch.cat(embeddings))
        return with_columns(ids, columns)
