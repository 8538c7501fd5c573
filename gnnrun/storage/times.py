"""The times of a graph's nodes, edges and labels, and their encodings as model inputs.

A model receives ages and never a time, so it carries over to later years.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from gnnrun.storage.feature_store import FeatureHistory
from gnnrun.storage.schema import Schema, TemporalSchema
from gnnrun.storage.time_format import ALWAYS

AGE_DIM = 6  # the columns of `encode_age`
TEMPORAL_STRUCTURAL_DIM = 2  # a node without features has a 1, and its log degree at the time
LABEL_WINDOWS = (1, 4, 16)  # a node receives the means of this many latest labels, and of all
MAX_RELATIONS = 32  # with more, a node's edges are counted only by direction


@dataclass(frozen=True, eq=False)
class NodeLabels:
    """Labels of nodes, each of which is an input once it is older than the label delay."""

    nodes: Tensor  # [K]
    time: Tensor  # [K]
    values: Tensor  # [K, L] the label, followed by a 1


@dataclass(frozen=True, eq=False)
class Timestamps:
    """The times of one graph, which holds both its past and its future."""

    nodes: Tensor  # [N]
    edges: Tensor  # [M] by edge id
    first_seen: Tensor  # [N] a node's time; or its first edge's, if no node table lists it
    now: int  # the time of an example that has none
    labels: NodeLabels | None = None
    history: tuple[FeatureHistory | None, ...] = ()  # by node type; empty if no feature changes
    node_now: Tensor | None = None  # [N] `now` for each node, where a request adds later rows


def compute_age(limit: Tensor, time: Tensor, clock: TemporalSchema) -> Tensor:
    """Return the float32 age at ``limit`` of events at ``time``, which is infinite for `ALWAYS`."""
    return clock.time_format.to_units(limit - time).float().where(time > ALWAYS, torch.inf)


def encode_age(age: Tensor, clock: TemporalSchema) -> Tensor:
    """Return [E, AGE_DIM] columns that fall from 1 to 0 around ever longer values of ``age``."""
    scales = torch.tensor(np.geomspace(clock.min_interval, clock.span, AGE_DIM)).float()
    return scales / (scales + age[:, None])


def encode_recency(age: Tensor, clock: TemporalSchema) -> Tensor:
    """Map ``age`` from 1 for the most recent to 0 at training's span, and to 0 for the future."""
    recency = 1 - (age / clock.min_interval).log1p() / np.log1p(clock.span / clock.min_interval)
    return recency.clamp_min(0).where(age > 0, 0.0)


def count_relation_columns(schema: Schema) -> int:
    """Return the number of groups of edges whose count and ages a node receives."""
    count = sum(1 if relation.symmetric else 2 for relation in schema.relations)
    return count if count <= MAX_RELATIONS else 2


def get_temporal_aggregate_dim(schema: Schema) -> int:
    """Return the number of statistics of a node's whole past."""
    assert schema.clock is not None
    edges, per_label = schema.edges, len(LABEL_WINDOWS) + 2
    per_direction = edges.raw_numeric + edges.features + per_label * edges.labels
    dim = 1 + 3 * count_relation_columns(schema) + (2 if schema.directed else 1) * per_direction
    return dim + (1 + per_label * schema.clock.node_labels if schema.clock.node_labels else 0)


def build_time_column(times: Tensor | None, clock: TemporalSchema | None) -> dict[str, pa.Array]:
    """Return the output column ``time`` for ``times`` [K], or no column if there are none."""
    if times is None or clock is None:
        return {}
    return {"time": clock.time_format.to_arrow(times.numpy())}
