"""Some rows of the caller's X, wherever it lies."""

import itertools

import array_api_compat as compat
import numpy as np
from numpy.typing import NDArray

from .._namespace import Array, namespace, on_device_of
from .arrays import as_real_array
from .source import Source
from .transfer import like

# Values of a file that are read at a time, unless its own chunks are larger.
_READ_VALUES = 1 << 16


def has_cheap_rows(X: Source) -> bool:
    """Whether any row is at hand. Otherwise picking a few may take a pass over all."""
    return X.kind == "memory" or isinstance(X.rows, np.ndarray)


def pick_rows(X: Source, indexes: NDArray[np.intp]) -> Array:
    """In memory, in the library of X and on its device. Sparse rows stay sparse."""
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
    """By whole chunks of the file, so that none is decoded twice."""
    own = X.file_chunk_rows
    size = own * max(_READ_VALUES // (own * X.shape[1]), 1)
    rows = np.empty((len(ascending), X.shape[1]), X.model.dtype)
    edges = np.flatnonzero(np.diff(ascending // size, prepend=-1, append=-1))
    for start, stop in itertools.pairwise(edges.tolist()):
        first, last = int(ascending[start]), int(ascending[stop - 1])
        rows[start:stop] = X.read(slice(first, last + 1))[ascending[start:stop] - first]
    return rows
