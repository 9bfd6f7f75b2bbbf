"""The kinds of rows that have kernels of their own. Importing this does not import Numba."""

import functools

import numpy as np

from .._algorithm.metrics import METRICS
from .._algorithm.update import MeanRule
from .._engines.base import Engine
from .._ops import csr
from .._ops.data import Data
from .._ops.namespace import dtype_name

_DOUBLE = "float64", "int16", "uint16"  # their centres are float64
DENSE = "float32", "uint8", "float16", "bfloat16", "int8", *_DOUBLE
SPARSE = tuple(f"sparse-float{values}-int{indexes}" for values in (32, 64) for indexes in (32, 64))
RANKING = "ranking-float32", "ranking-float64"
"""For `Engine.rank`, which few programs need. Other dtypes are converted a chunk at a time."""


def variant_of(data: Data) -> str:
    name = dtype_name(data.X.dtype)
    return name if data.is_plain else f"sparse-{name}-{dtype_name(data.X.indices.dtype)}"


@functools.cache
def compiled_engine(variant: str) -> type[Engine]:
    from .._engines.cpu import CpuEngine
    from .._engines.sparse.compiled import CompiledSparseEngine

    return CompiledSparseEngine if variant in SPARSE else CpuEngine


def warm_up(variant: str) -> None:
    """Load all the variant's kernels, and compile those that are not cached if that is allowed."""
    from .._engines.warm_up import ROWS, warm_up_dense, warm_up_ranking, warm_up_sparse

    if variant in SPARSE:
        _, values, indexes = variant.split("-")
        rows = csr.library(ROWS).csr_matrix(ROWS.astype(values))
        rows.indices = rows.indices.astype(indexes)
        warm_up_sparse(Data(rows, None, np, "cpu", rows.dtype, np.float64, n_stored=rows.nnz))
        return
    if variant in RANKING:
        rows = ROWS.astype(variant.partition("-")[2])
        warm_up_ranking(Data(rows, None, np, "cpu", rows.dtype, np.float64))
        return
    if variant == "bfloat16":
        import ml_dtypes  # noqa: F401  # teaches NumPy that name
    dtype = np.float64 if variant in _DOUBLE else np.float32
    data = Data(ROWS.astype(variant), None, np, "cpu", dtype, np.float64, METRICS["cosine"])
    warm_up_dense(data, MeanRule(data))
