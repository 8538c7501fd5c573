"""Snapshots of a temporal graph. A model that receives only a snapshot can't use later data."""

import math
from dataclasses import replace
from functools import partial

import pyarrow as pa
import torch
from torch import Tensor

from gnnrun.errors import DataError
from gnnrun.storage.examples import LinkExamples, NodeExamples
from gnnrun.storage.feature_store import FeatureHistory
from gnnrun.storage.features import select_rows
from gnnrun.storage.graph_data import GraphData, Step
from gnnrun.storage.schema import Schema, TemporalSchema
from gnnrun.storage.time_format import ALWAYS, NEVER
from gnnrun.storage.times import NodeLabels


def take_snapshot(data: GraphData, time: int) -> tuple[GraphData, Tensor]:
    """Return the nodes and edges from before ``time``, without examples, and [N] the new indices.

    The index of a later node is -1. The edges keep their ids.
    """
    times, graph = data.times, data.graph
    assert times is not None
    exists = times.first_seen < time
    new_index = (exists.cumsum(0) - 1).where(exists, -1)
    graph = graph.select_edges(times.edges[graph.edge_ids] < time).select_nodes(exists)
    rows_by_type = [mask.nonzero()[:, 0] for mask in exists.split(list(map(len, data.x)))]
    x = tuple(select_rows(x, rows) for x, rows in zip(data.x, rows_by_type, strict=True))
    pairs = zip(data.ids or (), rows_by_type, strict=True)
    ids = tuple(pa.array(names).take(rows.numpy()) for names, rows in pairs)
    labels = times.labels
    if labels is not None:
        kept = exists[labels.nodes] & (labels.time < time)
        labels = NodeLabels(new_index[labels.nodes[kept]], labels.time[kept], labels.values[kept])
    history = tuple(map(partial(_select_history, time), times.history, rows_by_type))
    nodes, first_seen = times.nodes[exists], times.first_seen[exists]
    times = replace(
        times, nodes=nodes, first_seen=first_seen, now=time, labels=labels, history=history
    )
    index = None if data.transductive_index is None else data.transductive_index[exists]
    snapshot = replace(
        data, graph=graph, x=x, ids=ids, examples=None, times=times, transductive_index=index
    )
    return snapshot, new_index


def _select_history(
    time: int, history: FeatureHistory | None, nodes: Tensor
) -> FeatureHistory | None:
    """Keep the versions before ``time`` of one type's sorted ``nodes``, and reindex them."""
    if history is None:
        return None
    kept = (torch.isin(history.nodes, nodes) & (history.time < time)).nonzero()[:, 0]
    new_index = torch.searchsorted(nodes, history.nodes[kept])
    return FeatureHistory(new_index, history.time[kept], select_rows(history.x, kept))


def plan_snapshots(data: GraphData, max_examples: int | None = None) -> list[Step]:
    """Return a step for each ``snapshot_time`` of the links of ``data``; else one for ``data``.

    Ranking a link needs every candidate's embedding, which the links of a snapshot share.
    A snapshot with more than ``max_examples`` links is divided at random into several steps.
    """
    if not isinstance(data.examples, LinkExamples) or data.examples.snapshot_time is None:
        return [lambda: data]
    times, order = data.examples.snapshot_time.sort(stable=True)
    distinct, sizes = times.unique_consecutive(return_counts=True)
    steps: list[Step] = []
    for time, index in zip(distinct.tolist(), order.split(sizes.tolist()), strict=True):
        count = math.ceil(len(index) / (max_examples or len(index)))
        subsets = torch.randperm(len(index)).tensor_split(count) if count > 1 else [slice(None)]
        links = data.examples.links[index]
        steps += [partial(_take_link_snapshot, data, time, links, subset) for subset in subsets]
    return steps


def _take_link_snapshot(
    data: GraphData, time: int, links: Tensor, subset: Tensor | slice
) -> GraphData:
    snapshot, new_index = take_snapshot(data, time)
    links = torch.stack([new_index[links[:, 0]], links[:, 1], new_index[links[:, 2]]], dim=1)
    known = torch.cat([snapshot.graph.triples, links])
    return snapshot.with_examples(LinkExamples(links[subset], known, split_links=links))


def describe_time_limit(schema: Schema) -> str:
    """Return the advice for a node that is not found, which may be because of its time."""
    return " A node exists only after its time, so 'at' must be later." if schema.timed else ""


def mask_future(data: GraphData, time: int, seed_node: Tensor | None = None) -> GraphData:
    """Set the current time to ``time``, and mask all data from then on but that of ``seed_node``.

    Every node keeps its index. Later nodes have no edges, and never exist.
    """
    times, graph = data.times, data.graph
    assert times is not None
    exists = times.nodes < time
    if seed_node is not None:
        exists[seed_node] = True
        times = replace(times, first_seen=times.first_seen.index_fill(0, seed_node, ALWAYS))
    is_past = (times.edges[graph.edge_ids] < time) & exists[graph.src] & exists[graph.dst]
    limit = time + (seed_node is not None)  # the sampler shows a version at `time` only to a seed
    history = tuple(
        h and replace(h, time=h.time.where(h.time < limit, NEVER)) for h in times.history
    )
    times = replace(times, nodes=times.nodes.where(exists, NEVER), now=time, history=history)
    return replace(data, graph=graph.select_edges(is_past), times=times)


def mask_future_of_node(data: GraphData, node: Tensor, clock: TemporalSchema) -> GraphData:
    """Apply `mask_future` at the time for which the run predicts ``node`` [1]."""
    time = select_existing_nodes(data, node, clock).time
    assert time is not None
    return mask_future(data, int(time), seed_node=node)


def take_current_snapshot(data: GraphData) -> GraphData:
    """Return the snapshot at the current time of ``data``, or ``data`` itself if it has no time."""
    return data if data.times is None else take_snapshot(data, data.times.now)[0]


def select_existing_nodes(data: GraphData, nodes: Tensor, clock: TemporalSchema) -> NodeExamples:
    """Return those of ``nodes`` that exist now, each at the time for which the run predicts it."""
    times = data.times
    assert times is not None
    now = torch.full_like(times.nodes, times.now) if times.node_now is None else times.node_now
    nodes = nodes[times.first_seen[nodes] < now[nodes]]
    if not len(nodes):
        raise DataError(
            f"No requested node exists before {clock.time_format.format_time(times.now)}."
        )
    time = times.nodes[nodes]
    has_node_time = (time > ALWAYS) & clock.uses_row_times
    return NodeExamples(nodes, time=time.where(has_node_time, now[nodes]))
