"""Logs the progress of a long loop. A short one logs nothing."""

import logging
from collections.abc import Iterator, Sequence
from time import monotonic
from typing import TypeVar

log = logging.getLogger(__name__)

LOG_INTERVAL_SECONDS = 10.0

T = TypeVar("T")


def track_progress(items: Sequence[T], description: str) -> Iterator[T]:
    """Yield ``items``, and log "``description``: 40%" every `LOG_INTERVAL_SECONDS`."""
    next_log_time = monotonic() + LOG_INTERVAL_SECONDS
    for index, item in enumerate(items):
        if monotonic() >= next_log_time:
            log.info("%s: %d%%", description, 100 * index // len(items))
            next_log_time = monotonic() + LOG_INTERVAL_SECONDS
        yield item
