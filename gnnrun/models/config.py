"""The settings that every model shares, and the rules that resolve their ``auto`` values.

The rules were selected on validation splits. docs/defaults.md states them in words.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from gnnrun import ops
from gnnrun.errors import ConfigError, pluralize
from gnnrun.models.blocks import Skip
from gnnrun.models.inputs import InputMode
from gnnrun.preprocessing.dataset_statistics import DatasetStatistics, compute_label_correlations
from gnnrun.system.bounds import Auto, Count, Natural, Rate

DENSE_DEGREE = 12
MIN_LABELLED_FRACTION = 0.1  # below it, too few neighbours have a label to use as an input
MIN_LABEL_CORRELATION = 0.15  # below it, learning from neighbours' labels takes many examples
HIGH_LABEL_CORRELATION = 0.4

NO_DROPOUT: dict[str, Any] = {
    "model.input_dropout": 0.0,
    "model.node_dropout": 0.0,
    "model.dropout": 0.0,
}
# For a layer that uses no edges. No neighbour could replace a dropped node's features.
NO_EDGE_INPUTS = {
    "model.degrees": False,
    "model.labels": False,
    "model.hops": 0,
    "model.node_dropout": 0.0,
}


@dataclass(frozen=True)
class EncoderConfig:
    """The ``model`` settings that are not a layer's. ``configs/encoder.yaml`` describes each."""

    layers: Annotated[Count, Auto(2)]
    hidden: Annotated[Count, Auto(64)]
    inputs: InputMode
    output: Literal["linear", "layer"]
    skip: Annotated[Skip | list[Skip], Auto("linear")]
    norm: Literal["none", "layer"]
    activation: Annotated[ops.Activation, Auto("relu")]
    input_dropout: Annotated[Rate, Auto(0.1)]
    dropout: Annotated[Rate, Auto(0.3)]
    edge_dropout: Rate
    inverse: bool | None
    block: Annotated[Literal["plain", "residual"], Auto("plain")] = "plain"
    standardize: Annotated[bool, Auto(False)] = False
    drop_noise: Annotated[bool, Auto(False)] = False
    bins: Annotated[Natural, Auto(0)] = 0
    node_dropout: Annotated[Rate, Auto(0.0)] = 0.0
    degrees: Annotated[bool, Auto(False)] = False
    labels: Annotated[bool, Auto(False)] = False
    vectors: Annotated[bool, Auto(False)] = False
    hops: Annotated[Natural, Auto(0)] = 0

    def __post_init__(self) -> None:
        if isinstance(self.skip, list) and len(self.skip) != self.layers:
            raise ConfigError(
                f"model.skip lists {pluralize(len(self.skip), 'entry/entries')} "
                f"for model.layers={self.layers}.",
                "Give one for each layer, or one for all, such as model.skip=linear.",
                "model.skip",
            )
        if self.block == "residual" and (self.inputs, self.output) != ("projected", "linear"):
            raise ConfigError(
                "model.block=residual keeps one width throughout, so it needs "
                "model.inputs=projected and model.output=linear."
            )
        for name in ("standardize", "bins", "node_dropout", "degrees", "labels", "vectors"):
            if getattr(self, name) and self.inputs != "projected":
                raise ConfigError(f"model.{name} needs model.inputs=projected.")

    @property
    def is_bare(self) -> bool:
        """Whether the model has one of the papers' forms, for which ``auto`` is the fixed value."""
        skips = self.skip if isinstance(self.skip, list) else [self.skip]
        return self.inputs != "projected" or self.output == "layer" or set(skips) == {"none"}

    def find_inactive_settings(self) -> dict[str, str]:
        """Map each setting that has no effect beside the others to the reason."""
        inactive = {}
        if self.layers == 1 and self.output == "layer":
            names = ["heads", "concat", "norm", "activation", *([] if self.hops else ["dropout"])]
            reason = "It is for hidden layers, so it needs model.layers=2 or model.output=linear."
            inactive = {f"model.{name}": reason for name in names}
        if self.inputs == "one_hot":
            inactive["model.input_dropout"] = "It needs model.inputs=projected or raw."
        if self.output == "linear":
            inactive["model.output_heads"] = "It needs model.output=layer."
        return inactive

    def find_inactive_without_edges(self, reason: str) -> dict[str, str]:
        """Map the settings that a layer which uses no edges makes inactive to ``reason``."""
        return dict.fromkeys(() if self.hops else ("model.edge_dropout", "model.inverse"), reason)

    def resolve_auto_settings(
        self,
        statistics: DatasetStatistics,
        auto_keys: Collection[str],
        use_fixed_values: bool,
        sampled_batch_size: int | None,
    ) -> dict[str, Any]:
        """Return values for the ``auto_keys`` that depart from their fixed values on this data."""
        if use_fixed_values or not statistics.has_labels:
            return {}
        if statistics.has_separate_neighborhoods:
            return {"model.block": "residual", "model.input_dropout": 0.0, "model.dropout": 0.1}
        is_residual, is_sampled = self.block == "residual", sampled_batch_size is not None
        if "model.block" in auto_keys:
            is_residual = statistics.has_many_examples or self.layers > 3
        may_standardize = self.standardize or "model.standardize" in auto_keys
        values: dict[str, Any] = {
            "model.standardize": True,
            "model.degrees": True,
            "model.drop_noise": bool(statistics.noise_features) and may_standardize,
            "model.bins": 8
            if statistics.has_many_examples and statistics.has_continuous_features
            else 0,
        }
        if is_residual:
            values |= _choose_residual_sizes(statistics, is_sampled)
        if statistics.has_many_features:  # the model could identify each example by them
            values |= {
                "model.layers": min(values.get("model.layers", self.layers), 3),
                "model.hidden": max(values.get("model.hidden", self.hidden), 64),
                "model.input_dropout": 0.5,
                "model.node_dropout": 0.0 if is_residual else 0.3,
                "model.dropout": 0.5,
            }
        values |= _choose_label_propagation(statistics, is_sampled)
        uses_labels = values.get("model.labels") if "model.labels" in auto_keys else self.labels
        if uses_labels and not is_residual:  # so that it also learns to predict without them
            values["model.node_dropout"] = max(values.get("model.node_dropout", 0.0), 0.2)
        return values


def _choose_residual_sizes(statistics: DatasetStatistics, is_sampled: bool) -> dict[str, Any]:
    is_dense, labels_nodes = statistics.mean_degree >= DENSE_DEGREE, statistics.has_node_labels
    is_large = statistics.node_count > 100_000 * statistics.graph_count
    hidden = 32 if statistics.example_count < 10_000 and labels_nodes else 64
    while hidden < min(2 * statistics.output_count, 256):
        hidden *= 2
    needs_dropout = statistics.label_count < 200_000
    return {
        "model.block": "residual",
        "model.layers": 2
        if is_sampled
        else 3
        if is_dense or is_large
        else 8
        if labels_nodes
        else 4,
        "model.hidden": hidden,
        "model.input_dropout": 0.0,
        "model.node_dropout": 0.15 if (is_dense or is_sampled) and needs_dropout else 0.0,
        "model.dropout": 0.2 if needs_dropout else 0.0,
    }


def _choose_label_propagation(statistics: DatasetStatistics, is_sampled: bool) -> dict[str, Any]:
    """Use labels as inputs where many nodes have one; where few have, smooth the outputs."""
    is_densely_labelled = statistics.labelled_fraction >= MIN_LABELLED_FRACTION
    if statistics.has_many_examples or not statistics.labelled_fraction:
        return {"model.labels": is_densely_labelled}
    train, schema = statistics.dataset.train, statistics.dataset.schema
    assert schema.labels is not None
    correlations = compute_label_correlations(train[0], schema.labels)
    if is_densely_labelled:
        return {"model.labels": max(map(abs, correlations), default=0) >= MIN_LABEL_CORRELATION}
    is_homophilous = min(correlations, default=0) >= HIGH_LABEL_CORRELATION
    can_propagate = not (schema.heterogeneous or is_sampled)
    return {"model.hops": 4 if can_propagate and is_homophilous else 0}
