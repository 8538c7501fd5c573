"""Reports, as diagnostics, what fitting decided about the tables' columns."""

from collections.abc import Sequence

from gnnrun.diagnostics import emit_info, emit_warning
from gnnrun.errors import truncate_list
from gnnrun.preprocessing.columns import ColumnEncoder, find_duplicate_spellings
from gnnrun.preprocessing.columns.base import DroppedColumn
from gnnrun.preprocessing.columns.timestamp import TimestampEncoder
from gnnrun.preprocessing.tables.transformer import TableTransformer

PLACEHOLDER_FEATURES = "placeholder_features"  # the code of the diagnostic for a featureless type


def report_transformer(transformer: TableTransformer, is_random_split: bool) -> None:
    """Emit the columns that ``transformer`` uses and drops, and the type of its label."""
    schema = transformer.schema
    for noun, items in (("types", schema.node_types), ("relations", schema.relations)):
        if pair := find_duplicate_spellings([item.name for item in items]):
            message = f"{pair[0]!r} and {pair[1]!r} are taken as two {noun}; is one of them a typo?"
            emit_warning("similar_names", message)
    for node_type in schema.node_types:
        owner = f" of {node_type.name!r}" if len(schema.node_types) > 1 else ""
        if node_type.vectors or node_type.structural:
            inputs = "a learned embedding" if node_type.vectors else "structural features"
            message = f"Features{owner}: none usable, so each node gets {inputs}."
            emit_info(PLACEHOLDER_FEATURES, message, "dataset.featureless")
        _report_columns(transformer.columns[node_type.name], f"Features{owner}", f"Columns{owner}")
    for group in transformer.edge_columns:
        owner = f" of {group.format_relation_name(schema)!r}" if len(schema.relations) > 1 else ""
        _report_columns(group.encoders, f"Edge features{owner}", f"Edge columns{owner}")
    if sources := transformer.label_sources:
        heading = "Inputs only where the label is one (dataset.label_source)"
        _report_columns(sources.encoders, heading, "Columns of dataset.label_source")
    if labels := schema.labels:
        count = len(labels.names)
        description = {
            "number": "a number" if count == 1 else f"{count} numbers",
            "class": f"one of {count} classes",
            "multilabel": f"any of {count} labels",
        }[labels.kind]
        emit_info("label_kind", f"The label is {description} (dataset.label_kind).")
    groups = [*transformer.columns.values(), *(g.encoders for g in transformer.edge_columns)]
    dates = [e for encoders in groups for e in encoders if isinstance(e, TimestampEncoder)]
    if dates and is_random_split:
        name = min(dates, key=lambda date: date.flag_missing).name  # preferably a complete column
        emit_warning(
            "random_split_with_dates",
            "The split is random, so training sees later rows than the test does. To train on the "
            f"past and test on the future, name the time, as in dataset.columns.time={name}.",
            "dataset.columns.time",
        )


def _report_columns(
    encoders: Sequence[ColumnEncoder], used_heading: str, dropped_heading: str
) -> None:
    # The text after a semicolon names settings, which only `inspect` shows.
    if used := [f"{e.name} ({e.describe().partition(';')[0]})" for e in encoders if e.width]:
        emit_info("used_columns", f"{used_heading}: {truncate_list(used)}.")
    dropped = [encoder for encoder in encoders if isinstance(encoder, DroppedColumn)]
    for leaks_label, emit, code in (
        (True, emit_warning, "leaking_columns"),
        (False, emit_info, "dropped_columns"),
    ):
        if names := [f"{e.name} ({e.describe()})" for e in dropped if e.leaks_label == leaks_label]:
            emit(code, f"{dropped_heading} not used: {truncate_list(names)}.")
