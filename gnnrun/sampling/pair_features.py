"""Structural features of a node pair.

Message passing embeds each endpoint separately, so it can't detect a common neighbour.
`compute_pair_features` describes given pairs, for edge labels. `WalkFeatures` describes a node with
all of its candidates, for ranking links.
"""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor

from gnnrun.graph import Graph
from gnnrun.storage.edge_examples import EdgeExamples
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.schema import Schema

MAX_LABEL_DIM = 8  # with wider labels, which have too many products, paths are only counted
GAIN = 3  # so that these few columns are learned as fast as the endpoints' embeddings
MAX_WALK_LENGTH = 6
EASE_PENALTY = 100.0
MAX_EASE_NODES, MAX_EASE_SCORES = 4_000, 2**26  # of the smaller node type, and of all pairs


def get_pair_feature_dim(schema: Schema) -> int:
    """Return the number of pair features; 0 with time, where the graph includes the future."""
    return 0 if schema.timed else 1 + (1 + _get_label_dim(schema)) ** 2


def _get_label_dim(schema: Schema) -> int:
    return schema.edges.labels if schema.edges.labels <= MAX_LABEL_DIM else 0


def compute_pair_features(data: GraphData, schema: Schema) -> Tensor:
    """Return [K, `get_pair_feature_dim`] for the examples of ``data``, compressed by asinh.

    The first column counts the directed edges from dst to src. The others are the sum, over the
    paths src - w - dst in any directions, of [1, first edge's label] ⊗ [1, second edge's label].
    No column depends on the edge itself, so a pair that is not yet an edge gets the same features.
    """
    from gnnrun.graph import triangles

    data = data.drop_excluded_edges()
    assert data.edge_data is not None
    graph, (src, relation, dst) = data.graph, data.get_examples(EdgeExamples).links.T
    is_directed = torch.tensor([not relation.symmetric for relation in schema.relations])
    label_dim = _get_label_dim(schema)
    labels = data.edge_data.labels[:, : 0 if data.masks_all_labels else label_dim]
    # An undirected edge is stored both ways, so a node's incoming edges are all of its edges.
    adjacencies = (graph.csc, graph.csr) if schema.directed else (graph.csc,)
    paths = triangles.sum_two_hop_paths(
        adjacencies, graph.edge_ids, labels, data.masked_label_ids, src, dst
    )
    paths = F.pad(paths, (0, label_dim - labels.shape[1]) * 2)
    symmetrized = (paths + paths.mT) / 2
    paths = paths.where(is_directed[relation, None, None], symmetrized)

    reverse_count = torch.zeros(len(src))
    if schema.directed:
        reverse_count = triangles.count_edges(graph, is_directed, dst, src)
        reverse_count[(src == dst) | ~is_directed[relation]] = 0
    return GAIN * torch.cat([reverse_count[:, None], paths.flatten(1)], dim=1).asinh()


def build_adjacency(graph: Graph) -> sparse.csr_array:
    """Return [N, N] 1 for two distinct nodes that an edge joins, in any relation or direction."""
    edges = _count_edges(graph.select_edges(graph.src != graph.dst))
    return ((edges + edges.T) > 0).astype(np.float32)


def _count_edges(graph: Graph) -> sparse.csr_array:
    entries = np.ones(graph.num_edges, np.float32), (graph.src.numpy(), graph.dst.numpy())
    return sparse.csr_array(entries, shape=(graph.num_src, graph.num_src))


def fits_ease(src: range, dst: range) -> bool:
    """Return whether `compute_ease_scores` takes only seconds for the nodes ``src`` and ``dst``."""
    return min(len(src), len(dst)) <= MAX_EASE_NODES and len(src) * len(dst) <= MAX_EASE_SCORES


def compute_ease_scores(interactions: sparse.csr_array, penalty: float) -> Tensor:
    """Return [U, I] the scores of EASE (Steck 2019) for ``interactions`` X [U, I].

    With P = (XᵀX + penalty I)⁻¹ they are X - XP / diag(P). XP equals (XXᵀ + penalty I)⁻¹X, so only
    the Gram matrix of the smaller side is inverted.
    """
    is_wide = interactions.shape[0] < interactions.shape[1]
    tall = interactions.T.tocsr() if is_wide else interactions
    gram = torch.from_numpy((tall.T @ tall).toarray())
    gram.diagonal().add_(penalty)
    product = torch.from_numpy(tall @ torch.linalg.cholesky(gram).cholesky_inverse().numpy())
    product, dense = product.T if is_wide else product, torch.from_numpy(interactions.toarray())
    return dense - product * (penalty / (1 - (dense * product).sum(0)))


class WalkFeatures:
    """Features of query nodes with all their candidates, on the graph of ``data``.

    A query costs one sparse product for each walk length, O(E), whatever the degrees. The features
    of a link are the same from either end. The caller removes a training link from ``data`` first.
    """

    DIM = 2 * (MAX_WALK_LENGTH - 1) + 11

    def __init__(self, data: GraphData, schema: Schema) -> None:
        graph, self.schema, self.offsets = data.drop_excluded_edges().graph, schema, data.offsets
        # A copy, because the cache's value must not keep its key alive.
        self.adjacency, self._graph = build_adjacency(graph), replace(graph)
        self.degrees = np.diff(self.adjacency.indptr).astype(np.float32)
        self._inverse_degrees = 1 / np.maximum(self.degrees, 1)
        scale = sparse.diags_array(np.sqrt(self._inverse_degrees))
        self._normalized = (scale @ self.adjacency @ scale).tocsr()
        mean_degrees = self.adjacency @ self.degrees * self._inverse_degrees
        self._node_features = torch.from_numpy(np.log1p([self.degrees, mean_degrees]))
        has_features = torch.tensor([bool(t.width) and not t.structural for t in schema.node_types])
        node_types = data.get_node_types(torch.arange(data.num_nodes))
        self.is_cold = has_features[node_types] & torch.from_numpy(self.degrees == 0)
        self._relations: dict[int, tuple[sparse.csr_array, Tensor | None]] = {}

    def compute_features(
        self, nodes: Tensor, relations: Tensor, backward: Tensor, candidates: range
    ) -> Tensor:
        """Return [Q, C, `DIM`] for links from ``nodes`` [Q], or where ``backward``, to them."""
        columns = slice(candidates.start, candidates.stop)
        out = torch.zeros(self.DIM, len(candidates), len(nodes))
        neighbors = self.adjacency[nodes.numpy()].T.toarray("C")
        counts, normalized = neighbors, self._normalized[nodes.numpy()].T.toarray("C")
        for index in range(0, 2 * (MAX_WALK_LENGTH - 1), 2):
            counts, normalized = self.adjacency @ counts, self._normalized @ normalized
            out[index], out[index + 1] = map(
                torch.from_numpy, (counts[columns], 1e4 * normalized[columns])
            )
        allocation = self.adjacency @ (neighbors * self._inverse_degrees[:, None])
        out[-11] = 1e2 * torch.from_numpy(allocation[columns])
        out[:-10].add_(1).log_()

        query_side, candidate_side = (
            self._node_features[:, None, nodes],
            self._node_features[:, columns, None],
        )
        out[-10:-8], out[-8:-6] = (
            query_side.minimum(candidate_side),
            query_side.maximum(candidate_side),
        )
        is_directed = torch.tensor([not r.symmetric for r in self.schema.relations])[relations]
        out[-6:-4] = (query_side - candidate_side) * (is_directed * (1 - 2 * backward))
        out[-4] = torch.arange(candidates.start, candidates.stop)[:, None] == nodes
        for relation, is_backward in torch.stack([relations, backward], 1).unique(dim=0).tolist():
            index = ((relations == relation) & (backward == is_backward)).nonzero()[:, 0]
            out[-3:, :, index] = self._compute_relation_features(
                nodes[index], relation, is_backward, candidates
            )
        return out.permute(2, 1, 0)

    def _compute_relation_features(
        self, nodes: Tensor, relation: int, is_backward: int, candidates: range
    ) -> Tensor:
        """Return [3, C, Q] whether another edge joins the pair, and two scales of EASE's score."""
        if relation not in self._relations:
            self._relations[relation] = self._index_relation(relation)
        (other_edges, ease), out = (
            self._relations[relation],
            torch.zeros(3, len(candidates), len(nodes)),
        )
        rows = (other_edges.T if is_backward else other_edges)[nodes.numpy()]
        out[0] = torch.from_numpy(rows.toarray()[:, candidates.start : candidates.stop].T)
        if ease is not None:
            ends = get_relation_ranges(self.schema, self.offsets, relation)
            scores = (ease.T if is_backward else ease)[nodes - ends[is_backward].start].T
            out[1], out[2] = scores, scores / (scores.abs() + 0.02)
        return out

    def _index_relation(self, relation: int) -> tuple[sparse.csr_array, Tensor | None]:
        """Return [N, N] the pairs that other edges join, and for two node types, EASE's scores."""
        is_own = self._graph.relations == relation
        own = (_count_edges(self._graph.select_edges(is_own)) > 0).astype(np.float32)
        other_edges = build_adjacency(self._graph.select_edges(~is_own))
        if not self.schema.relations[relation].symmetric:
            other_edges = other_edges.maximum(own.T)
        src, dst = get_relation_ranges(self.schema, self.offsets, relation)
        if src == dst:
            return other_edges, None
        return other_edges, compute_ease_scores(
            own[src.start : src.stop, dst.start : dst.stop], EASE_PENALTY
        )

    @staticmethod
    def get_proximity(features: Tensor) -> Tensor:
        """Return [Q, C] the normalized counts of walks of lengths 2 and 3 in ``features``."""
        return features[..., 1].expm1() + features[..., 3].expm1()

    def find_short_paths(self, src: int, dst: int, count: int) -> list[tuple[list[int], float]]:
        """Return the nodes and the weight of up to ``count`` paths, each with another second node.

        They have two edges, or if no such path exists, three. The weight is that of all normalized
        walks of this length through the second node.
        """
        first, last = self._normalized[[src, dst]].toarray()
        first[dst] = last[src] = 0
        has_common_neighbor = bool((first * last).any())
        weights, paths = first * (last if has_common_neighbor else self._normalized @ last), []
        for node in np.argsort(-weights, stable=True)[
            : min(count, np.count_nonzero(weights))
        ].tolist():
            third = (
                []
                if has_common_neighbor
                else [int((self._normalized[[node]].toarray() * last).argmax())]
            )
            paths.append(([src, node, *third, dst], float(weights[node])))
        return paths


def get_relation_ranges(schema: Schema, offsets: list[int], relation: int) -> list[range]:
    """Return the source and the destination nodes of ``relation``, given the types' ``offsets``."""
    names = schema.relations[relation].src_type, schema.relations[relation].dst_type
    return [range(*offsets[index : index + 2]) for index in map(schema.get_type_index, names)]


_walk_features: WeakKeyDictionary[Graph, WalkFeatures] = WeakKeyDictionary()


def get_walk_features(data: GraphData, schema: Schema) -> WalkFeatures:
    """Return the `WalkFeatures` of ``data``, which are cached while its graph lives."""
    data = data.drop_excluded_edges()
    if data.graph not in _walk_features:
        _walk_features[data.graph] = WalkFeatures(data, schema)
    return _walk_features[data.graph]
