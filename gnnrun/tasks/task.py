"""The interface that the trainer, the loader and a `Predictor` use of a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from torch import Tensor, nn

from gnnrun.errors import ConfigError
from gnnrun.io.table import Table
from gnnrun.models.base import BaseEncoder
from gnnrun.models.query_encoder import QueryEncoder
from gnnrun.preprocessing.settings import TableSettings
from gnnrun.storage.graph_data import Batch, Dataset, GraphData
from gnnrun.system import distributed

End = Literal["src", "dst"]
# Yields, for each batch of the given graphs: the embeddings, the encoder's outputs, and their data.
Encode = Callable[[Sequence[GraphData]], Iterator[tuple[Tensor, Tensor, GraphData]]]


@dataclass(frozen=True)
class Scores:
    """The metrics of one split, over its ``examples``."""

    metrics: dict[str, float | None]  # None where a metric is undefined
    examples: int
    loss: float | None = None
    # These two are computed only for the best epoch. Details are named tables, each
    # {row: {column: value}}. Intervals are [low, high] at 95%, by metric.
    details: Callable[[], dict[str, Any]] = dict
    intervals: Callable[[], dict[str, list[float]]] = dict
    # Further metrics, which are computed in every epoch only if one of them is monitored.
    slow_metrics: Callable[[], dict[str, float | None]] = dict

    def get_all_metrics(self) -> dict[str, float | None]:
        return self.metrics | self.slow_metrics()


@dataclass(frozen=True)
class Baseline:
    """A baseline's name, and its scores on one split."""

    name: str
    scores: Scores


@dataclass(frozen=True)
class PredictOptions:
    """The options of ``predict``. A task reads those that it lists in ``predict_options``."""

    embeddings: bool = False
    k: int = 10
    by: End = "src"
    relation: str | None = None
    queries: Table | None = None
    pairs: Table | None = None
    settings: TableSettings | None = None  # not an option: how to parse those two tables


class Task(nn.Module, ABC):
    """A head, a loss, metrics and predictions. Built as ``Task(schema, hidden, **settings)``.

    In every method, ``out`` is the encoder's output [N, `out_dim`] for ``data.output_nodes``.
    """

    level: str  # the type of example to build from tables: node, edge, graph or link
    out_dim: int
    metrics: tuple[str, ...]  # the primary metric first
    # How a loader divides the training examples of one graph into steps
    min_steps = 1
    max_step_examples: int | None = None  # on the full graph; None takes all in one step
    batch_size: int | None = None  # replaces loader.batch_size
    max_epoch_examples: int | None = None
    can_merge_graphs = True  # whether several graphs may share a step
    needs_labels = False
    needs_full_graphs = False  # so it can't be trained on sampled neighbourhoods
    can_hide_nodes = False  # whether dataset.inductive can remove its held-out examples
    predict_options: tuple[str, ...] = ("embeddings",)

    @property
    def monitors(self) -> tuple[str, ...]:
        """The values that validation measures, any of which can select the best epoch."""
        return (*self.metrics, "loss")

    def get_primary_metric(self, dataset: Dataset) -> str:
        """Return the metric that selects the best epoch on ``dataset`` by default."""
        return self.metrics[0]

    def attach_encoder(self, encoder: BaseEncoder) -> None:
        """Adapt the head to ``encoder``, or raise `ConfigError` if they are incompatible."""
        if isinstance(encoder, QueryEncoder):
            raise ConfigError(
                f"This model ranks links, and can't serve task={self.level}. Set task=link."
            )

    @abstractmethod
    def prepare(self, dataset: Dataset) -> Dataset:
        """Return ``dataset`` with this task's examples, without the graphs that have none."""

    def with_new_edge_examples(self, data: GraphData, is_new_edge: Tensor) -> GraphData:
        """Return ``data``, which has no examples, with any that the mask ``is_new_edge`` gives."""
        return data

    def get_example_groups(self, data: GraphData) -> Tensor | None:
        """Return [K] ids from 0 of the groups of examples that must share a full-graph step.

        None puts all examples of ``data`` in one step. It is called only with `max_step_examples`.
        """
        return None

    def prepare_graph_step(self, data: GraphData, indices: Tensor | None) -> GraphData:
        """Return ``data`` for a full-graph training step on the examples ``indices``, or on all."""
        return data if indices is None else data.select_examples(indices)

    def prepare_step(
        self,
        data: GraphData,
        local_indices: Tensor,
        global_indices: Tensor,
        rng: np.random.Generator,
    ) -> GraphData:
        """Return ``data`` for a sampled training step on this rank's examples ``local_indices``.

        ``global_indices`` are the step's examples over all ranks. Every rank has an equal ``rng``.
        """
        return data.select_examples(local_indices)

    def compute_batch_loss(self, encoder: nn.Module, batch: Batch) -> Tensor:
        """Run ``encoder`` on ``batch``, and return the training loss."""
        return self.compute_loss(encoder(batch), batch.data)

    @abstractmethod
    def compute_loss(self, out: Tensor, data: GraphData) -> Tensor:
        """Return the mean loss over the examples of ``data``."""

    def shard_examples(self, data: GraphData) -> GraphData | None:
        """Return the examples that this rank scores, if every rank has the outputs for all."""
        return data if distributed.is_main_process() else None

    @abstractmethod
    def collect_outputs(self, out: Tensor, data: GraphData) -> tuple[Tensor, ...]:
        """Return the host tensors [K, ...] that `compute_metrics` needs of these K examples."""

    @abstractmethod
    def compute_metrics(self, *outputs: Tensor) -> Scores:
        """Return a split's scores, from the concatenated `collect_outputs` of its batches."""

    def fit_head(self, dataset: Dataset, encode: Encode) -> None:
        """Fit what the optimizer does not train. ``encode`` uses the encoder's best weights."""

    def fit_calibration(self, *outputs: Tensor) -> None:
        """Fit buffers to the best weights' validation ``outputs``, before the weights are saved."""

    def score_dummy_baseline(self, graphs: Sequence[GraphData]) -> Baseline | None:
        """Return the scores of a trivial predictor on one split's ``graphs``."""
        return None

    def score_baselines(
        self, dataset: Dataset, seed: int
    ) -> Iterator[tuple[str, dict[str, Scores]]]:
        """Yield the name of each baseline without a GNN, and its scores by held-out split."""
        return iter(())

    @abstractmethod
    def predict(
        self, encode: Encode, graphs: Sequence[GraphData], options: PredictOptions
    ) -> pa.Table:
        """Return the table that the ``predict`` command writes for ``graphs``."""

    def format_node_predictions(self, out: Tensor) -> Sequence[str] | None:
        """Return each node's prediction as text, if the task predicts labels of nodes."""
        return None
