"""Reads the ``pairs`` table that ``predict`` labels for ``task=edge``."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from gnnrun.diagnostics import emit_warning
from gnnrun.errors import pluralize
from gnnrun.io.table import Table
from gnnrun.preprocessing.settings import (
    TableSettings,
    get_role_key,
    parse_file_entries,
    with_weight_as_feature,
)
from gnnrun.preprocessing.tables.edge_features import encode_edge_columns, get_edge_id_columns
from gnnrun.preprocessing.tables.edge_table import EdgeTable
from gnnrun.preprocessing.tables.temporal import read_times
from gnnrun.preprocessing.tables.transformer import TableTransformer
from gnnrun.storage.edge_examples import EdgeExamples, EdgeList
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.schema import Schema, TemporalSchema
from gnnrun.storage.time_format import ALWAYS

REVERSED_COLUMN = "\0reversed"  # whether a pair lists its relation's node types in reverse


def with_query_edges(
    graphs: Sequence[GraphData],
    table: Table,
    resolved: tuple[Tensor, Tensor, Tensor],
    schema: Schema,
    settings: TableSettings,
) -> list[GraphData]:
    """Return ``graphs`` with the K rows of ``table`` as their ``edge_list``. No edge is added.

    ``resolved`` has each row's graph index [K], its link [K, 3], and whether it is reversed [K].
    """
    (graph_index, links, is_reversed), table = resolved, with_weight_as_feature(table)
    src, relation, dst = links.T.numpy()
    edges = EdgeTable(
        src=src,
        dst=dst,
        relation=relation,
        relations=list(schema.relations),
        tables=[table],
        table=np.zeros(table.row_count, dtype=np.int8),
        row=np.arange(table.row_count),
    )
    x = encode_edge_columns(edges, TableTransformer.from_schema(schema).edge_columns, settings).x
    ids = get_edge_id_columns(edges) | {REVERSED_COLUMN: pa.array(is_reversed.numpy())}
    time = None if schema.clock is None else _read_pair_times(table, schema.clock, settings)
    queried = []
    for index, data in enumerate(graphs):
        if time is not None and data.times is not None:
            time[(graph_index == index) & (time == ALWAYS)] = data.times.now
        indices = (graph_index == index).nonzero()[:, 0]
        examples = EdgeExamples(links, x, time=time).take(indices)
        graph_ids = {name: values.take(indices.numpy()) for name, values in ids.items()}
        queried.append(replace(data, edge_list=EdgeList(examples, indices, graph_ids)))
    return queried


def _read_pair_times(table: Table, clock: TemporalSchema, settings: TableSettings) -> Tensor:
    """Return [K] each pair's time, or `ALWAYS`. Its column may be named as in an edge file."""
    for entry in parse_file_entries(settings.edges):
        if name := table.find_column(entry.columns.get("time", "")):
            columns = {get_role_key("time"): table.columns[name]} | table.columns
            table = replace(table, columns=columns)
    time = torch.tensor(read_times(table, clock.time_format, settings))
    if count := int((time == ALWAYS).sum()):
        message = "pair/pairs has/have no time, and is/are predicted as of now."
        emit_warning("pairs_without_time", pluralize(count, message))
    return time
