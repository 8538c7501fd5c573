"""The part of a training graph on which statistics may be fitted."""

from collections.abc import Mapping

from gnnrun.errors import ConfigError
from gnnrun.sampling.snapshots import take_snapshot
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.schema import Schema


def get_training_view(data: GraphData, schema: Schema) -> GraphData:
    """Return ``data``; with time, only its nodes and edges from before validation begins."""
    return data if schema.clock is None else take_snapshot(data, schema.clock.held_out_from)[0]


def validate_static_settings(schema: Schema, settings: Mapping[str, object]) -> None:
    """Raise `ConfigError` if the data has time and one of ``settings``, by dotted key, is on."""
    for key, value in settings.items():
        if value and schema.timed:
            raise ConfigError(
                f"{key} uses later nodes or their labels, so with "
                "dataset.columns.time the model would see the future.",
                "Leave it out.",
                key,
            )
