"""X as the caller holds it: in memory, on disk or in Dask's chunks; dense or sparse."""

import itertools
import sys
from typing import Any, Literal, NamedTuple

import array_api_compat as compat
import numpy as np
from numpy.typing import NDArray

from .._ops.namespace import (
    Array,
    dtype_name,
    is_sparse,
    namespace,
    on_device_of,
    to_host,
    widest_float,
)
from . import sparse
from .arrays import (
    as_matrix,
    as_real_array,
    check_matrix,
    check_shape,
    not_finite,
    shaped,
)
from .frames import column_names
from .transfer import like

SINGLE = {"float32", "float16", "bfloat16", "int8", "uint8", "bool"}
"""The dtypes whose centres are float32."""


class Source(NamedTuple):
    rows: Any
    model: Array
    """A dense array with the dtype of the rows, and the library and device of the results."""
    kind: Literal["memory", "disk", "dask"]
    columns: tuple[str, ...] | None = None
    """Their names, if X was a data frame."""

    @property
    def shape(self) -> tuple[int, int]:
        n, d = self.rows.shape
        return int(n), int(d)

    @property
    def is_sparse(self) -> bool:
        return is_sparse(self.rows)

    @property
    def is_single(self) -> bool:
        """Whether centres are float32."""
        model = self.model
        return dtype_name(model.dtype) in SINGLE or widest_float(model) == namespace(model).float32

    @property
    def nbytes(self) -> int:
        if self.is_sparse:
            return sparse.nbytes(self.rows)
        n, d = self.shape
        bits = "".join(filter(str.isdigit, dtype_name(self.model.dtype))) or "8"
        return n * d * int(bits) // 8

    @property
    def n_stored(self) -> int | None:
        """The values that sparse rows store."""
        return int(self.rows.nnz) if self.is_sparse else None

    @property
    def file_chunk_rows(self) -> int:
        """The rows that a file decodes together: 1 if it has no such chunks."""
        own = getattr(self.rows, "chunks", None) if self.kind == "disk" else None
        return own[0] if own and isinstance(own[0], int) else 1

    def read(self, rows: slice) -> Array:
        """Those rows in memory, on their own device. Not for Dask."""
        try:
            block = self.rows[rows, :]
        except Exception as error:
            error.add_note(f"while reading rows {rows.start} to {rows.stop - 1} of X")
            raise
        return as_real_array("X", block, rows.start) if self.kind == "disk" else block

    def empty_output(self, shape: tuple[int, ...], dtype: str) -> Array:
        """An array with no values, of the kind that a call returns for each row."""
        empty = like(np.empty(shape, dtype), self.model)
        return sys.modules["dask.array"].from_array(empty) if self.kind == "dask" else empty

    def whole(self) -> Array:
        return self.rows if self.kind == "memory" else self.read(slice(0, self.shape[0]))

    def not_finite(self) -> ValueError:
        """The error for rows known to hold NaN or infinity."""
        if self.kind == "dask":
            row = int(np.isfinite(self.rows).all(axis=1).argmin())
            return not_finite("X", to_host(self.rows[row : row + 1]), row, self.columns)
        with on_device_of(self.model):
            if self.is_sparse:
                return sparse.not_finite("X", self.rows)
            return not_finite("X", self.rows, columns=self.columns)


def as_source(X: Any, may_be_empty: bool = False) -> Source:
    """With `may_be_empty`, X need have no rows."""
    if type(X) is not np.ndarray:
        if hasattr(type(X), "to_dask_array"):
            return _from_dask_frame(X, may_be_empty)
        if compat.is_dask_array(X):
            return _from_dask(X, may_be_empty)
        if is_sparse(X):
            check_matrix("X", X.shape, may_be_empty)
            X = sparse.as_csr("X", X, dtype_name(X.dtype) in SINGLE)
            return Source(X, X.data, "memory")
        if _is_on_disk(X):
            check_matrix("X", tuple(X.shape or ()), may_be_empty)
            return Source(X, as_real_array("X", np.empty(0, X.dtype)), "disk")
    rows = as_matrix("X", X, may_be_empty)
    return Source(rows, rows, "memory", None if rows is X else column_names(X))


def as_weights(weights: Any, X: Source) -> Array:
    """`sample_weight` as an array with an entry for each row. Beside Dask's rows it may be lazy."""
    expected = (X.shape[0],), "a weight for each row of X"
    if X.kind == "dask" and compat.is_dask_array(weights):
        weights = _with_known_chunks(weights)
        as_real_array("sample_weight", weights._meta)
        check_shape("sample_weight", weights, *expected)
        return weights
    return shaped("sample_weight", weights, *expected)


def _is_on_disk(X: Any) -> bool:
    """A memory map, or what slices like a Zarr or HDF5 array and belongs to no array library."""
    if isinstance(X, np.ndarray):
        return isinstance(X, np.memmap)
    return (
        isinstance(getattr(X, "dtype", None), np.dtype)
        and hasattr(X, "shape")
        and not hasattr(type(X), "to_frame")  # a series
        and hasattr(X, "__getitem__")
        and not compat.is_array_api_obj(X)
        and not hasattr(X, "__cuda_array_interface__")
    )


def _from_dask_frame(X: Any, may_be_empty: bool) -> Source:
    """Each partition is converted as a frame in memory is. Its first row shows the width."""
    import dask
    import dask.array as da

    first = X.head(1, npartitions=-1)
    model, lengths = as_matrix("X", first, may_be_empty), X.map_partitions(len).compute()
    # Floats, since later rows of whole numbers may have missing values.
    model = model.astype(np.float32 if dtype_name(model.dtype) in SINGLE else np.float64)
    parts = [
        da.from_delayed(
            dask.delayed(_partition)(part, model.dtype), (n, model.shape[1]), model.dtype
        )
        for part, n in zip(X.to_delayed(), lengths, strict=True)
        if n
    ]
    rows = da.concatenate(parts) if parts else da.from_array(model)
    return _from_dask(rows, may_be_empty)._replace(columns=column_names(first))


def _partition(frame: Any, dtype: Any) -> Array:
    return as_real_array("X", frame).astype(dtype, copy=False)


def _from_dask(X: Any, may_be_empty: bool) -> Source:
    X = _with_known_chunks(X)
    check_matrix("X", X.shape, may_be_empty)
    if is_sparse(X._meta):
        raise TypeError("X is a Dask array of sparse chunks; make them dense, or compute it")
    model = as_real_array("X", X._meta)
    X = X.rechunk((tuple(filter(None, X.chunks[0])) or (0,), -1))
    return Source(X.map_blocks(_as_declared, X.dtype, meta=X._meta), model, "dask")


def _as_declared(block: Array, dtype: Any, block_info: Any = None) -> Array:
    """Dask takes a computed chunk's shape and dtype on trust. Kernels cannot."""
    (start, stop), (_, d) = block_info[0]["array-location"]
    if block.shape != (stop - start, d) or not np.can_cast(block.dtype, dtype):
        raise ValueError(
            f"X declares its chunk at row {start} as {(stop - start, d)} {dtype}, but it is "
            f"{block.shape} {block.dtype}; give Dask the true chunks and dtype"
        )
    return block.astype(dtype, copy=False)


def _with_known_chunks(array: Any) -> Any:
    # On a copy, since it changes the array.
    return array.copy().compute_chunk_sizes() if np.isnan(array.size) else array


# Values of a file that are read at a time, unless its own chunks are larger.
_READ_VALUES = 1 << 16


def has_cheap_rows(X: Source) -> bool:
    """Whether any row is at hand. Otherwise picking a few may take a pass over all."""
    return X.kind == "memory" or isinstance(X.rows, np.ndarray)


def pick_rows(X: Source, indexes: NDArray[np.intp]) -> Array:
    """The given rows in memory, in the library of X and on its device. Sparse ones stay sparse."""
    if has_cheap_rows(X):
        rows = pick(X.rows, indexes)
        return rows if X.kind == "memory" else as_real_array("X", rows)
    ascending, places = np.unique(indexes, return_inverse=True)
    rows = as_real_array("X", X.rows[ascending]) if X.kind == "dask" else _read(X, ascending)
    return pick(rows, places)


def pick(values: Array, indexes: NDArray[np.intp]) -> Array:
    """Entries along the first axis of an array in memory, dense or sparse, or of a Dask array."""
    if isinstance(values, np.ndarray) or compat.is_dask_array(values):
        return values[indexes]
    is_dense = compat.is_array_api_obj(values)
    model = values if is_dense else values.data
    xp = namespace(model)
    with on_device_of(model):
        indexes = like(indexes, model)
        return xp.take(values, indexes, axis=0) if is_dense else values[indexes]


def _read(X: Source, ascending: NDArray[np.intp]) -> Array:
    """Read those rows by whole chunks of the file, so that none is decoded twice."""
    own = X.file_chunk_rows
    size = own * max(_READ_VALUES // (own * X.shape[1]), 1)
    rows = np.empty((len(ascending), X.shape[1]), X.model.dtype)
    edges = np.flatnonzero(np.diff(ascending // size, prepend=-1, append=-1))
    for start, stop in itertools.pairwise(edges.tolist()):
        first, last = int(ascending[start]), int(ascending[stop - 1])
        rows[start:stop] = X.read(slice(first, last + 1))[ascending[start:stop] - first]
    return rows
