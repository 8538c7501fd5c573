"""The time as of which a trained run predicts. Each function accepts data without time too."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from gnnrun.errors import ConfigError, DataError, pluralize
from gnnrun.preprocessing.columns.time_parser import parse_time_setting
from gnnrun.sampling.snapshots import mask_future, mask_future_of_node
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.schema import Schema, TemporalSchema
from gnnrun.storage.time_format import ALWAYS

# The latest rows are isolated if the interval before them exceeds both of these:
MIN_INTERVAL_RATIO = 10  # times the longest interval in the later half of the other rows
MIN_SPAN_FRACTION = 0.05  # of the period that the other rows cover
MAX_ISOLATED_FRACTION, MAX_ISOLATED_COUNT = 0.01, 3  # of the rows; the larger limit applies
MIN_ROW_COUNT = 30  # fewer rows have no typical interval


def select_prediction_time(
    graphs: Sequence[GraphData], schema: Schema, at: object
) -> list[GraphData]:
    """Return ``graphs`` with only the data before the user's ``at``, or all data if it is None.

    Raises:
        DataError: ``at`` is None, and an isolated late row would set the time of all predictions.
    """
    if schema.clock is None:
        if at is not None:
            raise ConfigError("at= needs a run that was trained with dataset.columns.time.")
        return list(graphs)
    if at is not None:
        time = parse_time_setting("at", at, schema.clock.time_format)
        return [mask_future(data, time) for data in graphs]
    if (
        schema.labels is None or not schema.clock.uses_row_times
    ):  # else each example has its own time
        times = [t for data in graphs if data.times for t in (data.times.nodes, data.times.edges)]
        _validate_latest_times(torch.cat(times), schema.clock)
    return list(graphs)


def _validate_latest_times(times: Tensor, clock: TemporalSchema) -> None:
    times = times[times > ALWAYS].sort().values
    if len(times) < MIN_ROW_COUNT:
        return
    tail_count = max(MAX_ISOLATED_COUNT, int(MAX_ISOLATED_FRACTION * len(times)))
    intervals, span = times.diff(), int(times[-tail_count - 1] - times[tail_count])
    longest = int(intervals[len(times) // 2 : -tail_count].max())
    is_jump = intervals[-tail_count:] > max(MIN_INTERVAL_RATIO * longest, MIN_SPAN_FRACTION * span)
    if span and is_jump.any():
        count = tail_count - int(is_jump.nonzero()[0])
        before, after = map(clock.time_format.format_time, times[-count - 1 :][:2].tolist())
        raise DataError(
            f"{pluralize(count, 'row/rows has/have')} a time of {after} or later, and all others "
            f"end at {before}. That would move the time of all predictions.",
            "Correct that time, or set at= to the time to predict at.",
        )


def mask_future_of_target(data: GraphData, node: Tensor | None, schema: Schema) -> GraphData:
    """Return ``data`` at the time for which a node run predicts ``node`` [1], or all nodes."""
    if schema.clock is None:
        return data
    if node is None and schema.clock.uses_row_times:
        raise ConfigError("This run predicts each node at its own time. Select one with node=ID.")
    return data if node is None else mask_future_of_node(data, node, schema.clock)


def keep_prediction_time(data: GraphData, base: GraphData, schema: Schema) -> GraphData:
    """Give ``data``, which has added rows, the prediction time of ``base``, which lacks them.

    Only a node that is, or is adjacent to, a later row is predicted just after that row.
    """
    if data.times is None or base.times is None or schema.clock is None:
        return data
    times, graph, now = data.times, data.graph, base.times.now
    arrival = times.edges[graph.edge_ids].maximum(times.nodes[graph.src])
    arrival, latest = arrival.maximum(times.nodes[graph.dst]), times.nodes.clone()
    for endpoint in (graph.src, graph.dst):
        latest.scatter_reduce_(0, endpoint, arrival, "amax")
    interval = max(schema.clock.time_format.to_ticks(schema.clock.min_interval), 1)
    node_now = torch.where(latest >= now, latest + interval, now)
    return replace(data, times=replace(times, now=now, node_now=node_now))


def group_by_prediction_time(
    graphs: Sequence[GraphData], graph_index: Tensor, nodes: Tensor
) -> list[tuple[Tensor, list[GraphData]]]:
    """Group K queries by their time under `keep_prediction_time`.

    Args:
        graphs: The result of `keep_prediction_time`.
        graph_index: [K] each query's graph.
        nodes: [K, J] each query's nodes, or -1 for one that the graph lacks.

    Returns:
        For each distinct time, the indices of its queries, and ``graphs`` with it as ``now``.
    """
    query_time = torch.full_like(graph_index, ALWAYS)
    for index, data in enumerate(graphs):
        if data.times is not None and data.times.node_now is not None:
            rows = graph_index == index
            node_time = data.times.node_now[nodes[rows]].where(nodes[rows] >= 0, data.times.now)
            query_time[rows] = node_time.amax(1)
    return [
        (
            (query_time == time).nonzero()[:, 0],
            [
                replace(
                    data, times=replace(data.times, now=max(time, data.times.now), node_now=None)
                )
                if data.times
                else data
                for data in graphs
            ],
        )
        for time in query_time.unique().tolist()
    ]
