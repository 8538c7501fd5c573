"""A graph's edges, and the structures derived from them, each built on first use and cached."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from gnnrun.errors import DataError
from gnnrun.graph.indexing import (
    CSR,
    compute_pair_keys,
    compute_reciprocal,
    expand_ranges,
)

if TYPE_CHECKING:
    import dgl

MAX_SIZE = 2**31 - 1  # kernels and DGL graphs index with int32


@dataclass(frozen=True, eq=False)
class Graph:
    """Directed edges from ``num_src`` sources to ``num_dst`` destinations, in COO form.

    In a whole graph these are the same nodes. In a message-passing block the destinations are the
    first sources, as in DGL. A heterogeneous graph is flattened: nodes are indexed type after type,
    and each edge has the index of its relation.

    Each edge has an id, which it keeps in subgraphs, blocks, batches and reverse edges. Its
    features, label and time are looked up by that id. An edge that a layer adds has the id -1.
    """

    src: Tensor  # [E]
    dst: Tensor  # [E]
    num_src: int
    num_dst: int
    relation: Tensor | None = None  # [E]; None is relation 0 throughout
    weight: Tensor | None = None  # [E]
    graph_index: Tensor | None = None  # [N] each node's graph in a batch of graphs
    global_degree: Tensor | None = None  # [N] in a block: the whole graph's degree_with_self_loops
    edge_id: Tensor | None = None  # [E]; None if each edge's id is its index
    node_type: Tensor | None = None  # [N] of each source; None is type 0 throughout
    num_added: int = 0  # how many of the last edges a layer added, if ``edge_id`` is None

    def __post_init__(self) -> None:
        # Neither our kernels nor DGL's check bounds.
        if max(self.num_src, self.num_dst, self.num_edges) > MAX_SIZE:
            raise DataError(f"A graph may have at most {MAX_SIZE:,} nodes and as many edges.")
        columns = (self.src, self.dst, self.relation, self.weight, self.edge_id)
        if any(column is not None and column.shape != (self.num_edges,) for column in columns):
            raise DataError("Each column of a graph must have one entry for each edge.")
        for name, nodes, size in (("src", self.src, self.num_src), ("dst", self.dst, self.num_dst)):
            for index in map(int, torch.aminmax(nodes)) if self.num_edges else ():
                if not 0 <= index < size:
                    raise DataError(f"An edge's {name} is node {index}, outside the {size} nodes.")

    @staticmethod
    def from_dgl(graph: Graph | dgl.DGLGraph) -> Graph:
        """Convert a DGL graph or block, reusing the result while its edges are unchanged."""
        if isinstance(graph, Graph):
            return graph
        import dgl

        if len(graph.canonical_etypes) > 1:
            raise DataError("Flatten a heterograph first, with dgl.to_homogeneous(graph).")
        src, dst = (nodes.long() for nodes in graph.edges())
        relation, graph_index = graph.edata.get(dgl.ETYPE), None
        if graph.batch_size > 1 and not graph.is_block:
            graph_index = torch.repeat_interleave(graph.batch_num_nodes().long())
        converted = Graph(
            src,
            dst,
            graph.num_src_nodes(),
            graph.num_dst_nodes(),
            None if relation is None else relation.long(),
            graph_index=graph_index,
            edge_id=graph.edata.get(dgl.EID),
            node_type=graph.srcdata.get(dgl.NTYPE),
        )
        if graph not in _CONVERTED or not _CONVERTED[graph]._has_same_edges(converted):
            _CONVERTED[graph] = converted
        return _CONVERTED[graph]

    def _has_same_edges(self, other: Graph) -> bool:
        return (
            (self.num_src, self.num_dst) == (other.num_src, other.num_dst)
            and self.src.equal(other.src)
            and self.dst.equal(other.dst)
            and self.relations.equal(other.relations)
            and self.edge_ids.equal(other.edge_ids)
            and self.node_types.equal(other.node_types)
        )

    def to(self, device: torch.device | str) -> Graph:
        """Return the graph with its tensors on ``device``. `csc` and `csr` stay NumPy arrays."""
        return move_tensors(self, device)

    @property
    def num_edges(self) -> int:
        return len(self.src)

    @property
    def relations(self) -> Tensor:
        return torch.zeros_like(self.src) if self.relation is None else self.relation

    @property
    def weights(self) -> Tensor:
        return torch.ones_like(self.src, dtype=torch.float) if self.weight is None else self.weight

    @property
    def has_default_ids(self) -> bool:
        """Whether each edge's id is its index."""
        return self.edge_id is None and self.num_added == 0

    @cached_property
    def edge_ids(self) -> Tensor:
        if self.edge_id is not None:
            return self.edge_id
        ids = torch.arange(self.num_edges, device=self.src.device)
        ids[self.num_edges - self.num_added :] = -1
        return ids

    @property
    def node_types(self) -> Tensor:
        return self.src.new_zeros(self.num_src) if self.node_type is None else self.node_type

    @property
    def triples(self) -> Tensor:
        """[E, 3] source, relation and destination."""
        return torch.stack([self.src, self.relations, self.dst], dim=1)

    @cached_property
    def bipartite(self) -> dgl.DGLGraph:
        """The same edges, in the same order, as a DGL block."""
        from gnnrun.graph.dgl_block import create_dgl_block

        return create_dgl_block(self.src, self.dst, self.num_src, self.num_dst)

    @cached_property
    def homogeneous(self) -> dgl.DGLGraph:
        """As ``dgl.to_homogeneous`` or ``dgl.to_block`` returns it, for layers written for DGL."""
        import dgl

        if self.num_src == self.num_dst:
            graph = dgl.graph((self.src, self.dst), num_nodes=self.num_src)
        else:
            graph = dgl.create_block((self.src, self.dst), self.num_src, self.num_dst)
        graph.edata[dgl.ETYPE] = self.relations
        graph.edata[dgl.EID] = self.edge_ids
        graph.srcdata[dgl.NTYPE] = self.node_types
        return graph

    @cached_property
    def csc(self) -> CSR:
        """The edges grouped by destination."""
        from gnnrun.graph import sorting

        return sorting.build_csr(self.dst, self.src, self.num_dst)

    @cached_property
    def csr(self) -> CSR:
        """The edges grouped by source."""
        from gnnrun.graph import sorting

        return sorting.build_csr(self.src, self.dst, self.num_src)

    @cached_property
    def degree(self) -> Tensor:
        """[N] the weighted in-degree."""
        degree = torch.zeros(self.num_dst, device=self.dst.device)
        return degree.index_add_(0, self.dst, self.weights)

    @cached_property
    def inverse_degree(self) -> Tensor:
        return compute_reciprocal(self.degree)

    @cached_property
    def mean_weight(self) -> Tensor:
        """[E] weights that sum to 1 for each destination."""
        return self.weights * self.inverse_degree.index_select(0, self.dst)

    @property
    def _needs_self_loop(self) -> Tensor:
        mask = self.dst.new_ones(self.num_dst, dtype=torch.bool)
        return mask.index_fill_(0, self.dst[self.src == self.dst], False)

    @cached_property
    def with_self_loops(self) -> Graph:
        """The graph with a self-loop of weight 1 on each destination that has none."""
        nodes = self._needs_self_loop.nonzero()[:, 0]
        return self.add_edges(Graph(nodes, nodes, self.num_src, self.num_dst, num_added=len(nodes)))

    @cached_property
    def degree_with_self_loops(self) -> Tensor:
        """[N] each source's weighted in-degree in the whole graph, with self-loops."""
        if self.global_degree is not None:
            return self.global_degree
        if self.num_src != self.num_dst:
            raise DataError("This layer needs the whole graph's degrees, which the block lacks.")
        return self.degree + self._needs_self_loop

    @cached_property
    def symmetric_weight(self) -> Tensor:
        """[E] the entries of D^-1/2 (A + I) D^-1/2, for the edges of `with_self_loops`."""
        scale, graph = compute_reciprocal(self.degree_with_self_loops).sqrt(), self.with_self_loops
        return graph.weights * scale[graph.src] * scale[graph.dst]

    @cached_property
    def dst_segments(self) -> RelationSegments:
        return RelationSegments.from_csr(self.relations, self.csc)

    @cached_property
    def src_segments(self) -> RelationSegments:
        return RelationSegments.from_csr(self.relations, self.csr)

    @cached_property
    def edge_segments(self) -> RelationSegments:
        """One segment for each edge, whose ``node`` is that edge's index."""
        relation, order = self.relations.sort(stable=True)
        return RelationSegments(order, relation, order.argsort(), self.num_edges)

    @cached_property
    def into_segments(self) -> Graph:
        """The same edges, each ending in the segment of its relation and destination."""
        dst = self.dst_segments
        return Graph(self.src, dst.edge_segment, self.num_src, len(dst), weight=self.weight)

    @cached_property
    def between_segments(self) -> Graph:
        """The same edges, from (relation, source) segments to (relation, destination) segments."""
        src, dst = self.src_segments, self.dst_segments
        return Graph(src.edge_segment, dst.edge_segment, len(src), len(dst), weight=self.weight)

    def build_structures(self, structures: Iterable[str]) -> None:
        """Build cached attributes, such as ``"with_self_loops.csc"``, ahead of their use."""
        for name in structures:
            attrgetter(name)(self)

    def release_structures(self, structures: Iterable[str]) -> None:
        """Free cached attributes, such as ``"csc"``. They are built again on their next use."""
        for name in structures:
            vars(self).pop(name, None)

    def select_edges(self, index: Tensor) -> Graph:
        """Return the subgraph with all nodes and the edges of ``index``, a mask or indices."""
        index = index.nonzero()[:, 0] if index.dtype == torch.bool else index
        return replace(
            self,
            src=self.src.index_select(0, index),
            dst=self.dst.index_select(0, index),
            relation=select_optional(self.relation, index),
            weight=select_optional(self.weight, index),
            edge_id=index if self.has_default_ids else self.edge_ids.index_select(0, index),
            num_added=0,
        )

    def select_nodes(self, mask: Tensor) -> Graph:
        """Return the subgraph induced by the nodes in ``mask`` [N], reindexed in order."""
        new_index, size = mask.cumsum(0) - 1, int(mask.sum())
        edges = self.select_edges(mask[self.src] & mask[self.dst])
        return replace(
            edges,
            src=new_index[edges.src],
            dst=new_index[edges.dst],
            num_src=size,
            num_dst=size,
            node_type=None if self.node_type is None else self.node_type[mask],
        )

    def add_edges(self, other: Graph) -> Graph:
        """Return the graph with the edges of ``other``, which has the same nodes, appended."""
        has_one_relation = self.relation is None and other.relation is None
        needs_ids = self.edge_id is not None or other.num_added < other.num_edges
        return replace(
            self,
            src=torch.cat([self.src, other.src]),
            dst=torch.cat([self.dst, other.dst]),
            relation=None if has_one_relation else torch.cat([self.relations, other.relations]),
            weight=None if self.weight is None else torch.cat([self.weight, other.weights]),
            edge_id=torch.cat([self.edge_ids, other.edge_ids]) if needs_ids else None,
            num_added=0 if needs_ids else self.num_added + other.num_added,
        )

    @cached_property
    def _sorted_ids(self) -> tuple[Tensor, Tensor]:
        return self.edge_ids.sort()

    @cached_property
    def _sorted_pairs(self) -> tuple[Tensor, Tensor]:
        return compute_pair_keys(self.src, self.dst, self.num_src).sort()

    def select_edge_ids(self, edge_ids: Tensor) -> Graph:
        """Return the subgraph of the edges with the distinct ``edge_ids``, by binary search."""
        if self.has_default_ids:
            return self.select_edges(edge_ids)
        return self.select_edges(_find_all(*self._sorted_ids, edge_ids))

    def find_edge_ids(self, links: Tensor, by_pair: bool = True) -> Tensor:
        """Return the sorted ids of the edges that are among ``links`` [K, 3], by binary search.

        With ``by_pair``, all edges between a link's endpoints match, in any direction or relation.
        """
        size = self.num_src
        keys = compute_pair_keys(links[:, 0], links[:, 2], size).unique()
        edges = self.select_edges(_find_all(*self._sorted_pairs, keys))
        if by_pair:
            return edges.edge_ids.unique()
        scale = links.new_tensor([size, size**2, 1])
        is_link = torch.isin((edges.triples * scale).sum(1), (links * scale).sum(1))
        return edges.edge_ids[is_link].unique()


@dataclass(frozen=True, eq=False)
class RelationSegments:
    """The S (relation, node) pairs that have an edge, sorted by relation.

    A relation's weight matrix is applied once for each segment, not for each edge or each node.
    """

    node: Tensor  # [S]
    relation: Tensor  # [S]
    edge_segment: Tensor  # [E] each edge's segment
    num_nodes: int

    @staticmethod
    def from_csr(relation: Tensor, csr: CSR) -> RelationSegments:
        """Build the segments of the nodes that ``csr`` groups by, given ``relation`` [E]."""
        from gnnrun.graph import sorting

        lowest, highest = map(int, torch.aminmax(relation)) if len(relation) else (0, 0)
        if lowest < 0:
            raise DataError(f"An edge has relation {lowest}; relations are numbered from 0.")
        arrays = sorting.build_segments(csr, relation, highest + 1)
        node, relation, edge_segment = (torch.from_numpy(a).to(relation.device) for a in arrays)
        return RelationSegments(node, relation, edge_segment, len(csr.indptr) - 1)

    def __len__(self) -> int:
        return len(self.node)

    def get_relation_offsets(self, num_relations: int) -> np.ndarray:
        """Return [R + 1] the first segment of each relation."""
        offsets = np.searchsorted(self.relation.cpu().numpy(), np.arange(num_relations + 1))
        if offsets[-1] < len(self):
            last = int(self.relation[-1])
            raise DataError(f"An edge has relation {last}; the layer has only {num_relations}.")
        return offsets

    @cached_property
    def to_nodes(self) -> Graph:
        """One edge from each segment to its node."""
        segments = torch.arange(len(self), device=self.node.device)
        return Graph(segments, self.node, len(self), self.num_nodes)

    @cached_property
    def from_nodes(self) -> Graph:
        """One edge to each segment from its node."""
        return Graph(self.node, self.to_nodes.src, self.num_nodes, len(self))


def select_optional(values: Tensor | None, index: Tensor) -> Tensor | None:
    """Return the rows ``index`` of ``values``, or None if ``values`` is None."""
    return None if values is None else values.index_select(0, index)


def move_tensors(record: Any, device: torch.device | str) -> Any:
    """Return a copy of the dataclass ``record`` with its tensor fields on ``device``."""
    values = {field.name: getattr(record, field.name) for field in fields(record)}
    return replace(record, **{k: v.to(device) for k, v in values.items() if isinstance(v, Tensor)})


def _find_all(sorted_keys: Tensor, order: Tensor, keys: Tensor) -> Tensor:
    """Return the entries of ``order`` whose sorted key is among the distinct ``keys``."""
    start, stop = (torch.searchsorted(sorted_keys, keys, right=right) for right in (False, True))
    return order[expand_ranges(start, stop - start)[1]]


_CONVERTED: WeakKeyDictionary[dgl.DGLGraph, Graph] = WeakKeyDictionary()
