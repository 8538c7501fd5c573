"""The order in which kernels traverse a graph's rows, and their partition among threads.

Rows are independent, so neither changes a result.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal
from weakref import WeakKeyDictionary

import numpy as np

from gnnrun.graph import Graph
from gnnrun.graph.indexing import CSR
from gnnrun.graph.sorting import order_by_community, reorder_rows
from gnnrun.ops.cpu.launch import inline, set_thread_count
from gnnrun.ops.cpu.memory import CACHE_LINE, disable_unrolling, prefetch_floats
from gnnrun.ops.cpu.simd import Pointer

Side = Literal["csc", "csr"]

PREFETCH_THRESHOLD = 2**18  # floats; rows of a larger matrix are prefetched
REORDER_THRESHOLD = 2**22  # floats; on a larger matrix, reordering the rows is faster
IN_FLIGHT = 2560  # floats between a neighbour's prefetch and its use
ROWS_AHEAD = 4  # nodes between the prefetch of a node's own row and its use
TRAVERSALS_BEFORE_REORDERING = 48  # reordering costs about what it saves in this many


@dataclass(eq=False)
class RowSchedule:
    """Row k of ``adjacency`` holds the edges of node ``nodes[k]``."""

    nodes: np.ndarray
    adjacency: CSR
    _bounds: dict[int, np.ndarray] = field(default_factory=dict)

    @cached_property
    def max_degree(self) -> int:
        """The largest number of edges in a row."""
        return int(np.diff(self.adjacency.indptr).max(initial=0))

    def partition_rows(self, width: int) -> np.ndarray:
        """Set the thread count, and return the bounds of row ranges with about equal work."""
        offsets = self.adjacency.indptr
        count = set_thread_count((int(offsets[-1]) + len(self.nodes)) * width)
        if count not in self._bounds:
            work = offsets + 2 * np.arange(len(offsets))  # a row costs as much as two edges
            self._bounds[count] = work.searchsorted(np.arange(count + 1) * work[-1] // count)
        return self._bounds[count]


@dataclass
class _ScheduleCache:
    schedules: dict[Side, RowSchedule] = field(default_factory=dict)
    large_traversal_count: int = 0


_schedule_caches: WeakKeyDictionary[Graph, _ScheduleCache] = WeakKeyDictionary()


def get_row_schedule(graph: Graph, side: Side, width: int) -> RowSchedule:
    """Return the schedule for one traversal of ``side``, with rows of ``width`` floats.

    A large graph that is used repeatedly is traversed community by community, so that most of a
    node's neighbours are still in the cache.
    """
    cache = _schedule_caches.setdefault(graph, _ScheduleCache())
    if graph.num_src >= graph.num_dst and graph.num_dst * width > REORDER_THRESHOLD:
        cache.large_traversal_count += 1
        if cache.large_traversal_count == TRAVERSALS_BEFORE_REORDERING:
            cache.schedules = _make_community_schedules(graph)
    schedules = cache.schedules
    if side not in schedules:
        adjacency = getattr(graph, side)
        schedules[side] = RowSchedule(
            np.arange(len(adjacency.indptr) - 1, dtype=np.int32), adjacency
        )
    return schedules[side]


def _make_community_schedules(graph: Graph) -> dict[Side, RowSchedule]:
    targets = order_by_community(graph.csc, graph.num_src)
    if targets is None:
        return {}
    sources = np.concatenate([targets, np.arange(graph.num_dst, graph.num_src, dtype=np.int32)])
    schedules: dict[Side, RowSchedule] = {
        "csc": RowSchedule(targets, reorder_rows(graph.csc, targets)),
        "csr": RowSchedule(sources, reorder_rows(graph.csr, sources)),
    }
    graph.release_structures(schedules)  # the schedules replace them
    return schedules


def get_prefetch_distance(rows: int, width: int) -> int:
    """Return how many edges ahead to prefetch the rows of a matrix, or 0 for no prefetching."""
    if rows * width <= PREFETCH_THRESHOLD:
        return 0
    return min(max(IN_FLIGHT // width, 4), 64)


@inline
def prefetch_node_row(matrix: Pointer, width: int, nodes: np.ndarray, row: int) -> None:
    """Prefetch an upcoming node's row. The hardware does that only for sequential access."""
    node = nodes[min(row + ROWS_AHEAD, len(nodes) - 1)]
    if node != row + ROWS_AHEAD:
        for column in range(0, width, CACHE_LINE):
            disable_unrolling()
            prefetch_floats(matrix, node * width + column, 1)
