"""Runs a function on worker threads, a few items ahead of the consumer."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def prefetch_results(
    function: Callable[[Item], Result], items: Sequence[Item], num_workers: int
) -> Iterator[Result]:
    """Yield ``function(item)`` for each of ``items`` in order, using ``num_workers`` threads."""
    # The first item runs alone, so that what it caches is built once.
    num_serial = 1 if num_workers else len(items)
    yield from map(function, items[:num_serial])
    with ThreadPoolExecutor(num_workers or 1) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items[num_serial:]:
            pending.append(pool.submit(function, item))
            if len(pending) > num_workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
