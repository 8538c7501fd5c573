"""The Numba decorator for serial graph kernels, which are cached on disk and release the GIL."""

from collections.abc import Callable
from typing import Any

import numba

compile_serial: Callable[..., Any] = numba.njit(cache=True, nogil=True)
