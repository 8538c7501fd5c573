"""Finds the graphs of the tables that are duplicates, which a split must keep together."""

import numpy as np
import torch

from gnnrun.diagnostics import collect_diagnostics
from gnnrun.io.lookup import factorize_column
from gnnrun.io.table import as_text, is_list
from gnnrun.preprocessing.columns import fit_columns
from gnnrun.preprocessing.settings import list_feature_columns
from gnnrun.preprocessing.tables.edge_features import encode_edge_columns, fit_edge_columns
from gnnrun.preprocessing.tables.edge_table import EdgeTable
from gnnrun.preprocessing.tables.joined_tables import JoinedTables
from gnnrun.storage.hashes import hash_graphs, hash_rows, hash_values


@collect_diagnostics()  # these encoders are discarded, and so are their diagnostics
def hash_graph_contents(tables: JoinedTables, edges: EdgeTable) -> np.ndarray:
    """Return a [G] hash that is equal for graphs that a model could not distinguish."""
    nodes, settings = tables.nodes, tables.settings
    contents = hash_values(nodes.type)
    for index, name in enumerate(nodes.types):
        table, indices = nodes.select_type(name), np.flatnonzero(nodes.type == index)
        names, all_rows = list_feature_columns(table, settings), np.ones(len(indices), dtype=bool)
        # A dropped column, such as a row number, must not make graphs differ.
        for encoder in (e for e in fit_columns(table, names, all_rows, settings) if e.width):
            values = table.columns[encoder.name]
            codes = factorize_column(as_text(values) if is_list(values) else values)[0]
            contents[indices] = hash_values(contents[indices] + hash_values(codes))
    triples = np.column_stack([edges.src, edges.relation, edges.dst]).astype(np.int64)
    groups = fit_edge_columns(edges, np.ones(len(edges), dtype=bool), settings)
    triples[:, 1] += hash_rows(encode_edge_columns(edges, groups, settings).x).numpy()
    is_undirected = np.array([r.symmetric for r in edges.relations])[edges.relation]
    triples = np.unique(np.vstack([triples, triples[is_undirected, ::-1]]), axis=0)
    graph_index = torch.from_numpy(nodes.graph)
    return hash_graphs(contents, torch.from_numpy(triples), graph_index, len(nodes.graphs)).numpy()
