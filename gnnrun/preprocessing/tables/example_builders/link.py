"""Examples for link prediction: every row of the edge tables is a true link."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from gnnrun.diagnostics import emit_warning
from gnnrun.errors import ConfigError, DataError, pluralize
from gnnrun.preprocessing.tables.edge_table import EdgeTable
from gnnrun.preprocessing.tables.example_builders.base import ExampleBuilder
from gnnrun.splits import TRAIN, SplitInput, Splitter
from gnnrun.splits.links import LinkSplit, PairSplitter, select_target_relations
from gnnrun.storage.examples import LinkExamples
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.schema import Schema
from gnnrun.storage.time_format import ALWAYS


class LinkExampleBuilder(ExampleBuilder):
    """The examples are of all relations; the task selects those that it predicts."""

    level = "link"
    needs_labels = False
    infers_time = True

    def _join_edges(self, schema: Schema | None) -> EdgeTable:
        edges = super()._join_edges(schema)
        if edges.weight is None or edges.weight.all():
            return edges
        template = "row/rows of weight 0 is/are no link/links."
        emit_warning("zero_weight_links", pluralize((edges.weight == 0).sum(), template))
        return edges.select_edges(edges.weight > 0)

    def _list_examples(self) -> None:
        if self.settings.label and not self.is_inference:
            raise ConfigError(
                "task=link takes every row of the edges as a true link, so it can't use "
                "dataset.label. To predict a label of each edge, use task=edge. To keep a column "
                "of the nodes from the model, list it in dataset.exclude."
            )
        self.example_nodes, self.example_time = self.edges.src, self.edges.time
        given = self.edges.read_given_split()
        self.given_split = None if given is None else given.clip(TRAIN)
        self._is_unsplit = given is None and self.times is None
        self.holds_out_graphs = self._is_unsplit and self.has_several_graphs
        if not self.holds_out_graphs:
            self._warn_unused_split(self.tables.node_tables)

    @cached_property
    def is_eligible(self) -> np.ndarray:
        if self.example_time is None:
            return np.ones(len(self.edges), dtype=bool)
        if not (self.example_time > ALWAYS).any():
            raise DataError(
                "With dataset.columns.time, task=link needs a time in an edge table. A key is no "
                "link to predict: list a table such as the orders in dataset.edges, with its two "
                "keys as src and dst."
            )
        return self.example_time > ALWAYS

    def create_random_splitter(self, link_split: LinkSplit | None) -> tuple[Splitter, SplitInput]:
        edges, schema = self.edges, Schema((), tuple(self.edges.relations))
        relation = link_split.relation if link_split else None
        seed = link_split.seed if link_split else self.settings.split_seed
        splitter = PairSplitter(
            schema=schema,
            target_relation_mask=select_target_relations(schema, relation),
            generator=torch.Generator().manual_seed(seed),
        )
        node_index = self.nodes.type.argsort(stable=True).argsort()  # as in the graph: by type
        links = np.column_stack([node_index[edges.src], edges.relation, node_index[edges.dst]])
        return splitter, SplitInput(self.is_eligible, self.given_split, links=links)

    def mark_held_out_edges(self, split: np.ndarray | None) -> EdgeTable:
        """With time the graph keeps all edges, and the sampler excludes the later ones."""
        return replace(self.edges, split=split) if self._splits_rows else self.edges

    @property
    def _splits_rows(self) -> bool:
        """Whether single rows are held out. If not, `split_links` takes them from each graph."""
        is_deferred = self._is_unsplit and (self.has_several_graphs or self.is_inference)
        return self.times is None and not is_deferred

    def _build_examples(
        self, data: GraphData, indices: np.ndarray, y: Tensor | None
    ) -> LinkExamples | None:
        if self.times is None and not self._splits_rows:
            return None
        links, time = self._get_links(indices), self._get_time(indices)
        return LinkExamples(links, time=time, excludes_pairs=self.given_split is None)
