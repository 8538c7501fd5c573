"""Index operations: grouping, ranges, lookups and deduplication."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

MAX_ARGSORT_KEYS = 1_000  # up to this many, argsort is faster than setting up SciPy


class CSR(NamedTuple):
    """Edges grouped by one endpoint: node i has the positions ``indptr[i]:indptr[i + 1]``."""

    indptr: np.ndarray  # [N + 1]
    indices: np.ndarray  # [E] the other endpoint
    edge_ids: np.ndarray  # [E] the edge's index in its graph


def group_by_key(keys: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the int32 offsets [size + 1] and stable order that sort ``keys``, in linear time."""
    count = len(keys)
    if count <= MAX_ARGSORT_KEYS:
        offsets = np.bincount(keys.astype(np.int32) + 1, minlength=size + 1).cumsum()
        return offsets.astype(np.int32), keys.argsort(kind="stable").astype(np.int32)
    from scipy import sparse

    indptr = np.arange(count + 1, dtype=np.int32)
    one_per_column = (np.ones(count, dtype=bool), keys.astype(np.int32), indptr)
    matrix = sparse.csc_array(one_per_column, shape=(size, count)).tocsr()
    return matrix.indptr.astype(np.int32, copy=False), matrix.indices.astype(np.int32, copy=False)


def concat_ranges(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Return the concatenation of every ``range(start, stop)``."""
    sizes = (stops - starts).astype(np.int64)
    return np.repeat(stops - np.cumsum(sizes), sizes) + np.arange(sizes.sum())


def expand_ranges(start: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
    """Enumerate the ranges that begin at ``start`` [K] and have ``size`` [K] elements.

    Returns the index of each element's range and the element itself, each ``[size.sum()]``.
    """
    range_index = torch.repeat_interleave(size)
    offset = (start + size - size.cumsum(0)).index_select(0, range_index)
    return range_index, offset + torch.arange(len(offset), device=offset.device)


def search_ranges(values: Tensor, start: Tensor, stop: Tensor, limit: Tensor) -> Tensor:
    """Return [K] the first position in each sorted ``values[start:stop]`` that is >= ``limit``."""
    if values.is_cpu:
        from gnnrun.graph import kernels

        arrays = (tensor.contiguous().numpy() for tensor in (values, start, stop, limit))
        return torch.from_numpy(kernels.search_ranges(*arrays))
    while (is_open := start < stop).any():
        middle = (start + stop) // 2
        is_below = is_open & (values[middle.where(is_open, 0)] < limit)
        start, stop = start.where(~is_below, middle + 1), stop.where(is_below, middle)
    return start


def deduplicate_keys(keys: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distinct int64 ``keys`` in order of first occurrence, and each key's index."""
    if keys.is_cpu:
        from gnnrun.graph import kernels

        distinct, inverse = map(torch.from_numpy, kernels.deduplicate_keys(keys.numpy()))
        return distinct, inverse
    distinct, inverse = keys.unique(return_inverse=True)
    positions = torch.arange(len(keys), device=keys.device)
    first = distinct.scatter_reduce(0, inverse, positions, "amin", include_self=False)
    order = first.argsort()
    return distinct[order], order.argsort()[inverse]


def find_indices(distinct: Tensor, keys: Tensor) -> Tensor:
    """Return the index of each of ``keys`` in ``distinct``, or ``len(distinct)`` if absent."""
    indices = deduplicate_keys(torch.cat([distinct, keys]))[1]
    return indices[len(distinct) :].clamp_max(len(distinct))


def exclude_indices(indices: Tensor, excluded: Tensor) -> Tensor:
    """Return ``indices`` without those in ``excluded``, in the same order."""
    return indices[torch.from_numpy(np.isin(indices.numpy(), excluded.numpy(), invert=True))]


def compute_pair_keys(src: Tensor, dst: Tensor, size: int) -> Tensor:
    """Return one key for each unordered pair of node indices below ``size``."""
    return torch.minimum(src, dst) * size + torch.maximum(src, dst)


def compute_reciprocal(total: Tensor) -> Tensor:
    """Return ``1 / total``, and 0 where ``total`` is 0, so that an empty mean is 0."""
    return torch.where(total > 0, 1 / total.clamp_min(torch.finfo(total.dtype).tiny), 0.0)
