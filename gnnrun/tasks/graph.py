"""Graph classification and regression."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import pyarrow as pa
import torch
from torch import Tensor, nn

from gnnrun import ops
from gnnrun.models.config import NO_DROPOUT, EncoderConfig
from gnnrun.models.layers.layer import Linear
from gnnrun.preprocessing.dataset_statistics import DatasetStatistics
from gnnrun.sampling.training_view import get_training_view
from gnnrun.storage.examples import GraphExamples
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.schema import Schema
from gnnrun.system.bounds import Auto, Fraction, Rate
from gnnrun.tasks.labelled import LabelledTask
from gnnrun.tasks.objectives import RegressionObjective

SUM_OVER_MEAN = 2  # the ratio of a typical graph's scaled sum to its mean
MIN_SIZE_CORRELATION = 0.5  # above it, a numeric label may exceed its range on larger graphs


class GraphTask(LabelledTask):
    """Pools each graph's nodes, then maps the result to the labels.

    ``pool="all"`` concatenates the mean, the maximum and the log of the node count, so a label may
    depend on a graph's composition, on a substructure or on its size. ``"learned"`` adds the sum,
    for labels that are additive over nodes, and an MLP in parallel with the linear map.
    """

    level, example_type = "graph", GraphExamples
    needs_full_graphs = True

    def __init__(
        self,
        schema: Schema,
        hidden: int,
        pool: Annotated[Literal["learned", "all", "mean", "sum", "max"], Auto("all")] = "all",
        label_smoothing: Rate = 0.0,
        calibrate: bool = True,
        precision: Fraction | None = None,
        recall: Fraction | None = None,
    ) -> None:
        super().__init__(schema, label_smoothing, calibrate, precision, recall)
        self.pool, self.out_dim = pool, hidden
        pooled_dim = {"learned": 3 * hidden + 1, "all": 2 * hidden + 1}.get(pool, hidden)
        self.linear = Linear(pooled_dim, self.labels.width)
        if pool == "learned":
            last = Linear(hidden, self.labels.width, bias=False)
            nn.init.zeros_(last.weight)  # so the head starts as the linear map
            self.mlp = nn.Sequential(Linear(pooled_dim, hidden), nn.GELU(), last)
            self.sum_scale = nn.Buffer(torch.zeros(()))

    @staticmethod
    def resolve_auto_settings(
        statistics: DatasetStatistics, encoder: EncoderConfig, use_fixed_values: bool
    ) -> dict[str, Any]:
        """Return the ``auto`` values for graph labels."""
        labels = statistics.dataset.schema.labels
        if use_fixed_values or labels is None:
            return {}
        # Dropout raises a graph's pooled maxima in training, which shifts every predicted number.
        avoids_dropout = labels.kind == "number" and encoder.block != "residual"
        return {"task.pool": "learned"} | (NO_DROPOUT if avoids_dropout else {})

    def _fit_labels(self, y: Tensor, graphs: Sequence[GraphData]) -> None:
        sizes = torch.tensor([get_training_view(g, self.schema).num_nodes for g in graphs]).double()
        if self.pool == "learned":
            self.sum_scale.fill_(SUM_OVER_MEAN / sizes.square().mean().sqrt())
        if isinstance(self.labels, RegressionObjective):
            columns = torch.cat([sizes[None], self.labels.standardize_labels(y).nan_to_num().T])
            self.labels.fit_labels(y, columns.corrcoef()[0, 1:].abs() > MIN_SIZE_CORRELATION)
        else:
            self.labels.fit_labels(y)

    def build_prediction_examples(
        self, graphs: Sequence[GraphData]
    ) -> tuple[list[GraphData], pa.Table]:
        with_examples = [data.with_examples(GraphExamples()) for data in graphs]
        return with_examples, pa.table({"graph": [data.name for data in graphs]})

    def compute_logits(self, out: Tensor, data: GraphData) -> Tensor:
        pooled = self.embed_examples(out, out, data)
        return self.linear(pooled) + (self.mlp(pooled) if self.pool == "learned" else 0)

    def embed_examples(self, hidden: Tensor, out: Tensor, data: GraphData) -> Tensor:
        if self.pool != "learned":
            return _pool_nodes(out, data, self.pool)
        pooled = _pool_nodes(out, data, "all")
        mean, size = pooled[:, : self.out_dim], pooled[:, -1:].exp()
        return torch.cat([pooled, mean * size * self.sum_scale], dim=1)

    def build_tree_features(self, x: Tensor, data: GraphData, with_neighbours: bool) -> Tensor:
        return torch.cat([_pool_nodes(x, data, "all"), _pool_nodes(x, data, "sum")], dim=1)


def _pool_nodes(x: Tensor, data: GraphData, pool: str) -> Tensor:
    """Pool ``x`` [N, D] over the nodes of each graph in ``data``."""
    graph_index = data.graph.graph_index
    graph_index = torch.zeros(len(x), dtype=torch.long) if graph_index is None else graph_index
    sizes = ops.placed(torch.bincount(graph_index)[:, None], x.device)
    graph_index = ops.placed(graph_index, x.device)
    zeros = x.new_zeros(len(sizes), x.shape[1])
    total = zeros.index_add(0, graph_index, x)
    if pool in ("sum", "mean"):
        return total if pool == "sum" else total / sizes
    index = graph_index[:, None].expand_as(x)
    maximum = zeros.scatter_reduce(0, index, x, "amax", include_self=False)
    return maximum if pool == "max" else torch.cat([total / sizes, maximum, sizes.log()], 1)
