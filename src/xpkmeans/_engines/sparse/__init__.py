"""The engines for sparse rows. See docs/sparse.md for how they stay exact.

engine               the protocol, on the API that SciPy and CuPy share; start here
compiled, kernels    its passes as Numba kernels, for the CPU
costs                direct differences from the stored values alone
csr                  what they all need of a CSR matrix
"""

import numpy as np

from ..._ops.data import Data
from ..base import Engine
from .engine import SparseEngine

__all__ = ["SparseEngine", "sparse_engine"]


def sparse_engine(data: Data, portable: bool) -> Engine:
    if portable or data.xp is not np:
        return SparseEngine(data)
    from .compiled import CompiledSparseEngine

    return CompiledSparseEngine(data)
