"""The hashes by which a run recognises its training examples and graph. It stores no data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from gnnrun.storage.example_hashes import (
    MIN_DISTINCT_FRACTION,
    ExampleHashes,
    concat_hashes,
    iter_content_hashes,
)
from gnnrun.storage.graph_data import Dataset
from gnnrun.storage.hashes import hash_graph_data, hash_values

MAX_PROBES = 2**15  # nodes, and edges, that represent the graph
STORED_NAMES = {"examples": "who", "example_features": "rows"}  # in seen.safetensors


@dataclass(frozen=True)
class TrainingFingerprint:
    """The tensors of ``seen.safetensors``. Format 1 has only the first two."""

    examples: Tensor  # of training and validation; for links and edges, their pairs of nodes
    label: Tensor | None = None  # each of those together with its label
    validated: Tensor | None = None  # `ExampleHashes.exact` of the examples only validated on
    tested: Tensor | None = None  # and of those only tested on
    held_out: Tensor | None = None  # all val and test examples, if edges have labels
    nodes: Tensor | None = None  # a sample of the nodes that have features
    features: Tensor | None = None  # each of those together with its features
    edge_ends: Tensor | None = None  # [2, P] a sample of the edges
    num_edges: Tensor | None = None
    graphs: Tensor | None = None  # the content of the training and validation graphs, if several
    example_features: Tensor | None = None  # the features alone of `examples`, if they are distinct
    content: Tensor | None = None  # a sample of `iter_content_hashes`, if there is one graph

    @staticmethod
    def from_dataset(dataset: Dataset) -> TrainingFingerprint:
        """Hash ``dataset``, which must have its task's examples."""
        schema = dataset.schema
        train, val, test = (ExampleHashes(graphs, schema) for graphs in dataset.splits.values())
        examples, label = concat_hashes(train.examples + val.examples), None
        if train.labels is None:  # the examples are links, and every edge was an input too
            examples = torch.cat([examples, torch.add(*train.hash_edges())]).unique()
        else:
            labels = [y for y in (train.labels, val.labels) if y is not None]
            label = hash_values(examples + concat_hashes(labels))
        full = ExampleHashes(dataset.graphs, schema)
        step, is_single = sum(map(len, full.nodes)) // MAX_PROBES + 1, len(full.graphs) == 1
        nodes, features = full.hash_features([keys % step == 0 for keys in full.nodes])
        trained, validated, tested = (concat_hashes(split.exact) for split in (train, val, test))
        content = next(iter_content_hashes(dataset), None) if is_single else None
        return TrainingFingerprint(
            examples,
            label,
            validated=validated[~torch.isin(validated, trained)],
            tested=tested[~torch.isin(tested, torch.cat([trained, validated]))],
            held_out=concat_hashes(val.examples + test.examples) if schema.edges.labels else None,
            nodes=nodes,
            features=hash_values(nodes + features),
            edge_ends=torch.stack(full.hash_edges(MAX_PROBES)),
            num_edges=torch.tensor(sum(data.graph.num_edges for data in full.graphs)),
            graphs=None if is_single else hash_graph_data(dataset.train + dataset.val),
            example_features=_hash_distinct_features(train, val) if is_single else None,
            content=None if content is None else content[:: len(content) // MAX_PROBES + 1],
        )

    @staticmethod
    def load(tensors: Mapping[str, Tensor] | None) -> TrainingFingerprint | None:
        """Invert `to_tensors`. Return None if ``tensors`` is None."""
        names = {stored: name for name, stored in STORED_NAMES.items()}
        fields = {names.get(key, key): value for key, value in (tensors or {}).items()}
        return TrainingFingerprint(**fields) if fields else None

    def to_tensors(self) -> dict[str, Tensor]:
        """Return the tensors to store."""
        return {STORED_NAMES.get(k, k): v.clone() for k, v in vars(self).items() if v is not None}

    def has_same_split(self, other: TrainingFingerprint) -> bool:
        """Return whether ``other`` has the same training and validation examples."""
        return self.examples.unique().equal(other.examples.unique())


def _hash_distinct_features(*splits: ExampleHashes) -> Tensor | None:
    """Features that repeat within a graph may also occur in an unrelated one."""
    features = concat_hashes([split.hash_example_features()[1] for split in splits])
    distinct = features.unique()
    return distinct if len(distinct) >= max(1, MIN_DISTINCT_FRACTION * len(features)) else None
