"""Drops the feature columns that leak the label or the future.

The checks run after labels and times are joined, so they apply whichever table those came from.
Only training labels are consulted.
"""

import re
from collections import defaultdict
from functools import cached_property
from itertools import permutations, product

import numpy as np
import pandas as pd

from gnnrun.diagnostics import emit_warning
from gnnrun.io.table import Table
from gnnrun.preprocessing.columns import Column, ColumnEncoder, drop_leaking_columns
from gnnrun.preprocessing.columns.base import DroppedColumn
from gnnrun.preprocessing.columns.date_parser import is_named_like_date
from gnnrun.preprocessing.columns.numerical import NumericalEncoder
from gnnrun.preprocessing.columns.timestamp import DAY, TimestampEncoder
from gnnrun.preprocessing.tables.edge_features import EdgeColumnGroup, select_edge_columns
from gnnrun.preprocessing.tables.example_builders import ExampleBuilder
from gnnrun.preprocessing.tables.node_history import FeatureRows
from gnnrun.preprocessing.tables.splitting import TableSplit
from gnnrun.storage.time_format import NEVER, UNITS_PER_SECOND, UnixUnit, is_unix_time

__lazy_modules__ = ["pandas"]

MAX_CHECKED_ROWS = 10_000
_TIME_NAME = re.compile(r"(?i)timestamp|epoch|(^|_)(time|ts)(_|$)")
Encoders = tuple[ColumnEncoder, ...]


class LeakageCheck:
    """Checks the columns of the tables of ``builder`` against the K examples' labels ``y``.

    `fit_columns` checks a table that has the labels in its own rows. This checks the others: the
    node of a dated example, the endpoints of a labelled edge, the edges of a labelled node, and
    the nodes of other types that are linked to an example, such as a customer's orders.
    """

    def __init__(self, builder: ExampleBuilder, split: TableSplit, y: np.ndarray | None) -> None:
        self.builder, self.split, self.y, self.settings = builder, split, y, builder.settings
        self.examples = np.flatnonzero(split.is_training & (y is not None))
        if builder.example_time is not None:  # of a node's labels, a column would hold the latest
            self.examples = self.examples[builder.example_time[self.examples].argsort(stable=True)]

    def check_node_columns(self, rows: FeatureRows, encoders: Encoders) -> Encoders:
        """Return the ``encoders`` of one node type's ``rows``, with the leaking ones dropped."""
        builder = self.builder
        if not any(encoder.width for encoder in encoders):
            return encoders
        endpoints = [builder.example_nodes] if builder.tables.timed_examples else []
        for nodes in (builder.edges.src, builder.edges.dst) if builder.labels_edges else endpoints:
            row_keys, example_keys = [rows.nodes], [nodes[self.examples]]
            if rows.time is not None and builder.example_time is not None:
                row_keys.append(rows.time)
                example_keys.append(builder.example_time[self.examples])
            matches = pd.MultiIndex.from_arrays(row_keys).get_indexer(
                pd.MultiIndex.from_arrays(example_keys)
            )
            indices, examples = _select_last_matches(matches, self.examples)
            encoders = self._drop_label_copies(rows.table.take_rows(indices), examples, encoders)
        for nodes, examples in self._linked_examples[builder.nodes.type[rows.nodes[0]]]:
            encoders = self._drop_linked_copies(rows, nodes, examples, encoders)
        if builder.times is None or builder.example_time is None:
            return encoders
        time = builder.times.find_first_use(builder.example_nodes, builder.example_time)[rows.nodes]
        time = time if rows.time is None else rows.time
        return self._drop_late_dates(rows.table, time, self.split.select_visible(rows), encoders)

    def check_edge_columns(self, group: EdgeColumnGroup) -> EdgeColumnGroup:
        """Return ``group`` with the leaking encoders dropped."""
        builder, edges, encoders = self.builder, self.builder.edges, group.encoders
        indices = np.flatnonzero(
            np.isin(edges.relation, group.relations) & self.split.visible_edges
        )
        if not group.width or not len(indices):
            return group
        if not builder.labels_edges:
            node_example = np.full(builder.nodes.size, -1)
            node_example[builder.example_nodes[self.examples]] = self.examples
            for nodes in (edges.src, edges.dst):
                examples, selected = _select_last_matches(node_example[nodes[indices]], indices)
                order = selected.argsort()
                if len(order):
                    table = select_edge_columns(edges, selected[order])
                    encoders = self._drop_label_copies(table, examples[order], encoders)
        may_hold_times = (isinstance(e, TimestampEncoder) or _find_unix_unit(e) for e in encoders)
        if builder.times is not None and any(may_hold_times):
            table, time = select_edge_columns(edges, indices), builder.times.arrivals[indices]
            encoders = self._drop_late_dates(table, time, np.ones(len(time), dtype=bool), encoders)
        return EdgeColumnGroup(group.relations, encoders)

    @cached_property
    def _linked_examples(self) -> dict[int, list[tuple[np.ndarray, np.ndarray]]]:
        """For each node type, [M] nodes and their [M] examples, for each relation that reaches it.

        A breadth-first search of the node types begins at the examples. With time, it follows only
        the edges that are no later than the example.
        """
        builder, edges = self.builder, self.builder.edges
        linked: dict[int, list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
        if len(builder.nodes.types) == 1 or not len(self.examples):
            return linked
        order = edges.relation.argsort(stable=True)
        relation_edges = np.split(order, np.flatnonzero(np.diff(edges.relation[order])) + 1)
        node_type = builder.nodes.type
        for roots in (edges.src, edges.dst) if builder.labels_edges else [builder.example_nodes]:
            node_example = np.full(builder.nodes.size, -1)
            node_example[roots[self.examples]] = self.examples
            visited = frontier = set(node_type[roots[self.examples]].tolist())
            while frontier:
                reached = set()
                for indices, (src, dst) in product(
                    filter(len, relation_edges), permutations((edges.src, edges.dst))
                ):
                    dst_type = node_type[dst[indices[0]]]
                    if node_type[src[indices[0]]] not in frontier or dst_type in visited:
                        continue
                    examples = node_example[src[indices]]
                    mask = examples >= 0
                    if builder.times is not None and builder.example_time is not None:
                        mask &= builder.times.arrivals[indices] <= builder.example_time[examples]
                    if mask.any():
                        node_example[dst[indices[mask]]] = examples[mask]
                        linked[dst_type].append((dst[indices[mask]], examples[mask]))
                        reached.add(dst_type)
                visited, frontier = visited | reached, reached
        return linked

    def _drop_linked_copies(
        self, rows: FeatureRows, nodes: np.ndarray, examples: np.ndarray, encoders: Encoders
    ) -> Encoders:
        """Drop each column of ``rows`` that gives the labels of the linked ``examples`` [M]."""
        node_row = np.full(self.builder.nodes.size, -1)
        node_row[rows.nodes] = np.arange(len(rows.nodes))
        if rows.time is not None:  # a node's first version precedes all of its edges
            latest_first = rows.time.argsort()[::-1]
            node_row[rows.nodes[latest_first]] = latest_first
        indices = node_row[nodes]
        indices, examples = indices[indices >= 0], examples[indices >= 0]
        # Each row and each example counts once, so that a match is no coincidence.
        unique_examples, unique_indices = _select_last_matches(examples, indices)
        unique_indices, unique_examples = _select_last_matches(unique_indices, unique_examples)
        table = rows.table.take_rows(unique_indices)
        checked = self._drop_label_copies(table, unique_examples, encoders)
        suspects = tuple(e for e, new in zip(encoders, checked, strict=True) if e.width > new.width)
        if not suspects:
            return encoders
        # A column that matches in only one of an example's rows, such as the last, is no copy.
        step = len(indices) // MAX_CHECKED_ROWS + 1
        table = rows.table.take_rows(indices[::step])
        checked = self._drop_label_copies(table, examples[::step], suspects)
        dropped = {encoder.name: encoder for encoder in checked if not encoder.width}
        return tuple(dropped.get(encoder.name, encoder) for encoder in encoders)

    def _drop_label_copies(
        self, table: Table, examples: np.ndarray, encoders: Encoders
    ) -> Encoders:
        if self.y is None or not len(examples):
            return encoders
        all_rows = np.ones(len(examples), dtype=bool)
        return drop_leaking_columns(table, encoders, self.settings, all_rows, self.y[examples])

    def _drop_late_dates(
        self, table: Table, time: np.ndarray, is_visible: np.ndarray, encoders: Encoders
    ) -> Encoders:
        """Drop each date that follows ``time`` [R] in any visible row: it was written later."""
        builder = self.builder
        assert builder.times is not None
        assert builder.example_time is not None
        time_format = builder.times.format
        if time_format.unit is None:  # dates can't be compared with these times
            return encoders
        # A row that precedes all examples is first read at the earliest of them.
        time = np.maximum(time, builder.example_time[self.split.is_training].min(initial=NEVER))
        seconds = time_format.to_units(time) / UNITS_PER_SECOND[time_format.unit]
        included = set(map(table.find_column, self.settings.get_list("include")))
        late_names = {
            encoder.name
            for encoder in encoders
            if encoder.name not in included
            and (self._parse_dates(table, encoder, seconds) > seconds + 1e-3)[is_visible].any()
        }
        for name in sorted(late_names):
            message = (
                f"{table.name}: {name!r} is later than the time of its row, so it is not an input. "
                "If it is known in advance, as a due date is, list it in dataset.include."
            )
            emit_warning("late_date", message, "dataset.include")
        return tuple(
            DroppedColumn(name=e.name, reason="later than its row's time", setting="include")
            if e.name in late_names
            else e
            for e in encoders
        )

    def _parse_dates(self, table: Table, encoder: ColumnEncoder, seconds: np.ndarray) -> np.ndarray:
        """Return the column's [R] seconds since 1970, or NaN if it holds no dates or Unix times.

        Large numbers are Unix times if they are named so, or are near the rows' ``seconds`` [R].
        """
        if isinstance(encoder, TimestampEncoder):
            column = Column(table, encoder.name, self.settings.decimal)
            return encoder.parse_seconds(column, self.settings)
        if isinstance(encoder, NumericalEncoder) and (unit := _find_unix_unit(encoder)):
            column = Column(table, encoder.name, self.settings.decimal)
            dates = column.parse_numbers(number_format=encoder.number_format)
            dates /= UNITS_PER_SECOND[unit]
            is_near = 2 * (np.abs(dates - seconds) < 365 * DAY).sum() > (dates > 0).sum()
            if is_near or is_named_like_date(encoder.name) or _TIME_NAME.search(encoder.name):
                return dates
        return np.full(len(seconds), np.nan)


def _find_unix_unit(encoder: ColumnEncoder) -> UnixUnit | None:
    """Return the unit in which the median of a numeric column is a plausible Unix time, or None."""
    if not isinstance(encoder, NumericalEncoder) or encoder.range is None:
        return None
    median = np.array(encoder.range.median)
    return next((unit for unit in UNITS_PER_SECOND if is_unix_time(median, unit)), None)


def _select_last_matches(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a sample of the distinct ``keys`` [K] other than -1, and the last value of each."""
    unique_keys, last = np.unique(keys[::-1], return_index=True)
    selected = np.flatnonzero(unique_keys >= 0)[:: len(unique_keys) // MAX_CHECKED_ROWS + 1]
    return unique_keys[selected], values[::-1][last[selected]]
