"""Copies a column of the node table, such as a film's title, into an output beside the ids."""

from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

from gnnrun.diagnostics import collect_diagnostics
from gnnrun.errors import ConfigError, suggest_names
from gnnrun.inference.sources import TableSources
from gnnrun.preprocessing.settings import list_data_columns
from gnnrun.preprocessing.tables.joined_tables import JoinedTables
from gnnrun.preprocessing.tables.node_table import TYPE_ROLES


@dataclass(frozen=True)
class NodeNames:
    column: str
    frame: pd.DataFrame  # a row for each node: id, type, graph and name

    @staticmethod
    def from_sources(sources: TableSources, column: str | None) -> "NodeNames | None":
        """Read ``column`` of the node table of ``sources``. Return None if ``column`` is None."""
        if column is None:
            return None
        if sources.uses_training_data and not sources.trained_on_tables:
            raise ConfigError("names= needs a node table, and this run's data set is built in.")
        with collect_diagnostics():  # they are emitted when the tables are read for the model
            nodes = JoinedTables(sources.resolve_files(False, with_nodes=True)).nodes
        if (name := nodes.table.find_column(column)) is None:
            hint = suggest_names(column, list_data_columns(nodes.table))
            raise ConfigError(f"names={column}: the nodes have no such column. {hint}")
        columns = {
            "id": nodes.ids,
            "type": pa.array(nodes.types).take(nodes.type),
            "graph": pa.array(nodes.graphs).take(nodes.graph),
            "name": nodes.table.columns[name].cast(pa.string()),
        }
        return NodeNames(name, pa.table(columns).to_pandas())

    def get_names(self, table: pa.Table, id_column: str) -> pa.Array:
        """Return the name of the node in each row's ``id_column``; null if it has none."""
        roles = {id_column: "id", TYPE_ROLES[id_column]: "type", "graph": "graph"}
        keys = {role: table[name] for name, role in roles.items() if name in table.column_names}
        names = pa.table(keys).to_pandas().merge(self.frame, how="left", on=list(keys))["name"]
        return pa.array(names.mask(names == ""), pa.string())

    def add_name_columns(self, table: pa.Table) -> pa.Table:
        """Return ``table`` with a column of names after each column of node ids."""
        if not (id_columns := [name for name in TYPE_ROLES if name in table.column_names]):
            raise ConfigError("names= has no effect: no row of this output is about a node.")
        for id_column in id_columns:
            name = self.column if id_column == "id" else f"{id_column}_{self.column}"
            if name in table.column_names:
                raise ConfigError(f"names={self.column}: the output has a column {name!r} itself.")
            index = table.column_names.index(id_column) + 1
            table = table.add_column(index, name, self.get_names(table, id_column))
        return table


def get_display_names(nodes: pa.Table, names: NodeNames | None) -> pa.Array:
    """Return the name, or else the id, of each row of ``nodes``, from `build_node_table`."""
    ids = nodes["id"].combine_chunks()
    return ids if names is None else names.get_names(nodes, "id").fill_null(ids)
