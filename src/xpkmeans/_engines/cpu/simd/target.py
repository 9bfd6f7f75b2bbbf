"""The processor that Numba compiles for: the host, unless NUMBA_CPU_NAME names another."""

import platform

from numba.core import codegen, config

_FEATURES = (
    codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
).split(",")

IS_ARM = platform.machine().lower() in ("aarch64", "arm64")
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
CONVERTS_FLOAT16 = IS_ARM or "+f16c" in _FEATURES
MULTIPLIES_PAIRS = "+avx2" in _FEATURES
"""Whether products of 16-bit integers are faster than those of float32."""
VECTOR_BITS = 512 if "+avx512bw" in _FEATURES else 256 if "+avx" in _FEATURES else 128
