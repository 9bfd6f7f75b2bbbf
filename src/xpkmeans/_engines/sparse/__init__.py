"""The engines for rows in CSR form. docs/sparse.md has the rounding bounds.

Centres are dense. A pass multiplies the stored values with them, and rechecks close rows by direct
differences, in time that follows the stored values and not the columns. No row is made dense.

engine               the protocol, on the API that SciPy and CuPy share; start here
costs                direct differences from the stored values alone
compiled, kernels    the same passes as Numba kernels, for the CPU
"""

from .engine import SparseEngine, portable_engine

__all__ = ["SparseEngine", "portable_engine"]
