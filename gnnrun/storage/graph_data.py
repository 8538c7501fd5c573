"""A graph with its inputs and examples, a data set of such graphs, and one step's batch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeVar

import numpy as np
import torch
from torch import Tensor

from gnnrun.diagnostics import Diagnostic
from gnnrun.errors import DataError
from gnnrun.graph import Graph
from gnnrun.graph.indexing import find_indices
from gnnrun.storage.edge_data import EdgeData
from gnnrun.storage.edge_examples import EdgeList
from gnnrun.storage.examples import Examples
from gnnrun.storage.feature_store import FeatureStore
from gnnrun.storage.features import Features
from gnnrun.storage.node_context import NodeContext
from gnnrun.storage.schema import Schema, Source
from gnnrun.storage.times import Timestamps

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")

ExamplesT = TypeVar("ExamplesT", bound=Examples)

MAX_MASKED_BY_ID = 1 / 16  # masking a larger fraction of the edge labels is faster with a copy


@dataclass(frozen=True, eq=False)
class GraphData:
    """A graph, its nodes' inputs, and the examples that one split has on it."""

    graph: Graph
    x: tuple[Features, ...]  # by node type
    examples: Examples | None = None
    ids: tuple[Sequence[str], ...] | None = None  # by node type, the user's node ids
    name: str | None = None  # if the data set has several graphs
    held_out: Graph | None = None  # the edges that the data marks val or test, which `graph` lacks
    edge_data: EdgeData | None = None  # by edge id, for the edges of both graphs
    edge_list: EdgeList | None = None  # if edges are labelled
    times: Timestamps | None = None
    transductive_index: Tensor | None = None  # [N] the index among the training nodes, or -1
    # What one step hides from the model. `exclude_edges` and `mask_pair_labels` set these.
    excluded_edge_ids: Tensor | None = None
    masked_label_ids: Tensor | None = None  # sorted
    masks_all_labels: bool = False

    def __post_init__(self) -> None:
        size = self.graph.num_src
        if self.offsets[-1] != size:
            raise DataError(f"The graph has {size} nodes, and its inputs {self.offsets[-1]} rows.")
        if self.output_nodes is not None and len(self.output_nodes):
            for node in map(int, torch.aminmax(self.output_nodes)):
                if not 0 <= node < size:
                    raise DataError(f"An example is node {node}, outside the {size} nodes.")

    @property
    def features(self) -> FeatureStore:
        return FeatureStore(self.x, () if self.times is None else self.times.history)

    @property
    def offsets(self) -> list[int]:
        """The first node index of each type, and then the number of nodes."""
        return self.features.offsets

    @property
    def num_nodes(self) -> int:
        return self.graph.num_src

    @property
    def num_examples(self) -> int:
        return 0 if self.examples is None else len(self.examples)

    @property
    def output_nodes(self) -> Tensor | None:
        """The nodes whose outputs are needed; None for all."""
        return None if self.examples is None else self.examples.output_nodes

    @property
    def has_independent_examples(self) -> bool:
        """Whether any subset of the examples can form a sampled batch.

        With time, that needs a time for each output node. Otherwise a batch is a snapshot.
        """
        return self.examples is not None and (
            self.times is None or self.examples.output_times is not None
        )

    def get_examples(self, example_type: type[ExamplesT]) -> ExamplesT:
        """Return the examples, or raise `DataError` if they are not of ``example_type``."""
        if not isinstance(self.examples, example_type):
            level = example_type.__name__.removesuffix("Examples").lower()
            raise DataError(f"This data set has no label for each {level}. Set task=.")
        return self.examples

    def with_examples(self, examples: Examples | None) -> GraphData:
        return replace(self, examples=examples)

    def select_examples(self, index: Tensor) -> GraphData:
        """Keep only the examples of ``index``, a mask or indices."""
        assert self.examples is not None
        return self.with_examples(self.examples.take(index))

    def with_held_out_edges(self) -> GraphData:
        """Add the edges that are marked val or test to the graph, each once."""
        if self.held_out is None:
            return self
        is_new = ~torch.isin(_compute_edge_keys(self.held_out), _compute_edge_keys(self.graph))
        added = self.held_out.select_edges(is_new)
        if self.edge_data is None:  # the edge ids of both graphs begin at 0
            added = replace(added, edge_id=added.edge_ids + self.graph.num_edges)
        return replace(self, graph=self.graph.add_edges(added), held_out=None)

    def exclude_edges(self, edge_ids: Tensor) -> GraphData:
        """Hide the edges with ``edge_ids`` from every input that a loader builds.

        Without time this copies nothing, and ``graph`` keeps the edges.
        """
        data = replace(self, excluded_edge_ids=edge_ids.unique())
        return data if self.times is None else data.drop_excluded_edges()

    def drop_excluded_edges(self) -> GraphData:
        """Copy the graph without ``excluded_edge_ids``."""
        if self.excluded_edge_ids is None:
            return self
        is_kept = np.isin(self.graph.edge_ids.numpy(), self.excluded_edge_ids.numpy(), invert=True)
        graph = self.graph.select_edges(torch.from_numpy(is_kept))
        return replace(self, graph=graph, excluded_edge_ids=None)

    def mask_pair_labels(self, links: Tensor | None) -> GraphData:
        """Hide the labels between the endpoints of ``links`` [K, 3], in O(K) time; None hides all.

        With time this changes nothing: a label is hidden until it is older than the label delay.
        """
        if self.times is not None or self.edge_data is None:
            return self
        if links is None:
            return replace(self, masks_all_labels=True)
        edge_ids = self.graph.find_edge_ids(links)
        if len(edge_ids) <= MAX_MASKED_BY_ID * len(self.edge_data):
            return replace(self, masked_label_ids=edge_ids)
        mask = torch.zeros(len(self.edge_data), dtype=torch.bool).index_fill_(0, edge_ids, True)
        return replace(self, edge_data=self.edge_data.mask_labels(mask))

    def get_edge_labels(self, edge_ids: Tensor) -> Tensor:
        """Return [E, L] the label inputs of ``edge_ids``, with zeros for the masked ones."""
        assert self.edge_data is not None
        labels, masked = self.edge_data.labels.index_select(0, edge_ids), self.masked_label_ids
        if masked is not None:
            labels.masked_fill_((find_indices(masked, edge_ids) < len(masked))[:, None], 0)
        return labels.zero_() if self.masks_all_labels else labels

    def get_nodes_of_types(self, type_indices: Iterable[int]) -> Tensor:
        """Return the sorted indices of all nodes of ``type_indices``."""
        return torch.cat([torch.arange(*self.offsets[t : t + 2]) for t in sorted(type_indices)])

    def get_labelled_type_nodes(self, schema: Schema) -> Tensor:
        """Return the nodes of the types that had labels in training."""
        names = schema.labels.types if schema.labels else ()
        type_indices = map(schema.get_type_index, names) if names else range(len(self.x))
        return self.get_nodes_of_types(type_indices)

    def get_node_types(self, nodes: Tensor) -> Tensor:
        """Return [K] the type index of each of ``nodes``."""
        return self.features.get_node_types(nodes)


Step = Callable[[], GraphData]  # builds the data of one step when it is needed


@dataclass(frozen=True, eq=False)
class Dataset:
    """Three splits. Where they hold different graphs, evaluation is inductive.

    A split with no graphs was not requested. One whose graphs hold no example is an error.
    """

    schema: Schema
    train: tuple[GraphData, ...]
    val: tuple[GraphData, ...]
    test: tuple[GraphData, ...]
    sources: tuple[Source, ...] = ()
    # Settings that this data leaves without effect, each with the reason.
    inactive_settings: Mapping[str, str] = field(default_factory=dict)
    diagnostics: tuple[Diagnostic, ...] = ()  # emitted while it was loaded and prepared

    @staticmethod
    def from_splits(schema: Schema, splits: Iterable[Iterable[GraphData]]) -> Dataset:
        train, val, test = map(tuple, splits)
        return Dataset(schema, train, val, test)

    def with_splits(self, splits: Mapping[Split, Iterable[GraphData]]) -> Dataset:
        """Replace the graphs of some ``splits``."""
        train, val, test = (tuple(splits.get(name, self.splits[name])) for name in SPLITS)
        return replace(self, train=train, val=val, test=test)

    @property
    def splits(self) -> dict[Split, tuple[GraphData, ...]]:
        return {"train": self.train, "val": self.val, "test": self.test}

    @property
    def has_one_graph(self) -> bool:
        """Whether the splits differ only in their examples."""
        graphs = self.train + self.val + self.test
        return len(self.train) == 1 and all(data.x is self.train[0].x for data in graphs)

    @property
    def graphs(self) -> list[GraphData]:
        """Each graph once, with no examples, as the last split that has it sees it."""
        by_name = {data.name: data for data in self.train + self.val + self.test}
        return [data.with_examples(None) for data in by_name.values()]


@dataclass(frozen=True, eq=False)
class Batch:
    """One step's input. It has a graph for each layer: the whole graph, or a block."""

    graphs: tuple[Graph, ...]
    x: tuple[Features, ...]  # by node type, the first graph's sources of that type
    order: Tensor | None  # each source's row in the concatenated ``x``; None if in order
    output_rows: Tensor | None  # the outputs among the last graph's destinations; None for all
    data: GraphData
    edge_x: tuple[Tensor, ...] = ()  # for each graph [E, W], if the model uses edge features
    edge_aggregates: Tensor | None = None  # [N, T] for the first graph's sources
    context: NodeContext = field(default_factory=NodeContext)
    nodes: Tensor | None = None  # [N] the first graph's sources in ``data``; None for all nodes

    @property
    def output_index(self) -> Tensor:
        """The indices of the output nodes among the first graph's sources."""
        rows = self.output_rows
        return torch.arange(self.graphs[-1].num_dst) if rows is None else rows

    def mask_labels(self, mask: Tensor) -> Batch:
        """Return the batch for a pass without the labels of the sources in ``mask`` [N]."""
        return replace(self, context=replace(self.context, masked_labels=mask))


def _compute_edge_keys(graph: Graph) -> Tensor:
    return (graph.relations * graph.num_src + graph.src) * graph.num_src + graph.dst
