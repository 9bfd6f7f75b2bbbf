"""Whether host data is worth moving to a GPU. benchmarks/gpu_placement.py times both ways.

It goes by the shape and the machine alone, not by what has run before, so that one call always
lands on the same device and gives the same bits.
"""

from .._runtime.cores import thread_limit
from .source import Source

# A pass on the CPU costs n * (k + _ROW_CENTERS) * (d + _SCORE_COLUMNS) operations.
_ROW_CENTERS = 32
_SCORE_COLUMNS = 8
_OPERATIONS_PER_CORE_SECOND = 1e11
_START_SECONDS = 1.0
"""What starting CuPy, CUDA and the cached kernels takes beyond starting Numba."""
_UPLOAD_BYTES_PER_SECOND = 6e9


def repays_gpu(X: Source, k: int, passes: int) -> bool:
    n, d = X.shape
    operations = passes * n * (k + _ROW_CENTERS) * (d + _SCORE_COLUMNS)
    core_seconds = operations / _OPERATIONS_PER_CORE_SECOND
    if core_seconds <= _START_SECONDS:  # a tiny job would notice the counting of cores
        return False
    cpu_seconds = core_seconds / thread_limit()
    return cpu_seconds > _START_SECONDS + X.nbytes / _UPLOAD_BYTES_PER_SECOND
