"""CSR matrices of SciPy or CuPy, and reproducible sums over their stored values."""

import importlib
import itertools
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .data import Data
from .namespace import Array, namespace, to_host
from .scatter import scatter_add

Csr: TypeAlias = Any


class Entries(NamedTuple):
    """Stored values, row by row."""

    rows: Array
    columns: Array
    values: Array
    """float64."""


class Sample(NamedTuple):
    """Rows that may repeat. Each is held once, so a sample never outgrows its matrix."""

    distinct: Csr
    places: Array
    """For each row of the sample, its index in `distinct`."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.places.shape[0], self.distinct.shape[1]

    def dense(self, indexes: Array) -> Array:
        return self.distinct[self.places[indexes]].toarray()


def library(values: Array) -> ModuleType:
    """The sparse module, of SciPy or CuPy, whose matrices are made of such arrays."""
    is_numpy = isinstance(values, np.ndarray)
    return importlib.import_module("scipy.sparse" if is_numpy else "cupyx.scipy.sparse")


def build(values: Array, columns: Array, starts: Array, shape: tuple[int, int]) -> Csr:
    """A matrix from arrays that are in canonical form, in their library and on their device."""
    matrix = library(values).csr_matrix((values, columns, starts), shape=shape)
    matrix.has_canonical_format = True
    return matrix


def with_values(matrix: Csr, values: Array) -> Csr:
    return build(values, matrix.indices, matrix.indptr, matrix.shape)


def entries(matrix: Csr) -> Entries:
    xp, listed = namespace(matrix.data), matrix.tocoo(copy=False)
    return Entries(listed.row, listed.col, xp.astype(listed.data, xp.float64, copy=False))


def lengths(matrix: Csr) -> Array:
    """How many values each row stores."""
    return matrix.indptr[1:] - matrix.indptr[:-1]


def roundings(matrix: Csr) -> int:
    """The most roundings in a sum over a row's values, or in a blocked sum over all columns."""
    return int(lengths(matrix).max()) + int(matrix.shape[1]) // 256 + 64


def sum_by(groups: Array, values: Array, count: int) -> Array:
    """(count,) sums. Groups that hold the same values in the same order get the same bits."""
    xp = namespace(values)
    if not values.shape[0]:
        return xp.zeros(count)
    if xp is np:
        return np.bincount(groups, values, count)
    return scatter_add(groups, xp.astype(values, xp.float64, copy=False)[:, None], count)[:, 0]


def squared_lengths(matrix: Csr) -> Array:
    rows, _, values = entries(matrix)
    return sum_by(rows, values * values, matrix.shape[0])


def runs(sizes: Array, budget: int) -> list[slice]:
    """Slices that cover the items. Without its first item, each is within the budget."""
    xp = namespace(sizes)
    ends = xp.cumulative_sum(sizes, dtype=xp.int64)
    cuts = xp.searchsorted(ends, xp.arange(budget, int(ends[-1]), budget), side="right")
    edges = sorted({0, *to_host(cuts).tolist(), sizes.shape[0]})
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


# A stored value takes the time and memory of this many dense ones.
_STORED_VALUE = 4


def row_values(n: int, d: int, n_stored: int | None) -> int:
    """The size of an average row in a sample, in dense values."""
    return d if n_stored is None else min(d, _STORED_VALUE * (n_stored // n + 1))


def stays_sparse(data: Data) -> bool:
    """Whether samples of the rows are kept sparse, since dense copies would be far larger."""
    n, d = data.X.shape
    return bool(row_values(n, d, data.n_stored) < d)


def take_sparse(data: Data, indexes: Array) -> Sample:
    xp = data.xp
    distinct, places = xp.unique_inverse(indexes)
    values, columns, lengths = data.collect(data.map_rows(_stored, distinct))
    starts = xp.cumulative_sum(lengths, dtype=xp.int64, include_initial=True)
    shape = distinct.shape[0], data.X.shape[1]
    return Sample(build(values, columns, starts, shape), places)


def take_rows(data: Data, indexes: Array) -> Array | Csr:
    """Copies of the given rows, which are sparse if samples stay so."""
    if not stays_sparse(data):
        return data.take(indexes)
    distinct, places = take_sparse(data, indexes)
    return distinct[places]


def _stored(part: Data, indexes: Array) -> tuple[Array, Array, Array]:
    """The values, columns and lengths of those of the rows that are in this shard."""
    indexes = indexes - part.first_row
    rows = part.X[indexes[(indexes >= 0) & (indexes < part.X.shape[0])]]
    return rows.data, rows.indices, lengths(rows)
