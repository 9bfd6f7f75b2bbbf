"""The engines for sparse rows. See docs/sparse.md for how they stay exact.

engine     the protocol, on the API that SciPy and CuPy share; start here
costs      direct differences from the stored values alone
csr        what both need of a CSR matrix
"""

from ..._data import Data
from ..protocol import Engine
from .engine import SparseEngine


def sparse_engine(data: Data, portable: bool) -> Engine:
    return SparseEngine(data)
