"""Converts the schema that formats 1 and 2 stored in ``run.json``."""

from copy import deepcopy
from dataclasses import asdict
from typing import Any

RENAMED_ENCODER_FIELDS = {
    "knee": "asinh_scale",
    "spread": "scale",
    "fill": "fill_value",
    "settles_label": "separates_classes",
    "length": "norm",
    "probe": "fingerprint",
}
RENAMED_RANGE_FIELDS = {"small": "p05", "usual": "median", "large": "p95", "whole": "is_integer"}
RENAMED_SCHEMA_FIELDS = {
    "labels": {"spread": "std"},
    "edges": {"amounts": "raw_numeric"},
    "clock": {"shortest_gap": "min_interval", "own_times": "uses_row_times"},
}
DATE_FORMATS = {"day_first": ("%d-%m-%Y",), "month_first": ("%m-%d-%Y",), None: ()}


def migrate_schema_to_format3(schema: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of the stored ``schema`` with the fields of format 3."""
    schema = deepcopy(schema)
    preprocessing = schema.get("preprocessing", {})
    edge_groups = [*preprocessing.get("edge_columns", ()), preprocessing.get("label_sources")]
    encoder_lists = [group["columns"] for group in edge_groups if group]
    for encoders in [*preprocessing.get("columns", {}).values(), *encoder_lists]:
        encoders[:] = map(migrate_encoder, encoders)
    for section, names in RENAMED_SCHEMA_FIELDS.items():
        if schema.get(section):
            schema[section] = {names.get(k, k): v for k, v in schema[section].items()}
    if schema.get("clock"):
        schema["clock"] = _migrate_clock(schema["clock"])
    return schema


def migrate_encoder(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the ``stored`` fields of one column encoder under their names in format 3."""
    fields = {RENAMED_ENCODER_FIELDS.get(name, name): value for name, value in stored.items()}
    if fields.get("range"):
        fields["range"] = {RENAMED_RANGE_FIELDS.get(k, k): v for k, v in fields["range"].items()}
    for delimiter, decimal in fields.pop("marks", {}).items():
        delimiter = None if delimiter == "None" else delimiter
        fields["number_format"] = {"decimal": decimal, "delimiter": delimiter}
    if "order" in fields:
        fields["formats"] = DATE_FORMATS[fields.pop("order")]
    return fields


def _migrate_clock(clock: dict[str, Any]) -> dict[str, Any]:
    """Convert float64 seconds, or the user's numbers, to ticks."""
    import numpy as np

    from gnnrun.storage.time_format import TimeFormat

    time_format = TimeFormat(True, 10**6, "s", DATE_FORMATS[clock.pop("date_order")])
    if not clock.pop("dates"):
        end = clock["held_out_from"]
        time_format = TimeFormat.from_numbers(np.array([end - clock["span"], end, end]))
    for key in ("held_out_from", "tested_from", "label_delay"):
        clock[key] = None if clock.get(key) is None else time_format.to_ticks(clock[key])
    return clock | {"time_format": asdict(time_format) | {"bounds": None}}
