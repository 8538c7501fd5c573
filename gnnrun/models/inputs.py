"""Projects the features of every node type to one dimension."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Literal

import torch
from torch import Tensor, nn

from gnnrun import ops
from gnnrun.errors import ConfigError, DataError
from gnnrun.models.layers.layer import Linear
from gnnrun.models.standardization import PiecewiseLinearEncoder, StandardizedLinear
from gnnrun.preprocessing.dataset_statistics import FEW_FEATURES
from gnnrun.storage.features import Features, SparseRows, to_dense
from gnnrun.storage.schema import NodeType

InputMode = Literal["raw", "projected", "one_hot"]


class InputEncoder(nn.Module):
    """Turns the features of each node type into one [N, ``width``] matrix.

    ``mode="projected"`` gives each type a linear map of its features, or an embedding table.
    ``"raw"`` passes on the features of a single node type, and is otherwise ``"projected"``.
    ``"one_hot"`` passes on each node's index [N], for a layer that looks its weights up.
    """

    def __init__(
        self,
        node_types: tuple[NodeType, ...],
        mode: InputMode,
        hidden: int,
        dropout: float,
        node_dropout: float = 0.0,
        standardize: bool = False,
        bins: int = 0,
    ) -> None:
        super().__init__()
        self.dropout, self.node_dropout, self.one_hot = dropout, node_dropout, mode == "one_hot"
        self.type_offsets = [0, *accumulate(node_type.vectors for node_type in node_types)]
        self.anchor = nn.Buffer(torch.empty(0), persistent=False)  # gives the model's device
        self.maps = nn.ModuleList()  # by index: a type's name need not be a valid attribute name
        if self.one_hot:
            if featured := [t.name for t in node_types if t.width]:
                raise ConfigError(
                    f"model.inputs=one_hot is for nodes without features, and {featured[0]!r} "
                    "nodes have some. Use model.inputs=projected."
                )
            self.width = self.type_offsets[-1]
        elif mode == "raw" and len(node_types) == 1 and node_types[0].width:
            self.width = node_types[0].width
        else:
            self.width = hidden
            self.maps.extend(_build_projection(t, hidden, standardize, bins) for t in node_types)

    def fit_statistics(
        self, x_by_graph: Sequence[tuple[Features, ...]], excluded: Mapping[int, Sequence[int]]
    ) -> None:
        """Fit the standardization on the training graphs' features, less those ``excluded``.

        Both arguments are indexed by node type.
        """
        for index, module in enumerate(self.maps):
            if isinstance(module, StandardizedLinear):
                module.fit([x[index] for x in x_by_graph], excluded.get(index, ()))

    def forward(self, x_by_type: tuple[Features, ...], order: Tensor | None) -> Features:
        """Encode ``Batch.x``, and permute the result by ``Batch.order``."""
        rate = self.dropout if self.training else 0.0
        inputs = [self._to_device(x) for x in x_by_type]
        if self.one_hot:
            if any(bool((to_dense(ids) < 0).any()) for ids in x_by_type):
                raise DataError("A node is new, and model.inputs=one_hot has no input for it.")
            offsets = self.type_offsets
            encoded = [to_dense(ids) + offset for ids, offset in zip(inputs, offsets, strict=False)]
        elif self.maps:
            encoded = [
                ops.apply_dropout(module(x), rate)
                if isinstance(module, NodeEmbedding)
                else module(ops.apply_dropout(x, rate))
                for module, x in zip(self.maps, inputs, strict=True)
            ]
        else:
            return ops.apply_dropout(inputs[0], rate)
        x = encoded[0] if len(encoded) == 1 else torch.cat(encoded)
        if self.node_dropout and self.training:
            x = x * torch.dropout(x.new_ones(len(x), 1), self.node_dropout, True)
        return x if order is None else ops.take(x, order)

    def _to_device(self, x: Features) -> Features:
        if isinstance(x, SparseRows):
            return replace(x, values=ops.placed(x.values, self.anchor.device))
        x = ops.placed(x, self.anchor.device)
        return x.float() if x.is_floating_point() else x  # a file's features may be float16


def _build_projection(node_type: NodeType, hidden: int, standardize: bool, bins: int) -> nn.Module:
    if not node_type.width:
        return NodeEmbedding(node_type.vectors, hidden)
    if bins and not node_type.structural and node_type.width <= FEW_FEATURES:
        return PiecewiseLinearEncoder(node_type.width, hidden, bins)
    is_standardized = standardize and not node_type.structural
    return (StandardizedLinear if is_standardized else Linear)(node_type.width, hidden)


class NodeEmbedding(nn.Embedding):
    """A learned embedding for each node of a type that has no features."""

    def __init__(self, num_nodes: int, dim: int) -> None:
        # A small initialisation: distinct initial embeddings help a model memorise its labels.
        super().__init__(num_nodes, dim, _weight=0.01 * torch.randn(num_nodes, dim))

    def forward(self, ids: Tensor) -> Tensor:
        """Return [N, D] the embeddings of ``ids`` [N]. A new node, whose id is -1, gets zeros."""
        if not self.training:
            return self.weight.index_select(0, ids.clamp_min(0)) * (ids >= 0)[:, None]
        return super().forward(ids) if self.sparse else self.weight.index_select(0, ids)
