"""Occlusion: measures what a score depends on, by removing inputs and running the model again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from gnnrun.diagnostics import emit_warning
from gnnrun.inference.incremental import IncrementalEncoder
from gnnrun.inference.predictor import Predictor
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.overlay_store import GraphDelta
from gnnrun.storage.reverse_edges import get_symmetric_mask
from gnnrun.storage.schema import Schema
from gnnrun.system.progress import track_progress

GROUP_COUNT = 64  # forward passes in one round of group testing
TOP_COUNT = 10  # occlusions of each kind that are reported
LARGE_EDGE_COUNT = 50_000  # in a larger receptive field, only a shortlist of edges is measured
SHORTLIST_SIZE = 16
SCORE_TOLERANCE = 1e-6  # a smaller relative change is rounding error

OcclusionKind = Literal[
    "path", "edge", "all edges", "edge's column", "column", "neighbours' column"
]
ScoreFunction = Callable[[Tensor, GraphData], float]  # of the encoder's outputs and their graph


@dataclass(frozen=True)
class Occlusion:
    """One removed input, and the score without it."""

    kind: OcclusionKind
    score: float
    nodes: Sequence[int] = ()  # along a path or an edge
    links: Sequence[Sequence[int]] = ()  # (src, relation, dst) between consecutive nodes
    name: str = ""  # of an input that is neither
    edge_count: int = 1  # parallel edges are removed together


@dataclass(frozen=True)
class Explanation:
    """The score of a link, or of a node's or an edge's label, and its occlusions."""

    data: GraphData
    nodes: Sequence[int]  # the node, or the two endpoints
    relation: int | None  # of a link or an edge
    label: str | None  # of a node or an edge
    score: float
    score_description: str  # follows the score in a sentence: "the log-odds of ..."
    # The standard deviation of the label, or of the scores of a link's candidates. None: log-odds.
    score_std: float | None
    occlusions: Sequence[Occlusion]
    row_name: str = ""  # identifies an edge's row in the user's table


def find_top_occlusions(
    count: int, score: float, score_without: Callable[[Tensor], float]
) -> list[tuple[int, float]]:
    """Find which of ``count`` inputs change ``score`` most when they are removed.

    Args:
        count: The number of inputs.
        score: The score with all inputs.
        score_without: Maps [K] input indices to the score without those inputs.

    Returns:
        Up to `TOP_COUNT` pairs of an index and the score without that input, by ascending score.
    """
    top = _rank_occlusions(count, score, score_without)[:TOP_COUNT]
    tolerance = SCORE_TOLERANCE * max(abs(score), 1)
    return sorted((pair for pair in top if abs(score - pair[1]) > tolerance), key=lambda p: p[1])


def _rank_occlusions(
    count: int, score: float, score_without: Callable[[Tensor], float]
) -> list[tuple[int, float]]:
    """Return (index, score without it) for the inputs that were removed singly, largest first.

    Many inputs are first removed in groups, and only the top quarter of the groups is searched
    further, so the number of forward passes is logarithmic in ``count``.
    """
    candidates, generator = torch.arange(count), torch.Generator().manual_seed(0)

    def rank_groups(groups: Sequence[Tensor]) -> list[tuple[Tensor, float]]:
        scored = [(group, score_without(group)) for group in track_progress(groups, "occluding")]
        return sorted(scored, key=lambda pair: -abs(score - pair[1]))

    while len(candidates) > 2 * GROUP_COUNT:
        shuffled = candidates[torch.randperm(len(candidates), generator=generator)]
        top_groups = rank_groups(shuffled.tensor_split(GROUP_COUNT))[: GROUP_COUNT // 4]
        candidates = torch.cat([group for group, _ in top_groups])
    return [(int(index), value) for index, value in rank_groups(list(candidates[:, None]))]


def extract_receptive_field(predictor: Predictor, data: GraphData, nodes: Tensor) -> GraphData:
    """Keep only the edges that can affect the outputs of ``nodes`` [K]. No node is renumbered."""
    encoder, graph = predictor.model.encoder, data.graph
    if not encoder.local or not encoder.layers:
        return data
    # The outermost nodes contribute their degrees and, in structural features, their neighbours'.
    hops = len(encoder.layers) + any(t.structural for t in predictor.schema.node_types)
    node_mask = torch.zeros(graph.num_src, dtype=torch.bool).index_fill_(0, nodes, True)
    for _ in range(hops + 1):
        edge_mask = node_mask[graph.src] | node_mask[graph.dst]
        node_mask[graph.src[edge_mask]] = node_mask[graph.dst[edge_mask]] = True
    return replace(data, graph=graph.select_edges(edge_mask))


class EdgeRemover:
    """Removes links from ``data``: all their parallel edges, and both directions if undirected."""

    def __init__(self, data: GraphData, schema: Schema) -> None:
        self.data = data
        self.is_symmetric = get_symmetric_mask(schema)
        self.edge_keys = self.compute_keys(data.graph.triples)

    def compute_keys(self, links: Tensor) -> np.ndarray:
        """Return [K] keys of ``links`` [K, 3], equal for both directions of an undirected link."""
        (src, relation, dst), node_count = links.T, self.data.graph.num_src
        is_reversed = self.is_symmetric[relation] & (src > dst)
        pairs = torch.where(is_reversed, dst * node_count + src, src * node_count + dst)
        return (relation * node_count**2 + pairs).numpy()

    def match_links(self, links: Tensor) -> Tensor:
        """Return the [E] mask of the edges that belong to ``links`` [K, 3]."""
        return torch.from_numpy(np.isin(self.edge_keys, self.compute_keys(links)))

    def remove_links(self, links: Tensor) -> GraphData:
        """Return the data without ``links`` [K, 3]."""
        return replace(self.data, graph=self.data.graph.select_edges(~self.match_links(links)))

    def count_edges(self, links: Tensor) -> int:
        """Count the edges of ``links`` [K, 3]. An undirected edge counts once."""
        graph = self.data.graph.select_edges(self.match_links(links))
        return int((~self.is_symmetric[graph.relations] | (graph.src <= graph.dst)).sum())

    def get_incident_links(self, nodes: Tensor) -> Tensor:
        """Return the distinct [K, 3] links at ``nodes``. An undirected one starts at that node."""
        links = self.data.graph.triples
        links = torch.cat([links[torch.isin(links[:, column], nodes)] for column in (0, 2)])
        return links[np.unique(self.compute_keys(links), return_index=True)[1]]


def occlude_edges(
    predictor: Predictor, data: GraphData, nodes: Tensor, score: float, score_from: ScoreFunction
) -> list[Occlusion]:
    """Return the top edges of ``nodes`` [K], followed by the occlusion of all their edges."""
    remover = EdgeRemover(data, predictor.schema)
    all_links = links = remover.get_incident_links(nodes)
    if not len(links):
        return []

    def score_without(removed_links: Tensor) -> float:
        occluded = remover.remove_links(removed_links)
        return score_from(predictor.compute_outputs(occluded), occluded)

    is_large = data.graph.num_edges > LARGE_EDGE_COUNT and len(links) > SHORTLIST_SIZE
    if is_large and IncrementalEncoder.supports_loader(predictor.loader):
        links = _select_shortlist(predictor, remover, nodes, links, score_from)
    occlusions = []
    for index, value in find_top_occlusions(len(links), score, lambda i: score_without(links[i])):
        link, edge_count = links[index].tolist(), remover.count_edges(links[index, None])
        occlusions.append(Occlusion("edge", value, link[::2], [link], edge_count=edge_count))
    edge_count = remover.count_edges(all_links)
    name = f"all {edge_count:,} edges" if edge_count > 1 else "the only edge"
    return [*occlusions, Occlusion("all edges", score_without(all_links), name=name)]


def _select_shortlist(
    predictor: Predictor,
    remover: EdgeRemover,
    nodes: Tensor,
    links: Tensor,
    score_from: ScoreFunction,
) -> Tensor:
    """Return the top ``links`` of ``nodes``, with the states of all other nodes held fixed."""
    emit_warning(
        "approximate_edge_search",
        f"The neighbourhood is large, so an approximation chose {SHORTLIST_SIZE} edges to remove. "
        "Each fall shown is exact, but an edge that matters more may have been missed.",
    )
    loader, data, encoder = predictor.loader, remover.data, predictor.model.encoder
    incremental = IncrementalEncoder(loader, data, len(encoder.layers) - 1)
    incident_edges = data.graph.select_edges(remover.match_links(links))
    incident = EdgeRemover(replace(data, graph=incident_edges), predictor.schema)
    node_index = torch.arange(data.num_nodes)

    def estimate_without(indices: Tensor) -> float:
        store = loader.fetcher.get_store(incident.remove_links(links[indices]))
        occluded = data.exclude_edges(incident_edges.edge_ids[incident.match_links(links[indices])])
        delta = GraphDelta(store, node_index, changed=nodes)
        return score_from(
            encoder.head(incremental.compute_embeddings(occluded, delta, exact=False)), occluded
        )

    ranked = _rank_occlusions(len(links), estimate_without(torch.arange(0)), estimate_without)
    return links[[index for index, _ in ranked[:SHORTLIST_SIZE]]]
