"""Sparse rows of SciPy or CuPy, in canonical CSR form. The caller's matrix is never changed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._engines.sparse.csr import Csr, build
from .._engines.sparse.csr import with_values as with_values
from .._namespace import Array, namespace, on_device_of, to_host
from .arrays import as_real_array, holds


def as_csr(name: str, matrix: Any, is_single: bool) -> Csr:
    """With sorted columns, no repeats, and values in the dtype of centres."""
    as_real_array(name, np.empty(0, matrix.dtype))
    with on_device_of(getattr(matrix, "data", None)):
        rows = matrix.tocsr()
        _check_columns(name, rows)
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


def edges(rows: Csr, size: int) -> list[int]:
    """Of chunks with at most `size` rows, and no more values than that many have on average."""
    starts, n, cuts = to_host(rows.indptr), rows.shape[0], [0]
    while (first := cuts[-1]) < n:
        reach = starts[first : first + size + 1] - starts[first] <= size * rows.nnz // n
        cuts.append(first + max(int(np.count_nonzero(reach)) - 1, 1))
    return cuts


def not_finite(name: str, rows: Csr, first_row: int = 0) -> ValueError:
    xp = namespace(rows.data)
    first = xp.argmin(xp.astype(xp.isfinite(rows.data), xp.int8))
    row = int(xp.count_nonzero(rows.indptr <= first)) - 1
    return holds(name, float(rows.data[first]), (first_row + row, int(rows.indices[first])))


def _check_columns(name: str, rows: Csr) -> None:
    """Neither library checks the indexes that a CSR matrix is built from, and no pass does."""
    columns, d = rows.indices[: rows.nnz], rows.shape[1]
    if rows.nnz and not 0 <= int(columns.min()) <= int(columns.max()) < d:
        raise ValueError(
            f"{name} has {d} columns, but stores values in columns {int(columns.min())} to "
            f"{int(columns.max())}; build it with the right shape"
        )
