"""The neighbour sampler. Time and excluded edges are arguments to it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from gnnrun.graph import Graph
from gnnrun.graph.indexing import deduplicate_keys, expand_ranges, find_indices
from gnnrun.sampling.temporal_selection import add_tied_edges, select_recent
from gnnrun.storage.graph_data import GraphData
from gnnrun.storage.graph_store import GraphStore
from gnnrun.storage.time_format import ALWAYS

ALL_EDGES = -1

# One node at two times has two neighbourhoods, so a row of a block is identified by a key:
# the index of its seed time, one bit for `include_seed_time`, and 32 bits for the node index.
NODE_BITS = 32
NODE_MASK = 2**NODE_BITS - 1


@dataclass(frozen=True, eq=False)
class SamplerOutput:
    """One block for each layer. A block's destinations are the first of its S sources.

    The sources of a block are the destinations of the block before it, so every block's nodes are
    a prefix of ``nodes``.
    """

    blocks: tuple[Graph, ...]
    fanouts: Sequence[int]
    nodes: Tensor  # [S] the first block's sources, as indices into the store
    seed_rows: Tensor | None  # [K] each seed's index in ``nodes``; None if they are 0 to K - 1
    edge_times: tuple[Tensor | None, ...]  # for each block, [E] when its edges became visible
    edge_limit: Tensor | None  # [S] a node sees edges before this; `ALWAYS` if it does not exist
    feature_limit: Tensor | None  # [S] a node has the features from before this


@dataclass(frozen=True, eq=False)
class NeighborSampler:
    """Samples the in-edges of seed nodes, layer by layer, on the device of ``store``.

    Args:
        store: The graph.
        fanouts: The number of edges for each node in each layer, the first layer first, or
            `ALL_EDGES`. Without time it applies to each segment of ``store``. With time, a node's
            segments share it.
        reweight: Whether to scale the weights of uniformly sampled edges so that sums are unbiased.
    """

    store: GraphStore
    fanouts: Sequence[int]
    reweight: bool = False

    def sample(
        self,
        seeds: Tensor,
        seed_time: Tensor | None = None,
        exclude_edge_ids: Tensor | None = None,
        *,
        include_seed_time: bool = False,
        generator: torch.Generator | None = None,
        edge_dropout: float = 0.0,
    ) -> SamplerOutput:
        """Sample a neighbourhood for each of ``seeds``.

        Args:
            seeds: [K] node indices, which may repeat.
            seed_time: [K] At every hop, a seed sees only edges and nodes strictly before its time.
            exclude_edge_ids: The distinct ids of edges that no block may contain.
            include_seed_time: Whether a seed's own features at exactly its time are visible.
            generator: The CPU source of randomness. With ``seed_time`` and no generator, the edges
                of a node are a function of its past alone.
            edge_dropout: The probability of dropping each sampled edge.
        """
        store, keys, times = self.store, seeds.contiguous(), None
        if seed_time is not None:
            times, time_index = seed_time.unique(return_inverse=True)
            keys = (2 * time_index + include_seed_time) << NODE_BITS | seeds
        keys, seed_rows = deduplicate_keys(keys)
        has_repeated_seeds = len(keys) < len(seeds)
        # Neighbours inherit the flag unless it would reveal a version of their features.
        inherited_bits = -1 << (NODE_BITS + store.has_node_versions)

        blocks, edge_times = [], []
        for fanout in reversed(self.fanouts):
            num_dst, before = len(keys), self._get_limits(keys, times)[0]
            dst, positions, scale = self._select_edges(keys & NODE_MASK, before, fanout, generator)
            if exclude_edge_ids is not None or edge_dropout:
                kept = self._filter_edges(positions, exclude_edge_ids, edge_dropout, generator)
                dst, positions = dst[kept], positions[kept]
                scale = None if scale is None else scale[kept]
            src, edge_id, relation, weight, time = store.get_edges(positions)
            if scale is not None:
                weight = scale if weight is None else weight * scale
            if times is None:
                keys, src = _append_sorted(keys, src)
            else:
                keys, rows = deduplicate_keys(torch.cat([keys, keys[dst] & inherited_bits | src]))
                src = rows[num_dst:]
            block = Graph(
                src,
                dst,
                len(keys),
                num_dst,
                relation,
                weight,
                global_degree=store.get_loop_degree(keys & NODE_MASK),
                edge_id=edge_id,
                node_type=store.get_node_types(keys & NODE_MASK),
            )
            blocks.append(block)
            edge_times.append(time)
        return SamplerOutput(
            tuple(reversed(blocks)),
            self.fanouts,
            keys & NODE_MASK,
            seed_rows if has_repeated_seeds else None,
            tuple(reversed(edge_times)),
            *self._get_limits(keys, times),
        )

    def sample_examples(
        self, data: GraphData, generator: torch.Generator | None = None, edge_dropout: float = 0.0
    ) -> SamplerOutput:
        """Sample for ``data.output_nodes``, or for all nodes, each at its example's time.

        Examples without a time are at ``data.times.now``.
        """
        seeds, examples = data.output_nodes, data.examples
        if seeds is None:
            seeds = torch.arange(data.graph.num_src)
        seed_time = None if examples is None else examples.output_times
        if seed_time is None and data.times is not None:
            seed_time = data.times.nodes.new_full(seeds.shape, data.times.now)
        return self.sample(
            seeds,
            seed_time,
            data.excluded_edge_ids,
            include_seed_time=examples is None or examples.includes_seed_time,
            generator=generator,
            edge_dropout=edge_dropout,
        )

    def _get_limits(
        self, keys: Tensor, times: Tensor | None
    ) -> tuple[Tensor, Tensor] | tuple[None, None]:
        """Return the ``edge_limit`` and ``feature_limit`` of `SamplerOutput` for ``keys``."""
        if times is None:
            return None, None
        assert self.store.node_time is not None
        limits = torch.stack([times, times + 1], dim=1).flatten()
        feature_limit = limits.index_select(0, keys >> NODE_BITS)
        exists = self.store.node_time.index_select(0, keys & NODE_MASK) < feature_limit
        return times.index_select(0, keys >> NODE_BITS + 1).where(exists, ALWAYS), feature_limit

    def _select_edges(
        self, nodes: Tensor, before: Tensor | None, fanout: int, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return each selected edge's index in ``nodes``, position, and weight factor if any."""
        ranges, scale = self.store.get_in_edge_ranges(nodes, before), None
        size = ranges.stop - ranges.start
        if fanout == ALL_EDGES:
            range_index, positions = expand_ranges(ranges.start, size)
        elif before is None:
            from gnnrun.sampling.uniform_selection import select_uniform

            seed = int(torch.randint(2**62, (), generator=generator))
            range_index, positions = select_uniform(ranges, fanout, seed)
            if self.reweight:
                scale = (size / fanout).clamp_min(1).index_select(0, range_index)
        else:
            selected = select_recent(ranges, len(nodes), fanout, generator)
            range_index, positions = add_tied_edges(self.store, *selected)
        return ranges.owner.index_select(0, range_index), positions, scale

    def _filter_edges(
        self,
        positions: Tensor,
        exclude_edge_ids: Tensor | None,
        dropout: float,
        generator: torch.Generator | None,
    ) -> Tensor:
        """Return the indices of the ``positions`` that are neither excluded nor dropped."""
        is_kept = torch.ones_like(positions, dtype=torch.bool)
        if exclude_edge_ids is not None:
            edge_ids = self.store.get_edges(positions).edge_id
            is_kept = find_indices(exclude_edge_ids, edge_ids) == len(exclude_edge_ids)
        if dropout:
            is_kept &= torch.rand(len(positions), generator=generator).to(is_kept.device) >= dropout
        return is_kept.nonzero()[:, 0]


def _append_sorted(nodes: Tensor, src: Tensor) -> tuple[Tensor, Tensor]:
    """Append the new nodes of ``src`` to the distinct ``nodes``; return all, and each src's index.

    The new nodes are sorted, so that their features are read in storage order.
    """
    distinct, rows = deduplicate_keys(torch.cat([nodes, src]))
    new_nodes, order = distinct[len(nodes) :].sort()
    new_rows = torch.arange(len(distinct), device=nodes.device)
    new_rows[len(nodes) :].index_copy_(0, order, new_rows[len(nodes) :].clone())
    return torch.cat([nodes, new_nodes]), new_rows.index_select(0, rows[len(nodes) :])
