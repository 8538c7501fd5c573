"""The data of the page that draws the weights of nodes' in-edges."""

from typing import Any

import pandas as pd
import torch
from torch import Tensor

from gnnrun.errors import ConfigError
from gnnrun.explain.edge_selection import select_displayed_edges
from gnnrun.explain.layer_weights import SELF_RELATION, Attention, Contributions, LayerWeights
from gnnrun.inference.node_names import NodeNames, get_display_names
from gnnrun.inference.predictor import Predictor
from gnnrun.models import RGAT
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.output_columns import build_node_table, with_columns

DEFAULT_NODE_COUNT = 20  # on a page without node=


def select_default_nodes(predictor: Predictor, data: GraphData) -> Tensor:
    """Return nodes of the labelled types, evenly spaced from the highest degree to the median."""
    nodes, graph = data.get_labelled_type_nodes(predictor.schema), data.graph
    if not len(nodes):
        raise ConfigError("This graph has no node of a labelled type. Select one with node=ID.")
    degree = torch.bincount(torch.cat([graph.src, graph.dst]), minlength=graph.num_src)
    ranked = nodes[degree[nodes].argsort(descending=True, stable=True)]
    count = min(DEFAULT_NODE_COUNT, len(nodes))
    return ranked[torch.linspace(0, max(len(nodes) // 2, count - 1), count).round().long()]


def build_page_data(
    predictor: Predictor, weights: LayerWeights, targets: Tensor, names: NodeNames | None
) -> dict[str, Any]:
    """Return the JSON data of `weights.html`, for the ``weights`` into ``targets`` [K]."""
    schema, data, first_layer = predictor.schema, weights.data, predictor.model.encoder.layers[0]
    edges_by_layer = weights.attention
    if not edges_by_layer:  # without attention, every layer uses the same edge weights
        graph = predictor.loader.get_message_graph(data.graph)
        ignores_weights = first_layer.edge_weights == "ignored"
        weight = torch.ones(graph.num_edges) if ignores_weights else graph.weights
        edges = Attention(graph.src, graph.dst, graph.relations, weight[:, None])
        edges_by_layer = [edges] * len(weights.contributions)

    def describe_layer(node: int, depth: int) -> dict[str, Any]:
        shares = (
            _compute_shares(weights.contributions[depth], node) if weights.contributions else {}
        )
        views = _build_head_views(edges_by_layer[depth], node, shares)
        return {"views": views, "shares": list(shares.items())}

    depths = range(len(edges_by_layer))
    layers = {node: [describe_layer(node, depth) for depth in depths] for node in targets.tolist()}
    views = [view for of_node in layers.values() for layer in of_node for view in layer["views"]]
    sources = {edge["src"] for view in views for group in view["groups"] for edge in group["edges"]}
    return {
        "model": predictor.name,
        "graph": data.name,
        "attention": bool(weights.attention),
        "relational": bool(weights.contributions),
        "within_relations": isinstance(first_layer, RGAT) and first_layer.softmax == "within",
        "relations": weights.relation_names,
        "first_inverse_relation": len(schema.relations),
        "types": [node_type.name for node_type in schema.node_types],
        "classes": schema.labels.names if schema.labels and schema.labels.kind == "class" else [],
        "nodes": _describe_nodes(predictor, data, torch.tensor(sorted({*layers, *sources})), names),
        "targets": [{"node": node, "layers": of_node} for node, of_node in layers.items()],
    }


def _compute_shares(contributions: Contributions, node: int) -> dict[int, float]:
    """Return each relation's share of the input of ``node``, largest first."""
    mask = contributions.dst == node
    norm, order = contributions.norm[mask].sort(descending=True, stable=True)
    relations, shares = contributions.relation[mask][order], (norm / norm.sum()).nan_to_num()
    return dict(zip(relations.tolist(), shares.tolist(), strict=True))


def _build_head_views(
    edges: Attention, node: int, shares: dict[int, float]
) -> list[dict[str, Any]]:
    """Return the displayed edges for the mean of the heads and, if there are several, for each."""
    mask = edges.dst == node
    table = pd.DataFrame({"src": edges.src[mask].numpy(), "relation": edges.relation[mask].numpy()})
    weight = edges.weight[mask]
    if SELF_RELATION in shares:  # the self term is drawn as an edge
        table.loc[len(table)] = node, SELF_RELATION
        weight = torch.cat([weight, torch.ones(1, weight.shape[1])])
    columns = [weight.mean(1), *(weight.unbind(1) if weight.shape[1] > 1 else ())]
    return [select_displayed_edges(table.assign(weight=c.numpy()), shares) for c in columns]


def _describe_nodes(
    predictor: Predictor, data: GraphData, nodes: Tensor, names: NodeNames | None
) -> dict[int, dict[str, Any]]:
    """Return each node's id or name, its type if there are several, and its prediction if any."""
    table = build_node_table(data, predictor.schema, nodes)
    rows = with_columns(table, {"id": get_display_names(table, names)}).to_pylist()
    descriptions = dict(zip(nodes.tolist(), rows, strict=True))
    nodes = nodes[torch.isin(nodes, data.get_labelled_type_nodes(predictor.schema))]
    out = predictor.compute_outputs(data)[nodes]
    predictions = predictor.model.task.format_node_predictions(out)
    for node, prediction in zip(nodes.tolist(), predictions or (), strict=False):
        descriptions[node]["prediction"] = prediction
    return descriptions
