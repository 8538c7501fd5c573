"""The times of the tables' nodes, edges and examples, and the temporal schema fitted on them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from gnnrun.diagnostics import emit_info, emit_warning
from gnnrun.errors import DataError, pluralize, truncate_list
from gnnrun.io.table import Table
from gnnrun.preprocessing.columns import Column
from gnnrun.preprocessing.columns.time_parser import (
    fit_time_format,
    parse_duration,
    parse_time_setting,
    parse_times,
)
from gnnrun.preprocessing.columns.timestamp import DAY
from gnnrun.preprocessing.settings import TableSettings, get_role_column, get_role_key
from gnnrun.preprocessing.tables.edge_table import EdgeTable
from gnnrun.preprocessing.tables.joined_tables import JoinedTables
from gnnrun.preprocessing.tables.node_history import FeatureRows, select_versions
from gnnrun.preprocessing.tables.transformer import GraphPartition, TableTransformer
from gnnrun.splits import TEST, TRAIN, VAL
from gnnrun.storage.feature_store import FeatureHistory
from gnnrun.storage.features import select_rows
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.schema import Schema, TemporalSchema
from gnnrun.storage.time_format import ALWAYS, NEVER, TimeFormat
from gnnrun.storage.times import Timestamps

MIN_INTERVAL_QUANTILE = 0.1  # of the intervals between a node's events; shorter ones look alike
INTERVAL_TOLERANCE = 0.1  # relative; calendar months count as equal intervals


def read_times(table: Table, time_format: TimeFormat, settings: TableSettings) -> np.ndarray:
    """Return the [K] time of each row of ``table`` in ticks, or `ALWAYS` where it has none."""
    if get_role_column(table, "time") is None:
        return np.full(table.row_count, ALWAYS)
    return parse_times(Column(table, get_role_key("time"), settings.decimal), time_format, settings)


class TableTimes:
    """The times of N nodes and E edges, in ticks. A trained run passes its ``clock``.

    Attributes:
        nodes: [N] each node's time. A row with none inherits the latest of its keys' targets.
        edges: [E] each edge's time.
        first_seen: [N] ``nodes``, or the time of the first edge for a node that only edges name.
        delay: ``dataset.label_delay``, or None.
    """

    def __init__(
        self, tables: JoinedTables, edges: EdgeTable, clock: TemporalSchema | None
    ) -> None:
        self.tables, self.settings, self._edge_table = tables, tables.settings, edges
        nodes, settings, self.is_new_run = tables.nodes, tables.settings, clock is None
        if clock is None:
            columns = [
                Column(table, get_role_key("time"), settings.decimal)
                for table in (
                    *edges.tables,
                    nodes.table,
                    tables.node_history,
                    *tables.example_tables,
                )
                if table and get_role_column(table, "time") is not None
            ]
            self.format, self.delay = fit_time_format(columns, settings), None
            if settings.label_delay not in (None, "auto"):
                self.delay = parse_duration(
                    "dataset.label_delay", settings.label_delay, self.format
                )
        else:
            self.format, self.delay = clock.time_format, clock.label_delay
        self.edges = edges.concat_columns(list(map(self.read_table, edges.tables)))
        is_key = edges.table >= len(tables.edge_files)
        self.nodes = _propagate_times(
            self.read_table(nodes.table), edges.src[is_key], edges.dst[is_key]
        )
        self.first_seen = self.nodes.copy()
        if nodes.num_listed < nodes.size:
            first_edge = np.full(nodes.size, NEVER)
            for end, other in ((edges.src, edges.dst), (edges.dst, edges.src)):
                np.minimum.at(first_edge, end, np.maximum(self.edges, self.nodes[other]))
            self.first_seen[nodes.num_listed :] = first_edge[nodes.num_listed :]
        self._validate_coverage(~is_key, clock.timed if clock else ())

    def read_table(self, table: Table) -> np.ndarray:
        """Return the [K] times of the rows of ``table``."""
        return read_times(table, self.format, self.settings)

    @cached_property
    def split_times(self) -> list[int]:
        """The value of ``dataset.split_times`` in ticks; empty if it is not set."""
        values = self.settings.split_times or ()
        return [parse_time_setting("dataset.split_times", value, self.format) for value in values]

    @cached_property
    def latest_by_graph(self) -> np.ndarray:
        """[G] the latest time of any node or edge of each graph."""
        nodes = self.tables.nodes
        latest = np.full(len(nodes.graphs), ALWAYS)
        np.maximum.at(latest, nodes.graph, self.nodes)
        np.maximum.at(latest, nodes.graph[self._edge_table.src], self.edges)
        for rows in filter(None, self.versions.values()):
            assert rows.time is not None
            np.maximum.at(latest, nodes.graph[rows.nodes], rows.time)
        return latest

    @cached_property
    def arrivals(self) -> np.ndarray:
        """[E] when each edge and both its endpoints exist."""
        edges = self._edge_table
        return np.maximum(self.edges, np.maximum(self.nodes[edges.src], self.nodes[edges.dst]))

    @cached_property
    def versions(self) -> dict[str, FeatureRows | None]:
        """The versions of the features of each node type that has any."""
        nodes, history = self.tables.nodes, self.tables.node_history
        if history is None:
            return {}
        time = self.read_table(history)
        return {name: select_versions(nodes, name, history, time) for name in nodes.types}

    def find_first_use(self, example_nodes: np.ndarray, time: np.ndarray) -> np.ndarray:
        """Return [N] each node's time or, if it has none, that of its first edge or example."""
        first, edges = np.full(len(self.nodes), NEVER), self._edge_table
        events = (edges.src, self.arrivals), (edges.dst, self.arrivals), (example_nodes, time)
        for nodes, times in events:
            np.minimum.at(first, nodes, np.where(times > ALWAYS, times, NEVER))
        return np.where(self.nodes > ALWAYS, self.nodes, first)

    def infer_delay(self, example_nodes: np.ndarray, time: np.ndarray) -> None:
        """Resolve ``label_delay=auto`` to the interval between a node's examples, if it is regular.

        ``example_nodes`` [K] and ``time`` [K] are the dated examples.
        """
        if not self.is_new_run or self.settings.label_delay != "auto":
            return
        intervals = compute_intervals(example_nodes[time > ALWAYS], time[time > ALWAYS])
        median = int(np.quantile(intervals, 0.5, method="higher")) if len(intervals) else 0
        if median and (np.abs(intervals - median) <= INTERVAL_TOLERANCE * median).mean() >= 0.5:
            self.delay, units = median, self.format.to_units(median)
            text = f"{units / DAY:g}d" if self.format.dates else f"{units:g}"
            message = f"dataset.label_delay={text}: the interval between a node's examples."
            emit_info("inferred_label_delay", message, "dataset.label_delay")

    def find_training_end(self, time: np.ndarray, split: np.ndarray) -> int:
        """Return when the held-out period begins, for examples at ``time`` [K] in ``split`` [K]."""
        starts = [
            f"{name} begins at {self.format.format_time(time[split == code].min())}"
            for code, name in ((VAL, "validation"), (TEST, "the test"))
            if (split == code).any()
        ]
        if not starts:
            return int(min(self.split_times or [max(time.max(), *self.latest_by_graph, 0) + 1]))
        message = f"The split follows time: {', and '.join(starts)} (dataset.split_times)."
        emit_info("split_times", message, "dataset.split_times")
        return int(min(self.split_times or [time[split > TRAIN].min()]))

    def fit_schema(self, time: np.ndarray, split: np.ndarray, end: int) -> TemporalSchema:
        """Measure the time scales before ``end``, for examples at ``time`` [K] in ``split`` [K]."""
        dst, arrival = self._edge_table.dst, self.arrivals
        is_past = (arrival > ALWAYS) & (arrival < end)
        past = np.concatenate([arrival[is_past], time[split == TRAIN]])
        span = self.format.to_units(end - past[past > ALWAYS].min(initial=end)) or 1.0
        intervals = self.format.to_units(compute_intervals(dst[is_past], arrival[is_past]))
        min_interval = span / 100
        if len(intervals):
            min_interval = np.quantile(intervals, MIN_INTERVAL_QUANTILE)
        return TemporalSchema(
            time_format=self.format,
            held_out_from=end,
            span=float(span),
            min_interval=float(min_interval),
            label_delay=self.delay,
            uses_row_times=self.tables.timed_examples is None,
            timed=self._timed_names,
            tested_from=int(time[split == TEST].min()) if (split == TEST).any() else None,
        )

    def attach_timestamps(
        self, partitions: Sequence[GraphPartition], schema: Schema, per_graph: bool
    ) -> list[GraphData]:
        """Return each graph with its `Timestamps`.

        The present is just after the latest row: of all graphs or, if ``per_graph``, of its own.
        """
        clock, latest = schema.clock, self.latest_by_graph
        assert clock is not None
        latest = latest if per_graph else np.full_like(latest, latest.max())
        latest = np.where(latest == ALWAYS, clock.held_out_from, latest)
        histories = self._build_histories(partitions, schema)
        presents = latest + max(self.format.to_ticks(clock.min_interval), 1)
        return [
            replace(
                partition.data,
                times=Timestamps(
                    nodes=torch.from_numpy(self.nodes[partition.node_rows]),
                    edges=torch.from_numpy(self.edges[partition.edge_rows]),
                    first_seen=torch.from_numpy(self.first_seen[partition.node_rows]),
                    now=now,
                    history=history,
                ),
            )
            for partition, now, history in zip(
                partitions, presents.tolist(), histories, strict=True
            )
        ]

    def _build_histories(
        self, partitions: Sequence[GraphPartition], schema: Schema
    ) -> list[tuple[FeatureHistory | None, ...]]:
        """Return for each graph the encoded versions of each node type; empty if none has any."""
        nodes, histories = self.tables.nodes, [list[FeatureHistory | None]() for _ in partitions]
        for type_index, node_type in enumerate(schema.node_types if self.versions else ()):
            rows, x = self.versions.get(node_type.name), None
            if rows is not None and node_type.width and not node_type.structural:
                transformer = TableTransformer.from_schema(schema)
                x = transformer.encode_nodes(rows.table, node_type, self.settings)
            for graph_index, (partition, history) in enumerate(
                zip(partitions, histories, strict=True)
            ):
                if rows is None or rows.time is None or x is None:
                    history.append(None)
                    continue
                indices = np.flatnonzero(nodes.graph[rows.nodes] == graph_index)
                of_type = partition.node_rows[slice(*partition.data.offsets[type_index:][:2])]
                arrays = np.searchsorted(of_type, rows.nodes[indices]), rows.time[indices], indices
                local_nodes, time, selected = map(torch.from_numpy, arrays)
                history.append(FeatureHistory(local_nodes, time, select_rows(x, selected)))
        return list(map(tuple, histories))

    def _validate_coverage(self, is_listed_edge: np.ndarray, expected: Sequence[str]) -> None:
        """Report which node types and relations have times. The ``expected`` ones must."""
        nodes, edges = self.tables.nodes, self._edge_table

        def list_names(types: np.ndarray, relations: np.ndarray) -> set[str]:
            type_names = {f"{nodes.types[i]!r} nodes" for i in np.flatnonzero(np.bincount(types))}
            indices = np.flatnonzero(np.bincount(relations))
            return type_names | {f"{edges.relations[index].name!r} edges" for index in indices}

        listed_types, has_time = nodes.type[: nodes.num_listed], self.nodes > ALWAYS
        timed_relations = edges.relation[self.edges > ALWAYS]
        timed = list_names(listed_types[has_time[: nodes.num_listed]], timed_relations)
        untimed = sorted(list_names(listed_types, edges.relation[is_listed_edge]) - timed)
        for name in (name for name in untimed if name in expected):
            raise DataError(
                f"The {name} have no time here, and had one in training. Name its column with "
                "dataset.columns.time."
            )
        self._timed_names = tuple(sorted(timed))
        if timed:
            emit_info("timed_tables", f"With a time: {truncate_list(self._timed_names)}.")
        if untimed:
            message = f"With no time, so seen by every example: {truncate_list(untimed)}."
            emit_info("untimed_tables", message)
        missing_masks = {
            "node": np.isin(nodes.type, nodes.type[has_time]) & ~has_time,
            "edge": np.isin(edges.relation, timed_relations) & (self.edges == ALWAYS),
        }
        for noun, is_missing in missing_masks.items():
            if is_missing.any():
                template = f"{noun}/{noun}s lacks/lack a time, and counts/count as always there."
                emit_warning(f"{noun}s_without_time", pluralize(is_missing.sum(), template))


def compute_intervals(entities: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Return the positive intervals between successive ``time`` [K] of equal ``entities`` [K]."""
    order = np.lexsort((time, entities))
    intervals = np.diff(time[order])[np.diff(entities[order]) == 0]
    return intervals[intervals > 0]


def _propagate_times(time: np.ndarray, src: np.ndarray, dst: np.ndarray) -> np.ndarray:
    """Give each node with no ``time`` the latest of its foreign keys' targets, transitively."""
    lacks_time = time[src] == ALWAYS
    src, dst = src[lacks_time], dst[lacks_time]
    while (is_earlier := time[src] < time[dst]).any():
        np.maximum.at(time, src[is_earlier], time[dst[is_earlier]])
    return time
