"""Selects the nodes and edges that ``predict`` labels: with time, those that exist by now."""

from dataclasses import replace

from gnnrun.sampling.snapshots import select_existing_nodes
from gnnrun.storage.edge_examples import EdgeList
from gnnrun.storage.examples import NodeExamples
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.schema import Schema
from gnnrun.storage.time_format import ALWAYS


def select_prediction_nodes(data: GraphData, schema: Schema) -> NodeExamples:
    """Return the nodes of the types that had labels in training, with their prediction times."""
    nodes, clock = data.get_labelled_type_nodes(schema), schema.clock
    return NodeExamples(nodes) if clock is None else select_existing_nodes(data, nodes, clock)


def drop_future_edge_rows(data: GraphData) -> GraphData:
    """Keep the past rows of ``data.edge_list``. A row without a time gets the current time."""
    edge_list, times = data.edge_list, data.times
    if times is None or edge_list is None or (time := edge_list.edges.time) is None:
        return data
    is_past = time < times.now
    edges = replace(edge_list.edges, time=time.where(time > ALWAYS, times.now)).take(is_past)
    ids = {name: values.filter(is_past.numpy()) for name, values in edge_list.id_columns.items()}
    return replace(data, edge_list=EdgeList(edges, edge_list.row_index[is_past], ids))
