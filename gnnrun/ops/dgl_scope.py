"""Serializes access to a DGL graph's feature dictionaries, which threads share."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_lock = threading.RLock()


@contextmanager
def lock_local_scope(graph: Any) -> Iterator[None]:
    """Enter ``graph.local_scope()`` under a lock, so that no other thread sees its features."""
    with _lock, graph.local_scope():
        yield
