"""Explains the score of a link, by occluding the paths that carry it or its endpoints' edges."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gnnrun.diagnostics import emit_info
from gnnrun.errors import ConfigError
from gnnrun.explain.occlusion import (
    EdgeRemover,
    Explanation,
    Occlusion,
    extract_receptive_field,
    occlude_edges,
)
from gnnrun.inference.predictor import Predictor
from gnnrun.sampling.snapshots import take_current_snapshot
from gnnrun.storage.examples import LinkExamples
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.schema import Schema
from gnnrun.tasks import LinkTask
from gnnrun.tasks.link.lookup import find_link, get_endpoint_range, select_relations
from gnnrun.tasks.link.model import LinkModel
from gnnrun.tasks.link.pair_scorer import PairFeatureModel
from gnnrun.tasks.link.queries import Queries

PATH_COUNT = 5


def explain_link(
    predictor: Predictor, graphs: Sequence[GraphData], src: str, dst: str, relation: str | None
) -> Explanation:
    """Explain the link between the ids ``src`` and ``dst``. If it exists, it is removed first."""
    task, schema, encoder = predictor.model.task, predictor.schema, predictor.model.encoder
    if not isinstance(task, LinkTask):
        raise ConfigError(f"src= and dst= name a link or an edge, and this is task={task.level}.")
    relations = select_relations(relation, schema, task.target_relation_mask)
    graphs = list(map(take_current_snapshot, graphs))
    full_data, link = find_link(graphs, schema, relations, src, dst)
    data, endpoints = EdgeRemover(full_data, schema).remove_links(link), link[0, ::2].unique()
    if data.graph.num_edges < full_data.graph.num_edges:
        emit_info(
            "existing_link_removed",
            "This link is in the graph already, so it was removed and then scored. The score that "
            "predict gives may differ, because predict leaves the link in.",
        )
    model = task.build_link_model(predictor.compute_outputs(data), data)
    score, (src_node, relation_index, dst_node) = float(model.score_links(link)), link[0].tolist()
    description, score_std = _rank_link(model, data, schema, link)
    paths = model.find_paths(src_node, relation_index, dst_node, PATH_COUNT)

    def score_from(out: Tensor, occluded: GraphData) -> float:
        return float(task.build_link_model(out, occluded).score_links(link))

    occlusions, earlier_links, remover = [], link[:0], EdgeRemover(data, schema)
    for path in paths or ():
        # Otherwise a detour would get the fall of a stronger path that shares its last edge.
        links = data.graph.select_edges(torch.tensor(path.edges)).triples
        is_shared = np.isin(remover.compute_keys(links), remover.compute_keys(earlier_links))
        if not is_shared.all():
            occluded = remover.remove_links(links[torch.from_numpy(~is_shared)])
            value = score_from(predictor.compute_outputs(occluded), occluded)
            occlusions.append(Occlusion("path", value, path.nodes, links.tolist()))
        earlier_links = torch.cat([earlier_links, links])
    has_pair_features = isinstance(model, PairFeatureModel)
    if paths == [] and not has_pair_features:
        emit_info("no_path", "No path that the model follows adds to this score.")
    if not paths or has_pair_features:  # the embeddings depend on every edge of the endpoints
        if encoder.local and encoder.layers:
            if not has_pair_features:  # walks reach beyond the receptive field
                data = extract_receptive_field(predictor, data, endpoints)
            data = data.with_examples(LinkExamples(link, nodes=endpoints))
        occlusions += occlude_edges(predictor, data, endpoints, score, score_from)
    nodes = src_node, dst_node
    return Explanation(
        full_data, nodes, relation_index, None, score, description, score_std, occlusions
    )


def _rank_link(
    model: LinkModel, data: GraphData, schema: Schema, link: Tensor
) -> tuple[str, float]:
    """Describe the rank of ``link`` [1, 3], and return the std of its candidates' scores."""
    (src, relation, dst), graph = link[0].tolist(), data.graph
    candidates = get_endpoint_range(data, schema, relation, "dst")
    query = Queries(link[:, 0], link[:, 1], torch.zeros(1, dtype=torch.long))
    scores = model.score_candidates(query, candidates)[0].cpu()
    nodes = torch.arange(candidates.start, candidates.stop)
    neighbors = graph.dst[(graph.src == src) & (graph.relations == relation)]
    is_candidate = (nodes == dst) | ~(torch.isin(nodes, neighbors) | (nodes == src))
    rank = 1 + int((scores[is_candidate] > scores[dst - candidates.start]).sum())
    description = (
        f"rank {rank:,} of the {int(is_candidate.sum()):,} nodes that this source could be newly "
        "linked to"
    )
    return description, float(scores.std(correction=0))
