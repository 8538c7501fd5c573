"""Edge features and labels, and the two forms in which a model receives them.

Each layer receives every edge's own row. Each node also receives aggregates over all of its edges,
which no mean or softmax could compute, and which stay exact when its neighbours are sampled.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from gnnrun.graph import Graph
from gnnrun.storage.schema import Labels, Schema
from gnnrun.storage.times import AGE_DIM, get_temporal_aggregate_dim

MAX_LABEL_INPUTS = 128  # classes or labels; with more, the only input is that a label is present


@dataclass(frozen=True, eq=False)
class EdgeData:
    """A table with a row for each of M edge ids. `EdgeDims` has the dimensions, which may be 0."""

    x: Tensor  # [M, F] the features
    raw_numeric: Tensor  # [M, A] the numeric ones, neither centred nor compressed, so they add up
    labels: Tensor  # [M, L] `encode_label_inputs` of a label that is an input; otherwise zeros

    @staticmethod
    def from_features(x: Tensor, raw_numeric: Tensor) -> EdgeData:
        """Return the table of edges without labels."""
        return EdgeData(x, raw_numeric, torch.zeros(len(x), 0))

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Tensor | slice) -> EdgeData:
        return EdgeData(self.x[rows], self.raw_numeric[rows], self.labels[rows])

    def mask_labels(self, mask: Tensor) -> EdgeData:
        """Return a copy with zeros for the labels of the rows in ``mask`` [M]."""
        return replace(self, labels=self.labels.masked_fill(mask[:, None], 0))

    @staticmethod
    def concat_all(tables: Sequence[EdgeData]) -> EdgeData:
        """Concatenate the rows of ``tables``."""
        return EdgeData(
            torch.cat([table.x for table in tables]),
            torch.cat([table.raw_numeric for table in tables]),
            torch.cat([table.labels for table in tables]),
        )


def get_label_input_dim(labels: Labels) -> int:
    """Return the number of columns of `encode_label_inputs`."""
    return len(labels.names) + 1 if len(labels.names) <= MAX_LABEL_INPUTS else 1


def encode_label_inputs(y: Tensor, labels: Labels) -> Tensor:
    """Return [K, L] ``y`` as inputs, followed by a 1. Missing values and unknown classes are 0."""
    count = len(labels.names)
    if count > MAX_LABEL_INPUTS:
        values = torch.zeros(len(y), 0)
    elif labels.kind == "class":
        values = F.one_hot(y.clamp_max(count), count + 1)[:, :count]
    elif labels.kind == "multilabel":
        values = 2 * y - 1
    else:
        values = (y.view(len(y), count) - y.new_tensor(labels.mean)) / y.new_tensor(labels.std)
    return F.pad(values.float().nan_to_num(), (0, 1), value=1.0)


def get_edge_input_dim(schema: Schema, inverse: bool) -> int:
    """Return the number of columns of a layer's ``edge_x``."""
    dim = schema.edges.features + (AGE_DIM if schema.timed else 0) + schema.edges.labels
    return 2 * (dim + 1) if dim and inverse and schema.directed else dim


def build_edge_inputs(x: Tensor, graph: Graph, schema: Schema, inverse: bool) -> Tensor:
    """Return [E, W] a layer's ``edge_x``, from the features, ages and labels ``x`` of the edges.

    A reverse edge has its values in separate columns, so that any layer can tell the direction.
    """
    if not (inverse and schema.directed):
        return x
    count, x = graph.num_edges, F.pad(x, (0, 1), value=1.0)
    half = 2 * torch.arange(count) + (graph.relations >= len(schema.relations))
    return torch.zeros(2 * count, x.shape[1]).index_copy_(0, half, x).view(count, 2 * x.shape[1])


def get_aggregate_dim(schema: Schema) -> int:
    """Return the number of columns of `Batch.edge_aggregates`."""
    if schema.timed:
        return get_temporal_aggregate_dim(schema)
    dim = 1 + schema.edges.raw_numeric + schema.edges.features + 2 * schema.edges.labels
    return 2 * dim if schema.directed else dim


def sum_edge_data(data: EdgeData, graph: Graph, schema: Schema) -> Tensor:
    """Return [N, directions, 1 + A + F + L] the count and the sums of each node's edges.

    The directions are inwards and, if some relation is directed, outwards.
    """
    tables = (table[graph.edge_ids].float() for table in (data.raw_numeric, data.x, data.labels))
    values = torch.cat([torch.ones(graph.num_edges, 1), *tables], dim=1)
    endpoints = (graph.dst, graph.src) if schema.directed else (graph.dst,)
    zeros = torch.zeros(graph.num_src, values.shape[1])
    return torch.stack([zeros.index_add(0, nodes, values) for nodes in endpoints], dim=1)


def build_edge_aggregates(sums: Tensor, schema: Schema) -> Tensor:
    """Return [K, T] aggregates from rows of `sum_edge_data`.

    They are the count, the sums of the raw numbers and labels, and the means of the features and
    labels. Counts and sums are compressed by asinh, which keeps their sign and order.
    """
    dims = schema.edges
    count, raw_numeric, x, labels = sums.split(
        [1, dims.raw_numeric, dims.features, dims.labels], dim=2
    )
    # Dividing by one more than the number of labels shrinks the mean of a few towards 0.
    means = x / count.clamp_min(1), labels / (labels[:, :, -1:] + 1)
    parts = count.asinh(), raw_numeric.asinh(), means[0], labels.asinh(), means[1]
    return torch.cat(parts, dim=2).flatten(1)


def compute_edge_aggregates(data: EdgeData, graph: Graph, schema: Schema) -> Tensor:
    """Return [N, T] `build_edge_aggregates` for all nodes of ``graph``."""
    return build_edge_aggregates(sum_edge_data(data, graph, schema), schema)
