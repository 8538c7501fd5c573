"""Splits a row of heads into tiles that fit the registers, and compiles a routine for each."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numba import types

from gnnrun.ops.cpu.target import LANES, REGISTERS

# The types of a routine's parameters.
Floats: TypeAlias = types.CPointer(types.float32)  # type: ignore[valid-type]
Nodes: TypeAlias = types.CPointer(types.int32)  # type: ignore[valid-type]
Int: TypeAlias = types.int64  # type: ignore[valid-type]

HALF_THE_REGISTERS = LANES * REGISTERS // 2  # in floats
SMALL_TILE = 8 * LANES  # for a routine that holds a node's own values as well as the sums
ADDRESS, COLUMN, HEAD = range(3)  # a tile's routine, its first column and its first head


@cache
def make_tiles(
    make_routine: Callable[[int, int], Any], heads: int, dim: int, max_size: int
) -> np.ndarray:
    """Return [T, 3] tiles of at most ``max_size`` floats: several heads, or a part of one.

    ``make_routine`` receives a tile's number of heads, and its width in each.
    """
    is_aligned = dim < LANES or dim % LANES == 0
    heads_per_tile = max(1, max_size // max(dim, 1)) if is_aligned else 1
    tiles = []
    for head in range(0, heads, heads_per_tile):
        for start in range(0, dim, max_size):
            routine = _get_cached_routine(
                make_routine, min(heads_per_tile, heads - head), min(max_size, dim - start)
            )
            tiles.append((routine.address, head * dim + start, head))
    return np.array(tiles, dtype=np.int64).reshape(-1, 3)


def make_value_tiles(
    make_routine: Callable[[int, int], Any],
    shape: tuple[int, ...],
    heads: int,
    max_size: int = HALF_THE_REGISTERS,
) -> np.ndarray:
    """Return `make_tiles` for values [N, H or 1, D]. Heads that share values get a tile each."""
    _, value_heads, dim = shape
    shared = value_heads != heads and dim > 0
    return make_tiles(make_routine, heads, dim, min(max_size, dim) if shared else max_size)


@cache
def _get_cached_routine(make_routine: Callable[[int, int], Any], heads: int, dim: int) -> Any:
    return make_routine(heads, dim)
