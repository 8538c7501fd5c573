"""Gathers the model's inputs for sampled blocks or for a whole graph."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from gnnrun.graph import Graph
from gnnrun.graph.graph import select_optional
from gnnrun.graph.indexing import exclude_indices
from gnnrun.sampling.edge_subset import EdgeSubset, NodeSum
from gnnrun.sampling.sampler import ALL_EDGES, SamplerOutput
from gnnrun.sampling.structural_features import StructuralFeatures
from gnnrun.sampling.temporal_aggregates import PastEdges, TemporalAggregator
from gnnrun.sampling.temporal_store import build_temporal_store
from gnnrun.storage.edge_data import build_edge_aggregates, build_edge_inputs, sum_edge_data
from gnnrun.storage.features import Features, to_dense
from gnnrun.storage.graph_data import Batch, GraphData
from gnnrun.storage.graph_store import GraphStore
from gnnrun.storage.node_context import NodeContext, count_in_edges
from gnnrun.storage.reverse_edges import add_reverse_edges
from gnnrun.storage.schema import Schema
from gnnrun.storage.time_format import ALWAYS
from gnnrun.storage.times import compute_age, encode_age

T = TypeVar("T")


@dataclass(frozen=True)
class InputSpec:
    """The inputs that a model takes beside node features."""

    inverse: bool = True  # a reverse edge for each edge of a directed relation
    by_relation: bool = False  # a uniform fan-out applies to each relation
    edge_features: bool = True
    edge_aggregates: bool = True
    degree_dim: int = 0  # the columns of `NodeContext.degrees`
    transductive: bool = False  # `NodeContext.transductive_index`


class NodeInputs(NamedTuple):
    """The inputs of K nodes, in the order of the arguments of ``Encoder.embed_inputs``."""

    x: tuple[Features, ...]  # by node type
    order: Tensor | None  # [K] each node's row in the concatenated ``x``; None if in order
    edge_aggregates: Tensor | None  # [K, T]
    context: NodeContext


class FeatureFetcher:
    """Builds a `Batch`, leaving out the future, excluded edges and masked labels.

    Whatever depends on a whole graph is computed once, and is cached while that graph lives. After
    that, fetching for sampled blocks takes no time in proportion to the graph.
    """

    def __init__(self, schema: Schema, spec: InputSpec) -> None:
        self.schema, self.spec = schema, spec
        self._cache: WeakKeyDictionary[Graph, dict[str, Any]] = WeakKeyDictionary()

    def _get_cached(self, graph: Graph, name: str, build: Callable[[], T], *inputs: object) -> T:
        """Return ``build()``, cached until one of its ``inputs`` is another object.

        The result must not refer to ``graph``, or it would keep its own entry alive.
        """
        entries = self._cache.setdefault(graph, {})
        if name not in entries or list(map(id, entries[name][0])) != list(map(id, inputs)):
            entries[name] = inputs, build()
        return entries[name][1]

    def get_message_graph(self, graph: Graph) -> Graph:
        """Return ``graph``, with reverse edges for directed relations if ``spec.inverse``."""
        if not (self.spec.inverse and self.schema.directed):
            return graph
        return self._get_cached(graph, "messages", partial(add_reverse_edges, graph, self.schema))

    def get_store(self, data: GraphData) -> GraphStore:
        """Return the store of the message graph of ``data``."""
        graph, times = self.get_message_graph(data.graph), data.times
        if times is None:
            build = partial(GraphStore.from_graph, graph, self.spec.by_relation)
            return self._get_cached(data.graph, "store", build)
        build = partial(build_temporal_store, data, graph, self.schema)
        return self._get_cached(data.graph, "store", build, times.nodes, times.edges, *data.x)

    def fetch_full_batch(self, data: GraphData, num_layers: int) -> Batch:
        """Return the batch in which each of ``num_layers`` layers runs on the whole graph."""
        assert data.times is None, "a whole graph with time contains the future"
        data = data.drop_excluded_edges()
        graph, rows = self.get_message_graph(data.graph), data.output_nodes
        if rows is not None and rows.equal(torch.arange(graph.num_src)):
            rows = None
        x, order, aggregates, context = self.fetch_nodes(data, None)
        edge_x = self.fetch_edges(data, graph)
        edge_inputs = () if edge_x is None else (edge_x,) * num_layers
        return Batch((graph,) * num_layers, x, order, rows, data, edge_inputs, aggregates, context)

    def fetch_batch(self, data: GraphData, sampled: SamplerOutput) -> Batch:
        """Return the batch of the blocks that were ``sampled`` from the store of ``data``."""
        if sampled.edge_limit is None:
            excluded = _get_excluded(data)
            inputs = self._fetch_static_nodes(data, sampled.nodes, excluded)
            blocks = self._update_degrees(data, sampled, excluded)
        else:
            inputs, blocks = self._fetch_temporal_nodes(data, sampled, sampled.edge_limit)
        by_block = zip(blocks, sampled.edge_times, strict=True)
        fetched = (self.fetch_edges(data, b, time, sampled.edge_limit) for b, time in by_block)
        edge_x = tuple(rows for rows in fetched if rows is not None)
        x, order, aggregates, context = inputs
        return Batch(
            blocks, x, order, sampled.seed_rows, data, edge_x, aggregates, context, sampled.nodes
        )

    def fetch_edges(
        self,
        data: GraphData,
        graph: Graph,
        time: Tensor | None = None,
        limit: Tensor | None = None,
    ) -> Tensor | None:
        """Return [E, W] the ``edge_x`` of ``graph``, whose edge ids refer to ``data``; or None.

        With time, ``time`` [E] is each edge's and ``limit`` each destination's. An edge then has
        its age, and its label only if it is older than the label delay.
        """
        if data.edge_data is None or not self.spec.edge_features:
            return None
        x, labels = data.edge_data.x.index_select(0, graph.edge_ids).float(), None
        if self.schema.edges.labels:
            labels = data.get_edge_labels(graph.edge_ids)
        if time is not None and limit is not None and (clock := self.schema.clock) is not None:
            limit = limit.index_select(0, graph.dst)
            x = torch.cat([x, encode_age(compute_age(limit, time, clock), clock)], dim=1)
            if labels is not None:
                labels.masked_fill_((time >= limit - (clock.label_delay or 0))[:, None], 0)
        x = x if labels is None else torch.cat([x, labels], dim=1)
        return build_edge_inputs(x, graph, self.schema, self.spec.inverse)

    def fetch_nodes(self, data: GraphData, nodes: Tensor | None) -> NodeInputs:
        """Return the inputs of the distinct ``nodes``, or of all nodes, of data without time."""
        return self._fetch_static_nodes(data, nodes, _get_excluded(data))

    def _fetch_static_nodes(
        self, data: GraphData, nodes: Tensor | None, excluded: EdgeSubset | None
    ) -> NodeInputs:
        graph, aggregates, degrees = data.graph, None, None
        index = torch.arange(graph.num_src) if nodes is None else nodes
        rows_by_type, order = data.features.group_by_type(index)
        x: list[Features] = []
        for type_index, rows in enumerate(rows_by_type):
            if self.schema.node_types[type_index].structural:
                build = partial(StructuralFeatures, graph, len(self.schema.relations))
                structure = self._get_cached(graph, "structure", build)
                x.append(structure.compute_features(graph, index[rows], excluded))
            elif nodes is None:
                x.append(data.x[type_index])  # not a copy, so that it moves to a GPU only once
            else:
                x.append(data.features.get_features(type_index, nodes[rows], None))
        if self.spec.edge_aggregates and data.edge_data is not None:
            aggregates = self._fetch_edge_aggregates(data, index, excluded)
        if self.spec.degree_dim:
            degrees = self._get_sums(data, "degrees", self._count_messages, index, excluded).log1p()
        context = self._build_context(data, index, degrees)
        return NodeInputs(tuple(x), None if nodes is None else order, aggregates, context)

    def _get_sums(
        self,
        data: GraphData,
        name: str,
        node_sum: NodeSum,
        nodes: Tensor,
        excluded: EdgeSubset | None,
        *inputs: object,
    ) -> Tensor:
        """Return the rows ``nodes`` of ``node_sum`` on the graph without the ``excluded`` edges."""
        sums = self._get_cached(data.graph, name, partial(node_sum, data.graph), *inputs)
        sums = sums.index_select(0, nodes)
        return sums if excluded is None else sums - excluded.compute_sums(node_sum, nodes)

    def _count_messages(self, graph: Graph) -> Tensor:
        return count_in_edges(self.get_message_graph(graph), self.spec.degree_dim)

    def _sum_weights_and_loops(self, graph: Graph) -> Tensor:
        """Return [N, 2] each node's weighted in-degree and number of self-loops."""
        graph = self.get_message_graph(graph)
        loops = torch.bincount(graph.dst[graph.src == graph.dst], minlength=graph.num_dst)
        return torch.stack([graph.degree, loops.float()], dim=1)

    def _update_degrees(
        self, data: GraphData, sampled: SamplerOutput, excluded: EdgeSubset | None
    ) -> tuple[Graph, ...]:
        """Return the blocks with a ``global_degree`` that does not count ``excluded``."""
        if excluded is None:
            return sampled.blocks
        sums = self._get_sums(data, "loops", self._sum_weights_and_loops, sampled.nodes, excluded)
        degree = sums[:, 0].clamp_min(0) + (sums[:, 1] == 0)
        return tuple(replace(b, global_degree=degree[: b.num_src]) for b in sampled.blocks)

    def _fetch_edge_aggregates(
        self, data: GraphData, nodes: Tensor, excluded: EdgeSubset | None
    ) -> Tensor:
        assert data.edge_data is not None
        node_sum = partial(sum_edge_data, data.edge_data, schema=self.schema)
        sums = self._get_sums(data, "edge_data", node_sum, nodes, excluded, data.edge_data)
        label_columns = ..., slice(sums.shape[2] - self.schema.edges.labels, None)
        if data.masks_all_labels:
            sums[label_columns] = 0
        elif (edge_ids := data.masked_label_ids) is not None:
            if excluded is not None:
                edge_ids = exclude_indices(edge_ids, excluded.edge_ids)
            masked = EdgeSubset(data.graph, edge_ids)
            sums[label_columns] -= masked.compute_sums(node_sum, nodes)[label_columns]
        return build_edge_aggregates(sums, self.schema)

    def _build_context(self, data: GraphData, nodes: Tensor, degrees: Tensor | None) -> NodeContext:
        if not self.spec.transductive:
            return NodeContext(degrees)
        index = select_optional(data.transductive_index, nodes)
        return NodeContext(degrees, torch.full_like(nodes, -1) if index is None else index)

    def _fetch_temporal_nodes(
        self, data: GraphData, sampled: SamplerOutput, limit: Tensor
    ) -> tuple[NodeInputs, tuple[Graph, ...]]:
        """Return the inputs of ``sampled.nodes`` before ``limit``, and blocks with degrees."""
        assert data.times is not None
        assert sampled.feature_limit is not None
        store, nodes, aggregates, degrees = self.get_store(data), sampled.nodes, None, None
        build = partial(TemporalAggregator, data, store, self.schema)
        inputs = store, data.edge_data, data.times.labels
        aggregator = self._get_cached(data.graph, "aggregator", build, *inputs)
        past = PastEdges(store, nodes, limit)
        degree, exists = past.count_edges()[:, 0], limit > ALWAYS

        rows_by_type, order = data.features.group_by_type(nodes)
        x: list[Features] = []
        for type_index, rows in enumerate(rows_by_type):
            node_type, before = self.schema.node_types[type_index], sampled.feature_limit[rows]
            if node_type.structural:
                x.append(torch.stack([torch.ones_like(degree[rows]), degree[rows].log1p()], dim=1))
                continue
            x.append(data.features.get_features(type_index, nodes[rows], before))
            if node_type.width and not exists[rows].all():
                x[-1] = to_dense(x[-1]) * exists[rows, None]
        if self.spec.edge_aggregates:
            aggregates = aggregator.compute_aggregates(past, nodes, limit)
        if dim := self.spec.degree_dim:
            degrees = past.count_edges(torch.arange(dim) if dim > 1 else None, dim).log1p()

        blocks, weight = [], aggregator.compute_mean_weight(past, degree)
        for block, fanout in zip(sampled.blocks, sampled.fanouts, strict=True):
            count = degree if fanout == ALL_EDGES else degree.clamp_max(fanout)
            blocks.append(replace(block, global_degree=(1 + count * weight)[: block.num_src]))
        context = self._build_context(data, nodes, degrees)
        return NodeInputs(tuple(x), order, aggregates, context), tuple(blocks)


def _get_excluded(data: GraphData) -> EdgeSubset | None:
    edge_ids = data.excluded_edge_ids
    return None if edge_ids is None else EdgeSubset(data.graph, edge_ids)
