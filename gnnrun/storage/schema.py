"""The schema of a data set: its node types, relations and labels. Runs store these fields."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from gnnrun.storage.time_format import TimeFormat


@dataclass(frozen=True)
class NodeType:
    name: str
    width: int = 0  # the number of features
    vectors: int = 0  # the number of learned embeddings, if they replace features
    structural: bool = False  # whether its features are computed from the edges


@dataclass(frozen=True)
class Relation:
    src_type: str
    name: str
    dst_type: str
    symmetric: bool = False  # each edge is stored in both directions, so it needs no inverse


@dataclass(frozen=True)
class Labels:
    """For a ``class``, y is [K] indices into ``names``, or beyond for an unseen class.

    For ``multilabel``, y is [K, C] of 0 and 1. For a ``number``, y is [K], or [K, C] for several.
    Among several labels or numbers, NaN is a missing value.
    """

    kind: Literal["class", "multilabel", "number"]
    names: tuple[str, ...]
    types: tuple[str, ...] = ()  # the node types that have labels; all, if empty
    mean: float | tuple[float, ...] = 0.0  # of each number, in training
    std: float | tuple[float, ...] = 1.0
    relations: tuple[int, ...] = ()  # those whose edges have labels, for task=edge
    are_inputs: bool = False  # whether the training labels of other edges may be inputs


@dataclass(frozen=True)
class EdgeDims:
    """The dimensions of ``x``, ``raw_numeric`` and ``labels`` in `EdgeData`."""

    features: int = 0
    raw_numeric: int = 0
    labels: int = 0


@dataclass(frozen=True)
class TemporalSchema:
    """How a run handles time. Times are ticks of ``time_format``; the floats are in its units."""

    time_format: TimeFormat
    held_out_from: int  # when validation begins. The next two are measured before then.
    span: float  # since the earliest time
    min_interval: float  # between a node's events, ignoring the shortest outliers
    label_delay: int | None  # a label that is older is an input; None if no label is
    uses_row_times: bool  # whether an example is a row at its own time, and not a node at any time
    timed: tuple[str, ...]  # the node types and relations that had times, as text
    node_labels: int = 0  # the dimension of a node's label, if it is an input
    tested_from: int | None = None  # when the test begins, if there is one


@dataclass(frozen=True)
class Source:
    """An input table: its absolute path (None for a data frame), and its SHA-256."""

    path: str | None
    digest: str


@dataclass(frozen=True)
class Schema:
    """Everything that a model needs to know about its data. It is saved with the run."""

    node_types: tuple[NodeType, ...]
    relations: tuple[Relation, ...]
    labels: Labels | None = None
    # The `TableTransformer` that turns tables into the model's inputs, as JSON values.
    preprocessing: dict[str, Any] = field(default_factory=dict)
    edges: EdgeDims = EdgeDims()
    clock: TemporalSchema | None = None

    @property
    def timed(self) -> bool:
        return self.clock is not None

    @property
    def has_label_inputs(self) -> bool:
        """Whether the model reads labels from the tables: other edges', or nodes' earlier ones."""
        return bool(self.edges.labels or (self.clock is not None and self.clock.node_labels))

    @property
    def has_edge_data(self) -> bool:
        return self.timed or self.edges != EdgeDims()

    @property
    def has_embeddings(self) -> bool:
        """Whether any node type has learned embeddings in place of features."""
        return any(node_type.vectors for node_type in self.node_types)

    @property
    def directed(self) -> bool:
        """Whether any relation is directed."""
        return not all(relation.symmetric for relation in self.relations)

    @property
    def heterogeneous(self) -> bool:
        return len(self.node_types) > 1 or len(self.relations) > 1

    @property
    def relation_names(self) -> list[str]:
        """Each relation's name; ``src_type:name:dst_type`` where two relations share a name."""
        uses = Counter(relation.name for relation in self.relations)
        return [
            r.name if uses[r.name] == 1 else f"{r.src_type}:{r.name}:{r.dst_type}"
            for r in self.relations
        ]

    def matches_relation(self, relation: int, name: str | None) -> bool:
        """Return whether ``name`` selects ``relation``. None, or an unused "None", selects all."""
        if name == "None" and all(other.name != name for other in self.relations):
            return True
        r = self.relations[relation]
        return name in (None, r.name, f"{r.src_type}:{r.name}:{r.dst_type}")

    @property
    def inductive_settings(self) -> str:
        """The settings to train with, so that a run can take nodes that have no embedding."""
        structure = "dataset.featureless=structure"
        return structure if self.labels else f"model=nbfnet (or {structure})"

    def get_type_index(self, name: str) -> int:
        """Return the index of the node type ``name``."""
        return [node_type.name for node_type in self.node_types].index(name)
