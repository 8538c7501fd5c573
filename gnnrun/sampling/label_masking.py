"""Masks an edge example's label, and every other label between its two nodes.

A label would return to its edge through any neighbour, so it is masked in the whole forward pass.
With time nothing is masked here: the fetcher hides each label until the label delay has passed.
"""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from gnnrun.storage.edge_data import compute_edge_aggregates, get_aggregate_dim
from gnnrun.storage.edge_examples import EdgeExamples
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.hashes import hash_nodes, hash_values
from gnnrun.storage.schema import Schema

AGGREGATE_FOLDS = 10  # of `compute_out_of_fold_aggregates`


def allows_label_inputs(schema: Schema) -> bool:
    """Return whether edge labels can be inputs. With time, that needs a label delay."""
    return schema.clock is None or schema.clock.label_delay is not None


def get_input_label_mask(data: GraphData) -> Tensor:
    """Return a mask [M] of the edge ids whose labels are inputs."""
    assert data.edge_data is not None
    return data.edge_data.labels[:, -1] > 0


def drop_labels(data: GraphData, edge_ids: Tensor | slice = slice(None)) -> GraphData:
    """Copy ``data`` without the labels of ``edge_ids``, by default all.

    Unlike `GraphData.mask_pair_labels`, the result can be merged with other graphs.
    """
    if data.times is not None or data.edge_data is None:
        return data
    mask = torch.zeros(len(data.edge_data), dtype=torch.bool)
    mask[edge_ids] = True
    return replace(data, edge_data=data.edge_data.mask_labels(mask))


def drop_example_labels(data: GraphData) -> GraphData:
    """Copy ``data`` without the labels between the endpoints of any of its examples."""
    if data.times is not None:
        return data
    return drop_labels(data, data.graph.find_edge_ids(data.get_examples(EdgeExamples).links))


def iter_label_folds(
    data: GraphData, schema: Schema, num_folds: int
) -> Iterator[tuple[Tensor, GraphData]]:
    """Yield each fold's mask [K] of the examples, and ``data`` with only those, labels masked.

    A pair's fold follows from the ids of its two nodes, so no prediction depends on which other
    examples there are. The examples whose pair has no label form one more fold.
    """
    examples, folds = data.get_examples(EdgeExamples), torch.zeros(data.num_examples).long()
    edge_ids = edge_folds = folds[:0]
    if data.times is None and (has_label := get_input_label_mask(data)).any():
        (nodes,) = hash_nodes([data], schema)
        edges = data.graph.select_edges(has_label[data.graph.edge_ids])
        labelled_pairs = hash_values(nodes[edges.src] + nodes[edges.dst])
        pairs = hash_values(examples.compute_keys(nodes, nodes[:0]))
        folds = (1 + pairs % num_folds).where(torch.isin(pairs, labelled_pairs), 0)
        edge_ids, edge_folds = edges.edge_ids, 1 + labelled_pairs % num_folds
    for fold in folds.unique():
        in_fold = data.select_examples(folds == fold)
        yield folds == fold, drop_labels(in_fold, edge_ids[edge_folds == fold]) if fold else in_fold


def compute_out_of_fold_aggregates(data: GraphData, schema: Schema) -> Tensor:
    """Return [K, 2 T] both endpoints' edge aggregates, without the labels of the example's fold.

    With time it returns [K, 0], since the sampled node features already include them.
    """
    if data.times is not None:
        return torch.empty(data.num_examples, 0)
    aggregates = torch.empty(data.num_examples, 2 * get_aggregate_dim(schema))
    for is_in_fold, fold in iter_label_folds(data, schema, AGGREGATE_FOLDS):
        assert fold.edge_data is not None
        by_node = compute_edge_aggregates(fold.edge_data, fold.graph, schema)
        aggregates[is_in_fold] = by_node[fold.get_examples(EdgeExamples).links[:, ::2]].flatten(1)
    return aggregates
