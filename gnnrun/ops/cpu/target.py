"""The instruction set that kernels are compiled for: this CPU's, or ``NUMBA_CPU_FEATURES``."""

import os

import numba
from numba.core.codegen import get_host_cpu_features

CPU_NAME, FEATURES = numba.config.CPU_NAME, numba.config.CPU_FEATURES  # type: ignore[attr-defined]
if FEATURES is None:
    FEATURES = get_host_cpu_features()

# LANES is the floats in a vector register, and REGISTERS is how many of those there are.
if "+avx512f" in FEATURES.split(","):
    NAME, LANES, REGISTERS = "AVX-512", 16, 32
elif "+avx2" in FEATURES.split(","):
    NAME, LANES, REGISTERS = "AVX2", 8, 16
elif "+neon" in FEATURES.split(","):
    NAME, LANES, REGISTERS = "NEON", 4, 32
else:
    NAME, LANES, REGISTERS = "128-bit vectors", 4, 16

# LLVM splits or pads vectors to fit the CPU, so the tests can run any width on any machine.
LANES = int(os.environ.get("GNNRUN_LANES", LANES))
