"""DGL blocks whose index answers each metadata query once.

DGL asks its C library for a graph's sizes, device and metagraph about 70 times in one
``apply_edges`` and ``update_all``, and each ctypes call costs several microseconds. A `Graph` is
immutable, so the answers can be memoized.
"""

from collections.abc import Callable
from typing import Any

import dgl
from dgl.graph_index import GraphIndex
from dgl.heterograph_index import HeteroGraphIndex
from torch import Tensor


def _memoize_query(query: Callable[..., Any]) -> Callable[..., Any]:
    """Cache ``query``'s results on the index itself, so that they are freed with it."""

    def run_query(index: Any, *arguments: Any) -> Any:
        key = (query, *arguments)
        if key not in index._cache:
            index._cache[key] = _enable_memoization(query(index, *arguments))
        return index._cache[key]

    return run_query


class _MemoizedMetagraph(GraphIndex):
    find_edge = _memoize_query(GraphIndex.find_edge)
    num_edges = _memoize_query(GraphIndex.num_edges)


class _MemoizedIndex(HeteroGraphIndex):
    ctx = property(_memoize_query(HeteroGraphIndex.ctx.fget))
    dtype = property(_memoize_query(HeteroGraphIndex.dtype.fget))
    metagraph = property(_memoize_query(HeteroGraphIndex.metagraph.fget))
    edges = _memoize_query(HeteroGraphIndex.edges)
    get_relation_graph = _memoize_query(HeteroGraphIndex.get_relation_graph)
    is_metagraph_unibipartite = _memoize_query(HeteroGraphIndex.is_metagraph_unibipartite)
    is_pinned = _memoize_query(HeteroGraphIndex.is_pinned)
    num_edges = _memoize_query(HeteroGraphIndex.num_edges)
    num_nodes = _memoize_query(HeteroGraphIndex.num_nodes)
    reverse = _memoize_query(HeteroGraphIndex.reverse)


def _enable_memoization(value: Any) -> Any:
    if type(value) is HeteroGraphIndex:
        value.__class__ = _MemoizedIndex
    elif type(value) is GraphIndex:
        value.__class__ = _MemoizedMetagraph
    return value


def create_dgl_block(src: Tensor, dst: Tensor, num_src: int, num_dst: int) -> dgl.DGLGraph:
    """Return the edges ``src`` [E] to ``dst`` [E] as a DGL block that must not be mutated."""
    block = dgl.create_block((src.int(), dst.int()), num_src, num_dst)
    _enable_memoization(block._graph)
    return block
