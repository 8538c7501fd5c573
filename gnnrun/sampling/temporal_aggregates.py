"""Statistics of all of a node's past edges and labels, which sampling alone would lose."""

import torch
from torch import Tensor

from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.graph_store import EdgeRanges, GraphStore
from gnnrun.storage.schema import Schema
from gnnrun.storage.times import (
    ALWAYS,
    LABEL_WINDOWS,
    compute_age,
    count_relation_columns,
    encode_recency,
)


class PastEdges:
    """The edges of ``store`` into ``nodes`` [K] that are strictly ``before`` [K].

    Methods reduce them to C columns, where ``columns`` [R] maps each relation to its column. They
    take time in proportion to the number of ranges, not of edges.
    """

    def __init__(self, store: GraphStore, nodes: Tensor, before: Tensor) -> None:
        assert store.time is not None
        self.time, self.num_nodes = store.time, len(nodes)
        self.ranges: EdgeRanges = store.get_in_edge_ranges(nodes, before)
        self.relation = (
            None if store.relation is None else store.relation.index_select(0, self.ranges.start)
        )

    def _get_slots(self, columns: Tensor | None, num_columns: int) -> Tensor:
        """Return [P] each range's index in the flattened [K, C] output."""
        slots = self.ranges.owner * num_columns
        if columns is None or self.relation is None:
            return slots
        return slots + columns.index_select(0, self.relation)

    def count_edges(self, columns: Tensor | None = None, num_columns: int = 1) -> Tensor:
        """Return [K, C] the number of edges."""
        sizes = (self.ranges.stop - self.ranges.start).float()
        counts = torch.zeros(self.num_nodes * num_columns)
        return counts.index_add_(0, self._get_slots(columns, num_columns), sizes).view(
            -1, num_columns
        )

    def reduce_times(self, reduce: str, columns: Tensor | None, num_columns: int) -> Tensor:
        """Return [K, C] the ``"amin"`` or ``"amax"`` of the times, or `ALWAYS` without edges."""
        positions = self.ranges.start if reduce == "amin" else self.ranges.stop - 1
        times = self.time.new_full((self.num_nodes * num_columns,), ALWAYS)
        slots, values = self._get_slots(columns, num_columns), self.time.index_select(0, positions)
        times.scatter_reduce_(0, slots, values, reduce, include_self=False)
        return times.view(-1, num_columns)

    def sum_values(
        self,
        cumulative: Tensor,
        columns: Tensor | None = None,
        num_columns: int = 1,
        windows: tuple[int, ...] = (),
    ) -> Tensor:
        """Return [1 + W, K, C, D] sums of the values whose `accumulate_values` is ``cumulative``.

        The first is over all edges, and the others over each of ``windows`` latest edges.
        """
        from gnnrun.graph.kernels import sum_windows

        sums = torch.zeros(1 + len(windows), self.num_nodes * num_columns, cumulative.shape[1])
        slots, sizes = self._get_slots(columns, num_columns), torch.tensor(windows).long()
        tensors = sums, slots, self.ranges.start, self.ranges.stop, self.time, cumulative, sizes
        sum_windows(*(tensor.numpy() for tensor in tensors))
        return sums.unflatten(1, (self.num_nodes, num_columns))


def accumulate_values(store: GraphStore, values: Tensor) -> Tensor:
    """Overwrite ``values`` [E, D], in store order, with its cumulative sums in each segment."""
    from gnnrun.graph.kernels import accumulate_segments

    accumulate_segments(store.offsets.numpy(), values.numpy())
    return values


class TemporalAggregator:
    """Holds the cumulative sums from which the statistics of any node at any time follow."""

    def __init__(self, data: GraphData, store: GraphStore, schema: Schema) -> None:
        assert data.times is not None
        assert data.edge_data is not None
        assert schema.clock is not None
        self.store, self.schema, self.clock = store, schema, schema.clock
        edge_data, labels = data.edge_data, data.times.labels
        values = torch.cat([edge_data.raw_numeric, edge_data.x], dim=1).float()
        self.values = accumulate_values(store, values[store.edge_ids])
        self.edge_labels = accumulate_values(store, edge_data.labels[store.edge_ids])
        if store.weight is not None:
            self.weights = accumulate_values(store, store.weight[:, None].clone())
        if labels is not None:
            self.label_store = GraphStore.from_events(labels.nodes, labels.time, data.graph.num_src)
            label_values = labels.values[self.label_store.edge_ids]
            self.node_labels = accumulate_values(self.label_store, label_values)

        relations = torch.arange(2 * len(schema.relations))  # followed by their inverses
        direction, num_columns = relations // len(schema.relations), count_relation_columns(schema)
        self.by_direction = direction, 2 if schema.directed else 1
        has_relation_columns = num_columns >= len(schema.relations)
        self.by_relation = relations if has_relation_columns else direction, num_columns

    def compute_mean_weight(self, past: PastEdges, degree: Tensor) -> Tensor | float:
        """Return [K] the mean weight of the ``degree`` [K] edges in ``past``."""
        if self.store.weight is None:
            return 1.0
        return past.sum_values(self.weights)[0, :, 0, 0] / degree.clamp_min(1)

    def compute_aggregates(self, past: PastEdges, nodes: Tensor, before: Tensor) -> Tensor:
        """Return [K, `get_temporal_aggregate_dim`] the ages, counts, sums and means of ``past``."""
        assert self.store.node_time is not None
        dims, label_limit = self.schema.edges, before - (self.clock.label_delay or 0)

        def encode_times(*times: Tensor) -> Tensor:
            age = compute_age(before[:, None], torch.cat(times, dim=1), self.clock)
            return encode_recency(age, self.clock)

        first, last = (past.reduce_times(reduce, *self.by_relation) for reduce in ("amin", "amax"))
        parts = [encode_times(self.store.node_time[nodes, None], first, last)]
        parts.append(past.count_edges(*self.by_relation).log1p())
        if self.values.shape[1]:
            (sums,) = past.sum_values(self.values, *self.by_direction)
            raw_numeric, x = sums.split([dims.raw_numeric, dims.features], dim=2)
            counts = past.count_edges(*self.by_direction).clamp_min(1)
            parts += [raw_numeric.asinh(), x / counts[:, :, None]]
        if dims.labels:
            labelled = PastEdges(self.store, nodes, label_limit) if self.clock.label_delay else past
            parts += _aggregate_labels(labelled, self.edge_labels, *self.by_direction)
        if self.clock.node_labels:
            labelled = PastEdges(self.label_store, nodes, label_limit)
            parts += _aggregate_labels(labelled, self.node_labels, None, 1)
            parts.append(encode_times(labelled.reduce_times("amax", None, 1)))
        return torch.cat([part.flatten(1) for part in parts], dim=1)


def _aggregate_labels(
    past: PastEdges, cumulative: Tensor, columns: Tensor | None, num_columns: int
) -> list[Tensor]:
    """Return the sum of all labels, and the means of all and of each window, shrunk towards 0."""
    sums = past.sum_values(cumulative, columns, num_columns, LABEL_WINDOWS)
    return [sums[0].asinh(), *(sums / (sums[..., -1:] + 1))]
