"""Restores the process-wide state that a call of the Python API changes."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from gnnrun.system.buffer_pool import release_buffers


@contextmanager
def preserve_global_state() -> Iterator[None]:
    """Restore every global random generator and torch's thread count after the block."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    thread_count = torch.get_num_threads()
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    try:
        with torch.random.fork_rng(devices=list(gpus)):
            yield
    finally:
        release_buffers()
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        if torch.get_num_threads() != thread_count:
            torch.set_num_threads(thread_count)
