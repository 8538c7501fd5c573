"""Select the links that each split is scored on, and those that are filtered from its negatives."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import compress

import torch
from torch import Tensor

from gnnrun.diagnostics import emit_warning
from gnnrun.errors import DataError
from gnnrun.graph import Graph
from gnnrun.graph.indexing import compute_pair_keys
from gnnrun.splits.links import (
    LinkSplit,
    Splits,
    compute_link_keys,
    deduplicate_links,
    select_target_relations,
    split_links,
)
from gnnrun.storage.examples import LinkExamples
from gnnrun.storage.graph_data import Dataset, GraphData, Split
from gnnrun.storage.reverse_edges import get_symmetric_mask
from gnnrun.storage.schema import Schema
from gnnrun.storage.time_format import NEVER


def make_link_examples(dataset: Dataset, settings: LinkSplit) -> Dataset:
    """Return ``dataset`` with complete `LinkExamples`, and without the graphs that have none."""
    mask = select_target_relations(dataset.schema, settings.relation)
    if dataset.schema.timed:
        splits = {
            split: _select_temporal_links(split, graphs, dataset.schema, mask, settings.periods)
            for split, graphs in dataset.splits.items()
        }
    else:
        splits = _select_static_links(
            split_links(dataset, mask, settings.seed), dataset.schema, mask, settings
        )
    return dataset.with_splits({k: [d for d in v if d.num_examples] for k, v in splits.items()})


def _select_static_links(
    splits: Splits, schema: Schema, mask: Tensor, settings: LinkSplit
) -> Splits:
    relations = compress(schema.relations, mask.tolist())
    types = {schema.get_type_index(name) for r in relations for name in (r.src_type, r.dst_type)}
    held_out_links = defaultdict(list)  # by the graph's name
    for data in splits["val"] + splits["test"]:
        held_out_links[data.name].append(data.get_examples(LinkExamples).links)

    @cache  # validation and the test share the result, where they share a graph
    def list_true_links(graph: Graph, name: str | None, held_out: Graph | None) -> Tensor:
        marked = [] if held_out is None else [held_out.triples]
        return torch.cat([graph.triples, *held_out_links[name], *marked])

    def select_links(split: Split, data: GraphData) -> GraphData:
        examples = data.get_examples(LinkExamples)
        links = deduplicate_links(examples.links, schema, mask)
        if split == "train":  # filtering held-out links from the negatives would leak them
            known = data.graph.triples
        else:
            known = list_true_links(data.graph, data.name, data.held_out)
            links = _drop_input_links(split, data.graph, links)
        by_pair = examples.excludes_pairs if settings.hide == "auto" else settings.hide == "pairs"
        nodes = data.get_nodes_of_types(types)
        return data.with_examples(
            LinkExamples(links, known, nodes, excludes_pairs=by_pair, split_links=links)
        )

    selected = {split: [select_links(split, data) for data in splits[split]] for split in splits}
    if splits["train"] and splits["val"] and not any(data.num_examples for data in selected["val"]):
        raise DataError("The val split has no link to predict: there are too few.")
    _report_overlap("val", selected["val"])
    _report_overlap("test", selected["test"])
    return selected


def _drop_input_links(split: Split, graph: Graph, links: Tensor) -> Tensor:
    """Return the held-out ``links`` [K, 3] that are not also edges of the input ``graph``."""
    is_input = is_in_graph(graph, links)
    if count := int(is_input.sum()):
        message = f"{count:,} of {len(links):,} {split} links are in the input graph too"
        emit_warning("held_out_links_in_graph", f"{message}, and are not scored.")
    return links[~is_input]


def _report_overlap(split: Split, graphs: Sequence[GraphData]) -> None:
    counts: Counter[str] = Counter()
    for data in graphs:
        graph, size = data.graph, data.num_nodes
        src, _, dst = data.get_examples(LinkExamples).links.T
        has_edge = torch.zeros(size, dtype=torch.bool)
        has_edge[graph.src] = has_edge[graph.dst] = True
        counts["reversed"] += int(torch.isin(dst * size + src, graph.src * size + graph.dst).sum())
        counts["isolated"] += int((~has_edge[src] | ~has_edge[dst]).sum())
    descriptions = {
        "reversed": "have an edge the other way in the training graph; the given split is kept",
        "isolated": "have a node with no edge in the input graph",
    }
    total = sum(data.num_examples for data in graphs)
    for key, count in (+counts).items():
        emit_warning(
            f"{key}_held_out_links", f"{count:,} of {total:,} {split} links {descriptions[key]}."
        )


def is_in_graph(graph: Graph, links: Tensor) -> Tensor:
    """Return [K] whether each of ``links`` [K, 3] is an edge of ``graph`` in the same relation."""
    edge_keys = compute_link_keys(graph.src, graph.relations, graph.dst, graph.num_src)
    src, relation, dst = links.T
    return torch.isin(compute_link_keys(src, relation, dst, graph.num_src), edge_keys)


def hold_out_new_links(data: GraphData, is_new: Tensor) -> GraphData:
    """Make the edges in the mask ``is_new`` [E] the examples, and remove their node pairs."""
    graph = data.graph
    pairs = compute_pair_keys(graph.src, graph.dst, graph.num_src)
    remaining = graph.select_edges(~torch.isin(pairs, pairs[is_new]))
    return replace(data, graph=remaining, examples=LinkExamples(graph.triples[is_new]))


def _select_temporal_links(
    split: Split, graphs: Sequence[GraphData], schema: Schema, mask: Tensor, num_periods: int
) -> list[GraphData]:
    """Keep the links that ``predict`` could have proposed at the start of their period.

    The training time is divided into ``num_periods`` periods, and later periods are as long.
    """
    clock, selected, total = schema.clock, [], 0
    assert clock is not None
    length = clock.time_format.to_ticks(clock.span) / num_periods
    for data in graphs:
        examples = data.get_examples(LinkExamples)
        examples = examples.take(mask[examples.links[:, 1]])
        assert examples.time is not None
        offset = ((examples.time - clock.held_out_from).double() / length).floor() * length
        start = torch.minimum(clock.held_out_from + offset.ceil().long(), examples.time)
        data = data.with_examples(replace(examples, snapshot_time=start))
        selected.append(data.select_examples(_find_new_links(data, schema)))
        total += len(examples)
    if count := total - sum(data.num_examples for data in selected):
        emit_warning(
            "temporal_links_skipped",
            f"{count:,} of {total:,} {split} links are no examples: they repeat a link, or have a "
            "node that is new in their period.",
        )
    return selected


def _find_new_links(data: GraphData, schema: Schema) -> Tensor:
    """Return the indices of first occurrences whose nodes exist at their ``snapshot_time``."""
    examples, graph, times = data.get_examples(LinkExamples), data.graph, data.times
    assert examples.snapshot_time is not None
    assert times is not None
    triples = torch.cat([examples.links, graph.triples])
    is_reversed = get_symmetric_mask(schema)[triples[:, 1]] & (triples[:, 0] > triples[:, 2])
    src, relation, dst = triples.flip(1).where(is_reversed[:, None], triples).T
    keys = compute_link_keys(src, relation, dst, graph.num_src)
    distinct, inverse = keys.unique(return_inverse=True)
    link_group, edge_group = inverse.split([len(examples), graph.num_edges])
    first_time = torch.full_like(distinct, NEVER)
    first_time.scatter_reduce_(0, edge_group, times.edges[graph.edge_ids], "amin")

    src, relation, dst = examples.links.T
    exists = torch.maximum(times.first_seen[src], times.first_seen[dst]) < examples.snapshot_time
    is_self_loop = get_symmetric_mask(schema)[relation] & (src == dst)
    kept = (exists & ~is_self_loop & (examples.time == first_time[link_group])).nonzero()[:, 0]
    index = torch.full_like(distinct, -1).scatter_reduce_(0, link_group[kept], kept, "amax")
    return index[index >= 0].sort().values
