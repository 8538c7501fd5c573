"""Resolves a loader's settings against the data and the model."""

from typing import NamedTuple

from gnnrun.errors import ConfigError, pluralize
from gnnrun.sampling.sampler import ALL_EDGES
from gnnrun.storage.schema import Schema

# The defaults with time
LAST_FANOUT, EARLIER_FANOUT = 24, 4
TEMPORAL_BATCH_SIZE, TEMPORAL_MIN_STEPS = 256, 8


class SamplingSettings(NamedTuple):
    fanouts: list[int]  # by layer
    batch_size: int | None  # None trains on whole graphs
    samples_in_evaluation: bool  # otherwise evaluation uses all edges
    min_steps: int | None  # in an epoch on one graph; None leaves it to the task


def resolve_sampling(
    schema: Schema,
    num_layers: int,
    is_local: bool,
    fanout: int | list[int] | None,
    batch_size: int | None,
) -> SamplingSettings:
    """Return the settings for a model of ``num_layers`` layers. With time, every loader samples.

    Args:
        schema: The schema of the data.
        num_layers: The number of message-passing layers.
        is_local: Whether every layer works on blocks.
        fanout: ``loader.fanout``, or None for the default.
        batch_size: ``loader.batch_size``, or None for the default.

    Raises:
        ConfigError: If ``fanout`` does not fit the model, or the model can't run on blocks.
    """
    if fanout is None and schema.timed:
        fanout = [*[EARLIER_FANOUT] * num_layers, LAST_FANOUT][1:]
    if not isinstance(fanout, list):
        fanout = [ALL_EDGES if fanout is None else fanout] * num_layers
    if num_layers and len(fanout) != num_layers:
        raise ConfigError(
            f"loader.fanout lists {pluralize(len(fanout), 'entry/entries')} "
            f"for model.layers={num_layers}. "
            "Give one for each layer, or one for all, such as loader.fanout=10."
        )
    fanouts, is_local = fanout[:num_layers], is_local or not num_layers
    if not schema.timed:
        if batch_size is not None and not is_local:
            raise ConfigError(
                "loader=neighbor needs layers that see only their neighbours, which global "
                "attention does not, and model.hops=0. Use loader=full. "
                "(A layer of your own sets local=true.)"
            )
        return SamplingSettings(fanouts, batch_size, False, None)
    if 0 in fanouts:
        raise ConfigError("With time, loader.fanout must be 1 or more, or -1 for all edges.")
    if not is_local:
        raise ConfigError(
            "With time, layers may see only their neighbours, or they would see the future. "
            "Global attention does not. (A layer of your own sets local=true.)"
        )
    return SamplingSettings(fanouts, batch_size or TEMPORAL_BATCH_SIZE, True, TEMPORAL_MIN_STEPS)


def require_time(schema: Schema) -> None:
    """Raise `ConfigError` if ``loader=temporal`` is used on data without time."""
    if not schema.timed:
        raise ConfigError("loader=temporal needs dataset.columns.time.")
