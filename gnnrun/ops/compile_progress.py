"""Logs progress while Numba compiles gnnrun's kernels, which it does once per installation."""

import logging
from time import monotonic

from numba.core import event

log = logging.getLogger(__name__)

LOG_INTERVAL_SECONDS = 3.0


class CompileProgress(event.Listener):
    """Receives ``numba:compile`` events, which Numba emits only on a cache miss."""

    def __init__(self, cache_key: str) -> None:
        self.cache_key, self.kernel_count, self.next_log_time = cache_key, 0, 0.0

    def _is_kernel(self, compilation: event.Event) -> bool:
        return compilation.data["dispatcher"].py_func.__qualname__.endswith(self.cache_key)

    def on_start(self, compilation: event.Event) -> None:
        if self._is_kernel(compilation) and monotonic() >= self.next_log_time:
            self.next_log_time = monotonic() + LOG_INTERVAL_SECONDS
            log.info("Compiling CPU kernels, which later runs reuse: %d done", self.kernel_count)

    def on_end(self, compilation: event.Event) -> None:
        self.kernel_count += self._is_kernel(compilation)
