"""Splits rows of very different lengths into chunks, to balance the work of a grid.

A hub is split, so that it does not stall its program. Each of its chunks writes to an extra output
slot, and the same kernels then reduce those slots. Chunks are sorted by length, so those that one
program processes in parallel end together.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal
from weakref import WeakKeyDictionary

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from gnnrun.graph import Graph
from gnnrun.graph.indexing import group_by_key
from gnnrun.ops.transfer import copy_to_device

Side = Literal["csc", "csr"]

MAX_CHUNK_EDGES = 128  # edges in a chunk
TILE = 1024  # numbers that a program holds for each step along its chunks


@dataclass(frozen=True)
class RowChunks:
    table: Tensor  # [P, 4] each chunk's row, first position, length and slot
    rows: int
    slots: int
    hubs: Tensor  # the rows that have several chunks
    joins: RowChunks | None  # a row for each hub, over the extra slots

    @staticmethod
    def from_indptr(offsets: np.ndarray, limit: int, device: torch.device) -> RowChunks:
        rows = len(offsets) - 1
        counts = np.maximum(1, -(-np.diff(offsets) // limit))
        row = np.repeat(np.arange(rows), counts)
        first = offsets[row] + limit * (np.arange(len(row)) - (np.cumsum(counts) - counts)[row])
        length, is_partial = np.minimum(limit, offsets[row + 1] - first), counts[row] > 1
        slot = np.where(is_partial, rows + np.cumsum(is_partial) - 1, row)
        table = np.column_stack([row, first, length, slot])[
            group_by_key(limit - length, limit + 1)[1]
        ]
        hubs = np.flatnonzero(counts > 1)
        joins = (
            RowChunks.from_indptr(np.cumsum([0, *counts[hubs]]), MAX_CHUNK_EDGES, device)
            if len(hubs)
            else None
        )
        device_table = copy_to_device(torch.from_numpy(table.astype(np.int32)), device)
        device_hubs = copy_to_device(torch.from_numpy(hubs), device)
        return RowChunks(device_table, rows, rows + int(is_partial.sum()), device_hubs, joins)

    def __len__(self) -> int:
        return len(self.table)


@dataclass(frozen=True)
class DeviceCSR:
    """A `CSR` on the device."""

    chunks: RowChunks
    neighbors: Tensor
    edges: Tensor


_device_csr_cache: WeakKeyDictionary[Graph, dict[Any, DeviceCSR]] = WeakKeyDictionary()


def get_device_csr(graph: Graph, side: Side, device: torch.device) -> DeviceCSR:
    """Return the ``side`` of ``graph`` on ``device``. It is built once for each graph."""
    cache = _device_csr_cache.setdefault(graph, {})
    if (side, device) not in cache:
        offsets, *indices = getattr(graph, side)
        on_device = (copy_to_device(torch.from_numpy(index), device) for index in indices)
        cache[side, device] = DeviceCSR(
            RowChunks.from_indptr(offsets, MAX_CHUNK_EDGES, device), *on_device
        )
    return cache[side, device]


def launch_kernel(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    """Launch ``kernel`` on the first tensor's device, since Triton uses the current device."""
    if min(grid) == 0:
        return
    with torch.cuda.device_of(arguments[0]):
        kernel[grid](*arguments, **constants)


@triton.jit
def load_chunks(table: tl.tensor, count: tl.tensor, ROWS: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Load this program's chunks: their mask, and each row, first position, length and slot."""
    index = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    is_valid, at = index < count, table + 4 * index
    row, first = tl.load(at, is_valid, 0).to(tl.int64), tl.load(at + 1, is_valid, 0)
    return (
        is_valid,
        row,
        first,
        tl.load(at + 2, is_valid, 0),
        tl.load(at + 3, is_valid, 0).to(tl.int64),
    )
