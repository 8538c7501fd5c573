"""Temporal sampling of edges from ranges of a `GraphStore`, as tensor operations.

The public functions return the range index and the position of each selected edge.
"""

import torch
from torch import Tensor

from gnnrun.graph.indexing import expand_ranges
from gnnrun.storage.graph_store import EdgeRanges, GraphStore


def select_recent(
    ranges: EdgeRanges, num_nodes: int, fanout: int, generator: torch.Generator | None
) -> tuple[Tensor, Tensor]:
    """Select about ``fanout`` edges for each of ``num_nodes`` nodes, favouring the latest.

    Half of a range's quota is its latest edges. The other half is one edge from each of as many
    strata, which grow with age: a random edge with a ``generator``, and else the middle one.
    """
    size = ranges.stop - ranges.start
    quota = _allocate_fanout(ranges.owner, size, num_nodes, fanout)
    fraction = torch.full((num_nodes,), 0.5, dtype=torch.float64)
    if generator is not None:
        fraction.uniform_(generator=generator)
    num_strata = quota // 2
    range_index, stratum = expand_ranges(num_strata - quota, quota)  # negative for the latest
    skipped, denominator, first, fraction = (
        column.index_select(0, range_index)
        for column in (
            size - quota,
            num_strata.square().clamp_min(1),
            ranges.stop - 1 + num_strata - quota,
            fraction.to(size.device).index_select(0, ranges.owner),
        )
    )
    low, high = (skipped * (stratum + i).clamp_min(0).square() // denominator for i in (0, 1))
    return range_index, first - stratum - low - (fraction * (high - low + 1)).long()


def _allocate_fanout(owner: Tensor, size: Tensor, num_nodes: int, fanout: int) -> Tensor:
    """Return [P] quotas that divide ``fanout`` evenly between each node's ranges.

    Every range gets at least 1, and what a short range can't use goes to the others.
    """

    def sum_by_node(values: Tensor) -> Tensor:
        return size.new_zeros(num_nodes).index_add_(0, owner, values)

    level = size.new_ones(num_nodes)  # the highest cap on the quotas whose sum fits the fan-out
    for bit in reversed(range((fanout - 1).bit_length())):
        quota = size.minimum(level.index_select(0, owner) + 2**bit)
        level += (sum_by_node(quota) <= fanout) * 2**bit
    quota = size.minimum(level.index_select(0, owner))
    has_more = (size > quota).long()
    counts = sum_by_node(has_more)
    last_served = counts.cumsum(0) - counts + fanout - sum_by_node(quota)
    return quota + has_more * (has_more.cumsum(0) <= last_served.index_select(0, owner))


def add_tied_edges(
    store: GraphStore, range_index: Tensor, positions: Tensor
) -> tuple[Tensor, Tensor]:
    """Replace each selected edge by its whole group of ties, whose order is arbitrary."""
    if store.tie_rank is None or store.tie_size is None:
        return range_index, positions
    first = positions - store.tie_rank.index_select(0, positions)
    size = store.tie_size.index_select(0, positions).long()
    size[1:] *= (first.diff() != 0) | (range_index.diff() != 0)  # each group once
    selected, positions = expand_ranges(first, size)
    return range_index.index_select(0, selected), positions
