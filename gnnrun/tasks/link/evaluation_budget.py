"""Bound the cost of evaluation on a large graph, by ranking a fixed sample of the links exactly.

Ranking one link scores every node twice, so a whole split costs links × nodes.
"""

from collections.abc import Mapping

import torch

from gnnrun.diagnostics import emit_warning
from gnnrun.storage.graph_data import Dataset, GraphData, Split

# The maximum number of scores. On two cores, a billion take about a second.
BUDGETS: dict[Split, int] = {"val": 2**30, "test": 2**35}
MIN_LINKS = 1_000


def subsample_held_out_links(
    dataset: Dataset, seed: int, max_links: Mapping[Split, int]
) -> Dataset:
    """Return ``dataset`` within `BUDGETS`, and with at most ``max_links`` in each listed split."""
    for split, budget in BUDGETS.items():
        graphs = dataset.splits[split]
        sizes = [data.num_examples for data in graphs]
        cost = sum(2 * data.num_examples * _count_candidates(data) for data in graphs)
        count = max(MIN_LINKS, sum(sizes) * budget // max(cost, 1))
        count = min(count, max_links.get(split, count))
        if count < sum(sizes):
            message = (
                f"The {split} split is scored on a fixed sample of {count:,} of its {sum(sizes):,} "
                "links, each ranked exactly. task.ranked=all ranks them all."
            )
            emit_warning("links_subsampled", message, "task.ranked")
            is_kept = (
                torch.randperm(sum(sizes), generator=torch.Generator().manual_seed(seed)) < count
            )
            pairs = zip(graphs, is_kept.split(sizes), strict=True)
            kept = [data.select_examples(mask) for data, mask in pairs if mask.any()]
            dataset = dataset.with_splits({split: kept})
    return dataset


def _count_candidates(data: GraphData) -> int:
    return data.num_nodes if data.output_nodes is None else len(data.output_nodes)
