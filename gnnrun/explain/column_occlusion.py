"""Occlusion of the user's columns, by setting their features to zero."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from gnnrun.explain.occlusion import Occlusion, OcclusionKind, find_top_occlusions
from gnnrun.inference.predictor import Predictor
from gnnrun.preprocessing.columns import ColumnEncoder
from gnnrun.preprocessing.columns.numerical import EmbeddingEncoder
from gnnrun.storage.edge_examples import EdgeExamples
from gnnrun.storage.features import Features, SparseRows, to_dense
from gnnrun.storage.graph_data import Batch


@dataclass(frozen=True)
class FeatureSlice:
    """The features that encode one column."""

    name: str
    features: slice
    node_type: int = 0


def occlude_node_columns(
    predictor: Predictor, batch: Batch, score: float, score_batch: Callable[[Batch], float]
) -> Iterator[Occlusion]:
    """Yield the top columns of the output nodes of ``batch``, then those of its other nodes."""
    sizes, node_types = list(map(len, batch.x)), predictor.schema.node_types
    output_rows = batch.output_index if batch.order is None else batch.order[batch.output_index]
    is_output = torch.zeros(sum(sizes), dtype=torch.bool).index_fill_(0, output_rows, True)

    def score_without(slices: list[FeatureSlice], row_mask: Tensor, indices: Tensor) -> float:
        x, selected = list(batch.x), [slices[index] for index in indices.tolist()]
        for t in {column.node_type for column in selected}:
            columns = [column for column in selected if column.node_type == t]
            x[t] = _zero_features(x[t], row_mask.split(sizes)[t], columns)
        return score_batch(replace(batch, x=tuple(x)))

    masks: dict[OcclusionKind, Tensor] = {"column": is_output, "neighbours' column": ~is_output}
    for kind, row_mask in masks.items():
        slices = [
            FeatureSlice(f"{name} ({node_type.name})" if len(sizes) > 1 else name, features, t)
            for t, node_type in enumerate(node_types)
            if node_type.width and not node_type.structural
            for name, features in _iter_nonzero_slices(
                predictor.transformer.columns[node_type.name], batch.x[t], row_mask.split(sizes)[t]
            )
        ]
        top = find_top_occlusions(len(slices), score, partial(score_without, slices, row_mask))
        yield from (Occlusion(kind, value, name=slices[index].name) for index, value in top)


def occlude_edge_columns(
    predictor: Predictor, batch: Batch, score: float, score_batch: Callable[[Batch], float]
) -> Iterator[Occlusion]:
    """Yield the top columns of the one example edge of ``batch``, as inputs of the edge head."""
    edge, row_mask = batch.data.get_examples(EdgeExamples), torch.ones(1, dtype=torch.bool)
    encoders = [e for group in predictor.transformer.edge_columns for e in group.encoders]
    slices = [FeatureSlice(*column) for column in _iter_nonzero_slices(encoders, edge.x, row_mask)]

    def score_without(indices: Tensor) -> float:
        x = to_dense(_zero_features(edge.x, row_mask, [slices[i] for i in indices.tolist()]))
        return score_batch(replace(batch, data=batch.data.with_examples(replace(edge, x=x))))

    for index, value in find_top_occlusions(len(slices), score, score_without):
        yield Occlusion("edge's column", value, name=slices[index].name)


def _iter_nonzero_slices(
    encoders: Iterable[ColumnEncoder], x: Features, row_mask: Tensor
) -> Iterator[tuple[str, slice]]:
    """Yield the columns that are nonzero in ``x[row_mask]``; a list column, entry by entry."""
    if isinstance(x, SparseRows):
        is_nonzero = x.entries.src[row_mask[x.entries.dst]].bincount(minlength=x.shape[1]) > 0
    else:
        is_nonzero = x[row_mask].any(0)
    start = 0
    for encoder in encoders:
        name, dim = encoder.name, encoder.width
        slices = {name: slice(start, start + dim)}
        if isinstance(encoder, EmbeddingEncoder) and not encoder.flag_missing:
            slices = {f"{name}[{i}]": slice(start + i, start + i + 1) for i in range(dim)}
        yield from (item for item in slices.items() if is_nonzero[item[1]].any())
        start += dim


def _zero_features(x: Features, row_mask: Tensor, slices: list[FeatureSlice]) -> Features:
    """Zero ``slices`` in ``x[row_mask]``: the mean of a number, or no category or text."""
    feature_mask = torch.zeros(x.shape[1], dtype=torch.bool)
    for column in slices:
        feature_mask[column.features] = True
    if isinstance(x, SparseRows):
        entry_mask = row_mask[x.entries.dst] & feature_mask[x.entries.src]
        return replace(x, values=x.values.masked_fill(entry_mask, 0))
    return x.masked_fill(row_mask[:, None] & feature_mask, 0)
