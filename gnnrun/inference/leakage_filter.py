"""Keeps the examples that a run was trained or validated on out of its scores on new tables.

New tables are often the training tables with more rows.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import torch

from gnnrun.diagnostics import emit_info
from gnnrun.errors import ConfigError, DataError
from gnnrun.inference.graph_identity import compare_graphs, has_same_content
from gnnrun.inference.sources import TableSources
from gnnrun.runs.fingerprint import TrainingFingerprint
from gnnrun.splits.seen_examples import drop_renamed_examples, drop_seen_examples
from gnnrun.storage.graph_data import Dataset, GraphData
from gnnrun.storage.hashes import hash_nodes


@dataclass(frozen=True)
class LeakageFilter:
    """Compares the tables of ``sources`` with their run's `TrainingFingerprint`.

    ``same_graph``, unless it is None, says whether equal ids are the same nodes.
    """

    sources: TableSources
    same_graph: bool | None = None

    def __post_init__(self) -> None:
        if self.same_graph is not None and self.sources.uses_training_data:
            raise ConfigError("same_graph= has no effect without new tables, as nodes= or edges=.")

    @cached_property
    def has_stored_fingerprint(self) -> bool:
        return self.sources.run.fingerprint is not None

    @cached_property
    def fingerprint(self) -> TrainingFingerprint:
        """The stored one. Some runs on built-in data sets have none, but can load their data."""
        if stored := TrainingFingerprint.load(self.sources.run.fingerprint):
            return stored
        task = self.sources.experiment.model.task
        return TrainingFingerprint.from_dataset(task.prepare(self.sources.load_training_data()))

    def is_training_graph(self, dataset: Dataset) -> bool:
        """Return whether the nodes of ``dataset`` that have training ids are the training nodes.

        Raises:
            DataError: They are not, and the model has node embeddings in place of features.
        """
        if self.sources.uses_training_data or self.same_graph:
            return True
        schema, verdict, summary = dataset.schema, "other", ""
        if self.same_graph is None:
            verdict, summary = compare_graphs(self.fingerprint, dataset.graphs, schema)
        if verdict != "same" and schema.has_embeddings:
            reason = (
                f"these tables have its ids, but match only {summary}"
                if summary
                else "same_graph=false says that these are other nodes"
            )
            raise DataError(
                f"This model learned an embedding for each training node, and {reason}.",
                f"For another graph, train with {schema.inductive_settings}. If these are the same "
                "nodes with new edges, set same_graph=true.",
            )
        return verdict == "same" and bool(summary)

    def prepare_examples(self, dataset: Dataset) -> Dataset:
        """Return ``dataset`` with the task's examples, less those that the run has seen."""
        task = self.sources.experiment.model.task
        if self.sources.uses_training_data:
            dataset = task.prepare(dataset)
            # The split of a run from an earlier release may differ from today's.
            if self.has_stored_fingerprint and not self.fingerprint.has_same_split(
                TrainingFingerprint.from_dataset(dataset)
            ):
                dataset = drop_seen_examples(dataset, self.fingerprint, task.with_new_edge_examples)
                dataset = dataset.with_splits(
                    {
                        split: [d for d in data if d.num_examples]
                        for split, data in dataset.splits.items()
                    }
                )
            return dataset
        if self.same_graph is not False:
            by_id, is_confirmed = (True, True) if self.same_graph else self._compare_nodes(dataset)
            if by_id and dataset.schema.edges.labels:
                dataset = self.mask_held_out_labels(dataset)
            filtered = drop_renamed_examples(dataset, self.fingerprint, by_id)
            if (
                filtered is dataset
                and not is_confirmed
                and has_same_content(self.fingerprint, dataset)
            ):
                raise DataError(
                    "These tables are the training graph with other node ids, so the examples that "
                    "the run was trained on can't be left out.",
                    "Use training's ids, or set same_graph=false to score every example.",
                    "same_graph",
                )
            dataset = drop_seen_examples(
                filtered, self.fingerprint, task.with_new_edge_examples, by_id
            )
        return task.prepare(dataset)

    def mask_held_out_labels(self, dataset: Dataset) -> Dataset:
        """Mask the input label of each edge that the run held out, whatever its split is now."""
        held_out = self.fingerprint.held_out
        assert held_out is not None

        def mask_labels(data: GraphData) -> GraphData:
            (nodes,), graph = hash_nodes([data], dataset.schema), data.graph
            assert data.edge_data is not None
            mask = torch.zeros(len(data.edge_data), dtype=torch.bool)
            mask[graph.edge_ids[torch.isin(nodes[graph.src] + nodes[graph.dst], held_out)]] = True
            return replace(data, edge_data=data.edge_data.mask_labels(mask))

        return dataset.with_splits(
            {s: map(mask_labels, data) for s, data in dataset.splits.items()}
        )

    def _compare_nodes(self, dataset: Dataset) -> tuple[bool, bool]:
        """Return whether equal ids are the same nodes, and whether any evidence confirms it.

        Raises:
            DataError: The evidence is unclear.
        """
        # A graph that is in both splits counts once, with the larger set of examples.
        by_size = sorted(dataset.test + dataset.val, key=lambda data: data.num_examples)
        graphs = list({data.name: data for data in by_size}.values())
        verdict, summary = compare_graphs(self.fingerprint, graphs, dataset.schema)
        if verdict == "unclear":
            raise DataError(
                f"These tables have ids that the run has seen, and match {summary}.",
                "If they are the same nodes, set same_graph=true, and what the run has seen is "
                "left out. If only the ids are the same, set same_graph=false.",
            )
        if verdict == "other":
            emit_info(
                "other_graph",
                f"These tables have ids that the run has seen, but match only {summary}, as random "
                "data would. They are scored as another graph; same_graph=true overrides that.",
                "same_graph",
            )
        return verdict == "same", verdict == "same" and bool(summary)
