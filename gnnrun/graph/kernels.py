"""CPU kernels for the sampler. Imported on first use, because Numba is slow to load.

They release the GIL, so the loader's worker threads run them in parallel.
"""

import numpy as np

from gnnrun.graph.compilation import compile_serial

INTERLEAVED_SEARCHES = 32


@compile_serial
def search_ranges(
    values: np.ndarray, start: np.ndarray, stop: np.ndarray, limit: np.ndarray
) -> np.ndarray:
    """Run `indexing.search_ranges`, interleaving searches so that their cache misses overlap."""
    low, size = start.copy(), stop - start
    for first in range(0, len(low), INTERLEAVED_SEARCHES):
        last = min(first + INTERLEAVED_SEARCHES, len(low))
        max_size = size[first:last].max()
        while max_size > 1:
            for index in range(first, last):
                half = size[index] >> 1
                value = values[min(low[index] + half, len(values) - 1)]  # a range may be empty
                low[index] += half * (value < limit[index])
                size[index] -= half
            max_size -= max_size >> 1
        for index in range(first, last):
            low[index] += size[index] > 0 and values[low[index]] < limit[index]
    return low


@compile_serial
def deduplicate_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Run `indexing.deduplicate_keys` with Fibonacci hashing and linear probing."""
    bits = int(np.log2(len(keys) + 1)) + 2
    table, inverse = np.full(1 << bits, -1, np.int32), np.empty(len(keys), np.int64)
    distinct, count = np.empty(len(keys), np.int64), 0
    for index, key in enumerate(keys):
        slot = np.int64(np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(64 - bits))
        while table[slot] >= 0 and distinct[table[slot]] != key:
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot], distinct[count] = count, key
            count += 1
        inverse[index] = table[slot]
    return distinct[:count], inverse


@compile_serial
def accumulate_segments(offsets: np.ndarray, values: np.ndarray) -> None:
    """Replace ``values`` [E, D] by its cumulative sums within each segment of ``offsets``."""
    total = np.zeros(values.shape[1])  # float64, so that a long segment loses no precision
    for segment in range(len(offsets) - 1):
        total[:] = 0
        for position in range(offsets[segment], offsets[segment + 1]):
            for column in range(len(total)):
                total[column] += values[position, column]
                values[position, column] = total[column]


@compile_serial
def sum_windows(
    out: np.ndarray,
    slots: np.ndarray,
    start: np.ndarray,
    stop: np.ndarray,
    time: np.ndarray,
    cumulative: np.ndarray,
    windows: np.ndarray,
) -> None:
    """Add the sums of each range to ``out`` [1 + W, slots, D]: of all rows, and of each window.

    A window is a range's latest rows. Rows of equal ``time`` at its start count in equal
    fractions, so that their order does not matter.
    """
    totals = cumulative[stop - 1]  # gathered first, so that the cache misses overlap
    for index, slot in enumerate(slots):
        for w in range(len(out)):
            oldest = max(start[index], stop[index] - windows[w - 1]) if w else start[index]
            first, last, fraction = oldest, oldest, 0.0
            if oldest > start[index] and time[oldest - 1] == time[oldest]:
                times = time[start[index] : stop[index]]
                first = start[index] + np.searchsorted(times, time[oldest])
                last = start[index] + np.searchsorted(times, time[oldest], side="right")
                fraction = (oldest - first) / (last - first)
            for column in range(out.shape[2]):
                before = cumulative[first - 1, column] if first > start[index] else 0
                tied = fraction * (cumulative[last - 1, column] - before) if fraction else 0
                out[w, slot, column] += totals[index, column] - before - tied
