"""The split of links by node pair. It depends only on the edges' endpoints and relations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from gnnrun.errors import ConfigError, suggest_names
from gnnrun.graph.indexing import compute_pair_keys
from gnnrun.splits.base import NO_SPLIT, TEST, TRAIN, VAL, SplitInput, Splitter
from gnnrun.storage.examples import LinkExamples
from gnnrun.storage.graph_data import SPLITS, Dataset, GraphData, Split
from gnnrun.storage.reverse_edges import get_symmetric_mask
from gnnrun.storage.schema import Schema

Splits = dict[Split, list[GraphData]]


@dataclass(frozen=True)
class LinkSplit:
    """The link task's settings that determine its split."""

    relation: str | None
    seed: int
    hide: Literal["auto", "pairs", "links"] = "auto"
    periods: int = 32


@dataclass(frozen=True, kw_only=True)
class PairSplitter(Splitter):
    """Holds out node pairs, with all their edges, so that no other edge leaks a held-out link.

    Each relation in ``target_relation_mask`` [R] contributes its fraction to each held-out split,
    and at least one link if that leaves one to train on.
    """

    default_fraction = 0.1
    schema: Schema
    target_relation_mask: Tensor
    generator: torch.Generator

    def assign_splits(self, examples: SplitInput, fractions: Sequence[float]) -> np.ndarray:
        assert examples.links is not None
        edges, num_nodes = torch.from_numpy(examples.links), int(examples.links.max(initial=0)) + 1
        edge_keys = compute_pair_keys(edges[:, 0], edges[:, 2], num_nodes)
        pair_keys, pair_of_edge = edge_keys.unique(return_inverse=True)
        src, relations, dst = deduplicate_links(edges, self.schema, self.target_relation_mask).T
        pair_of_link = torch.searchsorted(pair_keys, compute_pair_keys(src, dst, num_nodes))
        link_counts = torch.bincount(relations)
        pairs_by_relation = pair_of_link.split(link_counts.tolist())
        pair_split = torch.full_like(pair_keys, NO_SPLIT)
        for relation in link_counts.argsort(stable=True).tolist():  # the rarest relation first
            pairs = pairs_by_relation[relation].unique()
            pairs = pairs[pair_split[pairs] == NO_SPLIT]
            pairs = pairs[torch.randperm(len(pairs), generator=self.generator)]
            max_count = max(len(pairs) - 1, 0) // max(sum(f > 0 for f in fractions), 1)
            counts = [min(max(round(f * len(pairs)), int(f > 0)), max_count) for f in fractions]
            codes = np.repeat([VAL, TEST, TRAIN], [*counts, len(pairs) - sum(counts)])
            pair_split[pairs] = torch.from_numpy(codes)
        return pair_split.clamp_min(TRAIN)[pair_of_edge].numpy()


def select_target_relations(schema: Schema, relation: str | None) -> Tensor:
    """Return an [R] mask of the relations named ``relation``; None selects all."""
    indices = range(len(schema.relations))
    mask = torch.tensor([schema.matches_relation(index, relation) for index in indices])
    if not mask.any():
        hint = suggest_names(relation, schema.relation_names)
        raise ConfigError(f"task.relation={relation} is not in the data. {hint}")
    return mask


def split_links(dataset: Dataset, target_relation_mask: Tensor, seed: int) -> Splits:
    """Return the graphs of each split of ``dataset``, with `LinkExamples`.

    Links that are already split stay so. A single graph is split 80/10/10. Where validation and
    the test have separate graphs, a tenth of each one's links is removed from it and scored.
    """
    splitter = PairSplitter(
        schema=dataset.schema,
        target_relation_mask=target_relation_mask,
        generator=torch.Generator().manual_seed(seed),
    )
    graphs = dataset.train + dataset.val + dataset.test
    if all(isinstance(data.examples, LinkExamples) for data in graphs):
        return {name: list(members) for name, members in dataset.splits.items()}
    if dataset.train and all(data.graph is graphs[0].graph for data in graphs):
        splits = _split_graph_links(graphs[0], splitter)
        return {name: [data] for name, data in zip(SPLITS, splits, strict=True)}

    def select_scored_links(data: GraphData) -> GraphData:
        is_split = isinstance(data.examples, LinkExamples)  # as for a graph that a run has seen
        return data if is_split else _split_graph_links(data, replace(splitter, test=0.0))[VAL]

    return {
        "train": [
            data.with_examples(LinkExamples(data.graph.triples, excludes_pairs=True))
            for data in dataset.train
        ],
        "val": list(map(select_scored_links, dataset.val)),
        "test": list(map(select_scored_links, dataset.test)),
    }


def _split_graph_links(data: GraphData, splitter: PairSplitter) -> list[GraphData]:
    """Return ``data`` with the links of each split as examples, on the training graph."""
    edges = data.graph.triples
    examples = SplitInput(np.ones(len(edges), dtype=bool), links=edges.numpy())
    split = torch.from_numpy(splitter.compute_split_codes(examples))
    data = replace(data, graph=data.graph.select_edges(split == TRAIN))
    return [
        data.with_examples(LinkExamples(edges[split == code], excludes_pairs=True))
        for code in (TRAIN, VAL, TEST)
    ]


def deduplicate_links(links: Tensor, schema: Schema, target_relation_mask: Tensor) -> Tensor:
    """Return the distinct ``links`` [K, 3] of the target relations, sorted by relation.

    An undirected link is returned with ``src < dst``; an undirected self-loop is dropped.
    """
    src, relation, dst = links.T
    is_symmetric = get_symmetric_mask(schema)[relation]
    is_target = target_relation_mask[relation] & ~(is_symmetric & (src == dst))
    if not is_target.any():
        return links[:0]
    is_reversed, num_nodes = is_symmetric & (src > dst), int(links[:, ::2].max()) + 1
    src, dst = torch.where(is_reversed, dst, src), torch.where(is_reversed, src, dst)
    keys = compute_link_keys(src, relation, dst, num_nodes)[is_target].unique()
    columns = keys // num_nodes % num_nodes, keys // num_nodes**2, keys % num_nodes
    return torch.stack(columns, dim=1)


def compute_link_keys(src: Tensor, relation: Tensor, dst: Tensor, num_nodes: int) -> Tensor:
    """Return [K] integers that identify the links, and sort by relation, source, destination."""
    return (relation * num_nodes + src) * num_nodes + dst
