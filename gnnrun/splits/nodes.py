"""Transductive and inductive data sets from a split of one graph's nodes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gnnrun.errors import ConfigError
from gnnrun.splits.base import TEST, TRAIN, VAL
from gnnrun.storage.examples import NodeExamples
from gnnrun.storage.features import SparseRows, as_features
from gnnrun.storage.graph_data import SPLITS, Dataset, GraphData, Split
from gnnrun.storage.schema import Schema


def build_transductive_dataset(
    schema: Schema, data: GraphData, y: Tensor, nodes: Mapping[Split, ArrayLike]
) -> Dataset:
    """Return a data set whose splits score different ``nodes`` of ``data``. ``y`` is [N, ...]."""
    splits: dict[Split, list[GraphData]] = {split: [] for split in SPLITS}
    for split, indices in nodes.items():
        index = torch.from_numpy(np.array(indices, dtype=np.int64))
        splits[split].append(data.with_examples(NodeExamples(index, y[index])))
    return Dataset.from_splits(schema, splits.values())


def hide_held_out_nodes(dataset: Dataset, node_split: np.ndarray | None = None) -> Dataset:
    """Remove the held-out nodes from the training graph, and the test nodes from validation's.

    ``node_split`` [N] has the split codes, where nodes that are not examples are held out too.
    """
    if any(data.graph is not dataset.train[0].graph for data in dataset.val + dataset.test):
        return dataset  # the splits already have separate graphs
    if dataset.schema.has_embeddings:
        raise ConfigError("dataset.inductive=true needs features; these nodes have embeddings.")
    if node_split is None:
        node_split = np.full(dataset.train[0].graph.num_src, TRAIN)
        for code, graphs in ((VAL, dataset.val), (TEST, dataset.test)):
            for data in graphs:
                node_split[data.get_examples(NodeExamples).nodes] = code
    train = [_select_nodes(data, node_split <= TRAIN) for data in dataset.train]
    val = [_select_nodes(data, node_split <= VAL) for data in dataset.val]
    return dataset.with_splits({"train": train, "val": val})


def _select_nodes(data: GraphData, node_mask: np.ndarray) -> GraphData:
    """Return the subgraph of ``data`` that ``node_mask`` [N] induces."""
    mask = torch.from_numpy(node_mask)
    graph, new_index = data.graph.select_nodes(mask), mask.cumsum(0) - 1
    indices = [np.flatnonzero(of_type) for of_type in np.split(node_mask, data.offsets[1:-1])]
    # Converted again, so that held-out rows do not influence the choice of sparse or dense storage.
    matrices = (x.to_scipy() if isinstance(x, SparseRows) else x.numpy() for x in data.x)
    x = tuple(as_features(matrix[index]) for matrix, index in zip(matrices, indices, strict=True))
    ids = data.ids and tuple(
        pa.array(names).take(index) for names, index in zip(data.ids, indices, strict=True)
    )
    examples = data.get_examples(NodeExamples)
    examples = replace(examples, nodes=new_index[examples.nodes])
    return replace(data, graph=graph, x=x, ids=ids, examples=examples)
