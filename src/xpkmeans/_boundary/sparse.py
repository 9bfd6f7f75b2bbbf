"""Sparse rows of SciPy or CuPy, in canonical CSR form. The caller's matrix is never changed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._engines.sparse.csr import Csr, build
from .._engines.sparse.csr import with_values as with_values
from .._namespace import Array, namespace, on_device_of
from .arrays import as_real_array, holds


def as_csr(name: str, matrix: Any, is_single: bool) -> Csr:
    """With sorted columns, no repeats, and values in the dtype of centres."""
    as_real_array(name, np.empty(0, matrix.dtype))
    with on_device_of(getattr(matrix, "data", None)):
        rows = matrix.tocsr()
        if not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        xp = namespace(rows.data)
        with np.errstate(over="ignore"):  # what is out of range is reported as infinite
            values = xp.astype(rows.data, xp.float32 if is_single else xp.float64, copy=False)
        return with_values(rows, values)


def fetched(rows: Csr, fetch: Callable[[Array], Array]) -> Csr:
    return build(fetch(rows.data), fetch(rows.indices), fetch(rows.indptr), rows.shape)


def nbytes(rows: Csr) -> int:
    return int(rows.data.nbytes + rows.indices.nbytes + rows.indptr.nbytes)


def not_finite(name: str, rows: Csr, first_row: int = 0) -> ValueError:
    xp = namespace(rows.data)
    first = xp.argmin(xp.astype(xp.isfinite(rows.data), xp.int8))
    row = int(xp.count_nonzero(rows.indptr <= first)) - 1
    return holds(name, float(rows.data[first]), (first_row + row, int(rows.indices[first])))
