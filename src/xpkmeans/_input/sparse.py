"""Sparse rows of SciPy or CuPy, in canonical CSR form. The caller's matrix is never changed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._ops.csr import Csr, build, with_values
from .._ops.namespace import Array, namespace, on_device_of, to_host
from .arrays import as_real_array, holds


def as_csr(name: str, matrix: Any, is_single: bool) -> Csr:
    """`matrix` in CSR form, with sorted columns, no repeats, and values in the dtype of centres."""
    as_real_array(name, np.empty(0, matrix.dtype))
    with on_device_of(getattr(matrix, "data", None)):
        if matrix.format in ("csr", "csc", "bsr"):
            _check_structure(name, matrix)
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


def edges(rows: Csr, size: int) -> list[int]:
    """Where to cut chunks of at most `size` rows, and no more values than so many average rows."""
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


def _check_structure(name: str, matrix: Any) -> None:
    """Neither library checks the indexes that a compressed matrix is built from."""
    starts, axis = matrix.indptr, int(matrix.format != "csc")
    first, last = int(starts[0]), int(starts[-1])
    if first or last > matrix.indices.size or (starts[1:] < starts[:-1]).any():
        raise ValueError(
            f"{name} has an indptr that does not rise from 0 to the number of stored values; "
            "build it with the position at which each row's values start"
        )
    count = matrix.shape[axis] // getattr(matrix, "blocksize", (1, 1))[axis]
    indexes, lines = matrix.indices[:last], ("rows", "columns")[axis]
    if last and not 0 <= int(indexes.min()) <= int(indexes.max()) < count:
        raise ValueError(
            f"{name} has {count} {lines}, but stores values in {lines} {int(indexes.min())} to "
            f"{int(indexes.max())}; build it with the right shape"
        )
