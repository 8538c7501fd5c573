"""Tables to a `Dataset`: read, join, split, fit and transform. A trained run skips the fitting."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gnnrun.diagnostics import emit_info, emit_warning
from gnnrun.errors import DataError, pluralize
from gnnrun.preprocessing.settings import TableSettings
from gnnrun.preprocessing.tables.edge_table import EdgeTable
from gnnrun.preprocessing.tables.example_builders import EXAMPLE_BUILDERS
from gnnrun.preprocessing.tables.fitting import fit_transformer
from gnnrun.preprocessing.tables.joined_tables import JoinedTables
from gnnrun.preprocessing.tables.splitting import get_inference_split, split_tables
from gnnrun.preprocessing.tables.summary import report_transformer
from gnnrun.preprocessing.tables.transformer import GraphPartition, TableTransformer
from gnnrun.splits import hide_held_out_nodes
from gnnrun.splits.links import LinkSplit
from gnnrun.storage.features import Features
from gnnrun.storage.graph_data import Dataset
from gnnrun.storage.schema import Schema

UNUSED_WEIGHTS_MESSAGE = "The edges' weights are not used, since training had none."


def from_tables(
    level: str,
    fitted: Schema | None = None,
    link_split: LinkSplit | None = None,
    needs_test: bool = True,
    **options: Any,
) -> Dataset:
    """Build the train, val and test splits from the user's tables.

    Args:
        level: What the task's examples are: "node", "edge", "graph" or "link".
        fitted: The schema of a run that has begun. If it is given, nothing is fitted again.
        link_split: The link task's target relation and seed.
        needs_test: Whether a test is scored. If not, and with no validation, all examples train.
        options: The fields of `TableSettings`.
    """
    # The range check is for new tables; these are the ones that define the ranges.
    settings = replace(TableSettings(**options), check_ranges=False)
    builder_class, has_test = EXAMPLE_BUILDERS[level], needs_test or settings.validation != 0
    if fitted:
        settings = settings.resolve_time_column(fitted)
        has_test = fitted.preprocessing.get("has_test", True)
    if fitted and fitted.labels:  # the label's kind determines the split, so it is not inferred
        settings = replace(settings, label_kind=fitted.labels.kind)
    tables = JoinedTables(
        settings, builder_class.labels_edges, not fitted, builder_class.infers_time
    )
    tables.validate_column_names(tables.settings.columns)
    builder = builder_class(tables, fitted)
    split = split_tables(builder, link_split, has_test)
    transformer = (
        TableTransformer.from_schema(fitted) if fitted else fit_transformer(builder, split)
    )
    schema = fitted or transformer.to_schema(
        time_column=tables.settings.columns.get("time", ""),
        edge_keys=builder.edge_keys,
        has_test=has_test,
    )
    report_transformer(transformer, builder.times is None and not tables.has_role("split"))
    partitions = transformer.transform(tables, split.edges)
    train, val, test = map(tuple, builder.build_splits(partitions, schema, split.codes))
    if settings.validation == 0:
        val = tuple(data for data in val if data.num_examples)
        test = tuple(data for data in test if data.num_examples or has_test)
    elif builder.holds_out_graphs and not val:
        graphs = pluralize(len(partitions), "graph/graphs is/are")
        raise DataError(f"The val split is empty: {graphs} too few to hold any out.")
    dataset = Dataset(
        schema, train, val, test, sources=tables.sources, inactive_settings=split.inactive_settings
    )
    if settings.inductive and not builder.has_several_graphs:
        return hide_held_out_nodes(dataset, split.codes[partitions[0].node_rows])
    return dataset


from_tables.settings = TableSettings  # type: ignore[attr-defined]  # for validating its options


@dataclass(frozen=True)
class TransformResult:
    """A data set for a trained run, and the rows of the tables that its nodes and edges are."""

    dataset: Dataset
    tables: JoinedTables
    edges: EdgeTable
    partitions: list[GraphPartition]


def load_inference_tables(
    settings: TableSettings,
    transformer: TableTransformer,
    level: str,
    to_score: bool,
    renamed_roles: Iterable[str],
) -> TransformResult:
    """Read the tables of ``settings``, and return their `transform_tables`.

    The user gave new column names for ``renamed_roles``, so those columns must exist.
    """
    settings = settings.resolve_time_column(transformer.schema)
    tables = JoinedTables(settings, EXAMPLE_BUILDERS[level].labels_edges)
    tables.validate_column_names({role: settings.columns[role] for role in renamed_roles}, ())
    return transform_tables(tables, transformer, level, to_score)


def transform_tables(
    tables: JoinedTables,
    transformer: TableTransformer,
    level: str,
    to_score: bool = False,
    encoded_features: Sequence[Features] | None = None,
) -> TransformResult:
    """Apply a trained run's ``transformer`` to ``tables``.

    With ``to_score`` the data set has the val and test examples; without, its test split has all
    graphs with no examples. ``encoded_features`` is as for `TableTransformer.transform`.
    """
    schema, builder_class = transformer.schema, EXAMPLE_BUILDERS[level]
    for role in (role for role in transformer.roles if not tables.has_role(role)):
        name = tables.settings.columns.get(role, role)
        problem = f"The tables have no column {name!r}, as training's had"
        if role in builder_class.required_roles:
            advice = f"Add it, or name the column that has its role with dataset.columns.{role}."
            raise DataError(f"{problem}.", advice=advice)
        emit_info("single_graph", f"{problem}, so they are one graph.")
    builder = builder_class(tables, schema, is_inference=True)
    if builder.edges.weight is not None and "weight" not in transformer.roles:
        emit_warning("unused_weights", UNUSED_WEIGHTS_MESSAGE)
    edges = builder.mark_held_out_edges(builder.given_split)
    partitions = transformer.transform(tables, edges, encoded_features)
    if to_score:
        _, val, test = builder.build_splits(partitions, schema, get_inference_split(builder))
    else:
        val, test = [], builder.build_graphs(partitions, schema, builder.given_split)
    return TransformResult(Dataset(schema, (), tuple(val), tuple(test)), tables, edges, partitions)
