"""Describes a data set as training would see it, and trains nothing."""

from argparse import Namespace
from pathlib import Path

import torch

from gnnrun.cli.table import Rows, show_table
from gnnrun.config.configure import load_config
from gnnrun.config.experiment import load_dataset, select_model_inputs
from gnnrun.config.hooks import validate_active_settings
from gnnrun.diagnostics import collect_diagnostics, emit_diagnostics
from gnnrun.preprocessing.tables.proposal import propose_config
from gnnrun.preprocessing.tables.transformer import TableTransformer
from gnnrun.storage.examples import concat_labels
from gnnrun.storage.graph_data import Dataset, GraphData
from gnnrun.storage.reverse_edges import get_symmetric_mask
from gnnrun.storage.schema import Labels, Schema

MAX_ROWS = 60


def main(options: Namespace) -> None:
    if len(options.overrides) == 1 and "=" not in options.overrides[0]:
        print(propose_config(Path(options.overrides[0]).expanduser()), end="")
        return
    config = load_config(options.overrides, options.config_dir, options.config_name)
    dataset = select_model_inputs(config, load_dataset(config))
    schema, graphs = dataset.schema, [data.with_held_out_edges() for data in dataset.graphs]
    degree_header = "in-degree: min", "median", "mean", "max", "isolated nodes"
    show_table(("node type", "nodes", "input"), _describe_node_types(schema, graphs), MAX_ROWS)
    relation_header = "relation", "from", "to", "edges", "direction"
    show_table(relation_header, _describe_relations(schema, graphs), MAX_ROWS)
    show_table(degree_header, _describe_degrees(graphs))
    if dataset.sources:
        show_table(("column", "of", "role"), _describe_columns(schema), MAX_ROWS)
    with collect_diagnostics() as diagnostics:
        emit_diagnostics(dataset.diagnostics)
        if schema.labels or not getattr(config.task.target, "needs_labels", False):
            task = config.task(schema, config.encoder.hidden)
            dataset = task.prepare(dataset)
            rows = [(k, len(v), sum(d.num_examples for d in v)) for k, v in dataset.splits.items()]
            show_table(("split", "graphs", f"{task.level}s scored"), rows)
            if schema.labels and task.needs_labels:
                label_rows = _describe_labels(dataset, schema.labels)
                show_table(("label", *dataset.splits), label_rows, MAX_ROWS)
    validate_active_settings([config], dataset)
    emit_diagnostics(diagnostics)


def _describe_columns(schema: Schema) -> Rows:
    transformer = TableTransformer.from_schema(schema)
    edge_columns = [
        (f"edges: {columns.format_relation_name(schema)}", columns.encoders)
        for columns in transformer.edge_columns
    ]
    return (
        (encoder.name, owner, ("" if encoder.width else "not used: ") + encoder.describe())
        for owner, encoders in [*transformer.columns.items(), *edge_columns]
        for encoder in encoders
    )


def _describe_node_types(schema: Schema, graphs: list[GraphData]) -> Rows:
    for index, node_type in enumerate(schema.node_types):
        features = "structural features" if node_type.structural else "features"
        placeholder = "learned vectors" if node_type.vectors else "none"
        inputs = f"{node_type.width:,} {features}" if node_type.width else placeholder
        yield node_type.name, sum(len(data.x[index]) for data in graphs), inputs


def _describe_relations(schema: Schema, graphs: list[GraphData]) -> Rows:
    # An undirected edge is stored in both directions, and is counted once.
    relations = [
        graph.relations[~get_symmetric_mask(schema)[graph.relations] | (graph.src <= graph.dst)]
        for graph in (data.graph for data in graphs)
    ]
    counts = torch.bincount(torch.cat(relations), minlength=len(schema.relations)).tolist()
    for relation, count in zip(schema.relations, counts, strict=True):
        direction = "undirected" if relation.symmetric else "directed"
        if relation.src_type != relation.dst_type:  # the types distinguish the two ends
            direction = "between types"
        yield relation.name, relation.src_type, relation.dst_type, count, direction


def _describe_degrees(graphs: list[GraphData]) -> Rows:
    in_degree, out_degree = (
        torch.cat(
            [getattr(data.graph, end).bincount(minlength=data.graph.num_src) for data in graphs]
        )
        for end in ("dst", "src")
    )
    mean, isolated_count = in_degree.double().mean(), int((in_degree + out_degree == 0).sum())
    low, median, high = (int(reduce(in_degree)) for reduce in (torch.min, torch.median, torch.max))
    yield low, median, f"{mean:.1f}", high, isolated_count


def _describe_labels(dataset: Dataset, labels: Labels) -> Rows:
    columns = []
    for split in dataset.splits.values():
        y = concat_labels([data.examples for data in split if data.examples is not None])
        if y is None:
            columns.append(["-"] * len(labels.names))
        elif labels.kind == "number":
            targets = [column[~column.isnan()] for column in y.view(len(y), -1).T]
            columns.append([f"{t.mean():.4g} ± {t.std(correction=0):.4g}" for t in targets])
        else:
            size = len(labels.names)
            counts = y.nansum(0) if y.ndim > 1 else torch.bincount(y, minlength=size)[:size]
            columns.append([f"{int(count):,} ({count / len(y):.0%})" for count in counts])
    return zip(labels.names, *columns, strict=True)
