"""Runs an encoder on an `OverlayStore`, reusing hidden states that the change can't reach."""

from dataclasses import replace
from functools import partial
from typing import cast

import torch
from torch import Tensor

from gnnrun.graph.indexing import concat_ranges
from gnnrun.loaders import Loader
from gnnrun.models.label_inputs import predict_out_of_fold
from gnnrun.sampling.sampler import ALL_EDGES, NeighborSampler
from gnnrun.storage.features import Features, select_rows, to_dense
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.graph_store import GraphStore
from gnnrun.storage.overlay_store import GraphDelta, OverlayStore, gather_rows


class IncrementalEncoder:
    """Computes embeddings in a changed copy of ``base``, with no work for the rest of the graph.

    Args:
        loader: Has the encoder and the feature fetcher. It must satisfy `supports_loader`.
        base: The unchanged graph. If it has examples, only their nodes can be embedded later.
        cached_layer_count: The number of leading layers whose outputs on ``base`` are stored.
    """

    def __init__(self, loader: Loader, base: GraphData, cached_layer_count: int) -> None:
        self.encoder, self.fetcher, self.base = loader.spec.encoder, loader.fetcher, base
        self.store = self.fetcher.get_store(base)
        self.cache: dict[int, Features] = {}  # by the number of layers applied
        self.cache_rows, self.cached_fold = torch.arange(base.num_nodes), 0
        if cached_layer_count:
            batch = loader.make_batch(base)
            if batch.nodes is not None:
                self.cache_rows[batch.nodes] = torch.arange(len(batch.nodes))
            if (folds := self.encoder.get_label_folds(batch.context)) is not None:
                self.cached_fold = 0 if base.examples is None else int(folds[batch.output_index[0]])
                batch = batch.mask_labels(folds == self.cached_fold)
            states = self.encoder.iter_hidden_states(batch)
            next(states)  # the input embeddings are cheap to compute again
            self.cache = dict(zip(range(1, cached_layer_count + 1), states, strict=False))

    @staticmethod
    def supports_loader(loader: Loader) -> bool:
        """Return whether the outputs depend only on the in-edges of a few hops, unsampled."""
        return loader.prune and bool(loader.fanouts) and not loader.samples_in_evaluation

    def compute_embeddings(self, data: GraphData, delta: GraphDelta, exact: bool = True) -> Tensor:
        """Return [K, D] the final embeddings of ``data.output_nodes``.

        Args:
            data: The inputs of the nodes and edges of ``delta``, under its indices.
            delta: The change.
            exact: If False, the cached states of all unchanged nodes are held fixed.
        """
        encoder, store, nodes = self.encoder, OverlayStore(self.store, delta), data.output_nodes
        assert nodes is not None
        sampler, stale = (
            NeighborSampler(cast(GraphStore, store), [ALL_EDGES]),
            [store.changed_nodes],
        )
        for _ in self.cache:
            stale.append(self._add_successors(stale[-1]) if exact else stale[-1])

        def get_states(nodes: Tensor, depth: int, fold: int) -> Features:
            if depth == 0:
                sources = (partial(self._embed_inputs, g, fold) for g in (self.base, data))
                return store.gather_nodes(nodes, *sources)
            if depth not in self.cache or fold != self.cached_fold:
                return compute_states(nodes, depth, fold)
            return gather_rows(
                torch.isin(nodes, stale[depth]),
                lambda mask: select_rows(self.cache[depth], self.cache_rows[nodes[mask]]),
                lambda mask: compute_states(nodes[mask], depth, fold),
            )

        def compute_states(nodes: Tensor, depth: int, fold: int) -> Tensor:
            sampled, edge_x = sampler.sample(nodes), None
            (block,) = sampled.blocks
            if encoder.uses_edge_features:
                edge_x = gather_rows(
                    store.is_changed(nodes)[block.dst],
                    lambda mask: self.fetcher.fetch_edges(self.base, block.select_edges(mask)),
                    lambda mask: self.fetcher.fetch_edges(data, block.select_edges(mask)),
                )
            x = get_states(sampled.nodes, depth - 1, fold)
            return encoder.forward_layer(depth - 1, block, x, edge_x)

        folds = torch.zeros_like(nodes)
        if encoder.label_inputs is not None and data.transductive_index is not None:
            folds = encoder.label_inputs.get_folds(data.transductive_index[nodes])

        def embed_fold(_: Tensor, mask: Tensor) -> Tensor:
            fold, depth = int(folds[mask][0]), len(encoder.layers)
            return to_dense(get_states(delta.node_index[nodes[mask]], depth, fold))

        return predict_out_of_fold(folds, torch.arange(len(nodes)), embed_fold)

    def _embed_inputs(self, data: GraphData, fold: int, nodes: Tensor) -> Features:
        x, order, aggregates, context = self.fetcher.fetch_nodes(data, nodes)
        if (folds := self.encoder.get_label_folds(context)) is not None:
            context = replace(context, masked_labels=folds == fold)
        return self.encoder.embed_inputs(x, order, aggregates, context)

    def _add_successors(self, nodes: Tensor) -> Tensor:
        """Return ``nodes``, and the nodes of the base that receive a message from them."""
        indptr, indices, _ = self.fetcher.get_message_graph(self.base.graph).csr
        rows = nodes[nodes < self.base.num_nodes].numpy()
        successors = indices[concat_ranges(indptr[rows], indptr[rows + 1])]
        return torch.cat([nodes, torch.from_numpy(successors)]).unique()
